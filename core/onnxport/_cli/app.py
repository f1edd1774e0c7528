"""Puts the commands together."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from onnxport._cli import model_commands, plugin_commands
from onnxport._cli.batch_command import batch
from onnxport._cli.framework_commands import framework_app
from onnxport._cli.help import Commands
from onnxport._cli.library_commands import library_app
from onnxport._model.version import VERSION
from onnxport._plugins.manager import Plugins


def _print_version(asked: bool) -> None:
    if asked:
        print(f"onnxport {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Export models to ONNX, and check them against the original.

    Exit codes: 0 done, 1 outputs differ, 2 bad input or usage, 3 unsupported ops, 4 could not verify.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        cls=Commands,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    plugins = Plugins()
    for name, framework in sorted(plugins.frameworks().items()):
        app.add_typer(framework_app(framework), name=name)
    for name, library in sorted(plugins.libraries().items()):
        app.add_typer(library_app(library), name=name)
    app.command()(batch)
    app.add_typer(model_commands.app)
    app.command()(plugin_commands.doctor)
    app.add_typer(plugin_commands.app, name="plugins")
    plugins.all("onnxport_commands", app=app)
    return app


def _leave_memory_to_the_system() -> None:
    """Runs after the exit handlers of all that a command has imported."""
    gc.freeze()
    # Extensions that are built with nanobind would now list each object that is left as a leak.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    # Nearly all that imports and graphs allocate stays alive, so frequent collections, and the one at exit, are waste.
    gc.set_threshold(200_000)
    atexit.register(_leave_memory_to_the_system)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As on stderr: not every terminal can show every name.
    build_app()(prog_name="onnxport")
