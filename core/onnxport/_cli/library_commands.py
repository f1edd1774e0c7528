"""The commands that every library of models gets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxport._cli import options as flags
from onnxport._cli.options import given
from onnxport._cli.terminal import run_and_report
from onnxport._model.contracts import Library

if TYPE_CHECKING:
    from onnxport._report.report import Report


def library_app(library: Library) -> typer.Typer:
    app = typer.Typer(help=library.summary, no_args_is_help=True)
    own_flags = flags.with_flags_of(library.options)
    names = vars(flags.Verification()).keys() - {"data", "expected"}
    verification_flags = flags.with_flags_of(flags.Verification, names)
    Source = Annotated[str, typer.Argument(metavar="SOURCE", help=library.source_help)]
    Data = Annotated[list[Path] | None, typer.Option(help=library.data_help, rich_help_panel=flags.VERIFYING)]

    @app.command()
    @own_flags
    @verification_flags
    @flags.with_flags_of(flags.Building)
    def export(
        source: Source,
        out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")],
        plugin: flags.PluginFiles = None,
        as_json: flags.AsJson = False,
        verify: flags.Verify = True,
        report: flags.Reports = None,
        data: Data = None,
        **others: Any,
    ) -> None:
        """Export a model as a folder to serve, and write it only if it does what the model does."""
        options = given(verify=verify, plugins=plugin, data=data, **others)

        def run(**more: Any) -> "Report":
            from onnxport._commands.bundle.libraries import export_folder

            return export_folder(library.name, source, out, **options, **more)

        run_and_report(run, report, as_json=as_json, out=out, strict=bool(others.get("strict")))

    @app.command()
    @own_flags
    @verification_flags
    def verify(
        source: Source,
        folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder that an export wrote.")],
        fp16: Annotated[bool, typer.Option("--fp16", help="The files were converted to float16 on purpose.")] = False,
        quantize: Annotated[str | None, typer.Option(metavar="int8|int4", help="Check these quantised files.")] = None,
        plugin: flags.PluginFiles = None,
        as_json: flags.AsJson = False,
        report: flags.Reports = None,
        data: Data = None,
        **others: Any,
    ) -> None:
        """Check that a folder does what the model does."""
        options = given(fp16=fp16, quantize=quantize, plugins=plugin, data=data, **others)

        def run(**more: Any) -> "Report":
            from onnxport._commands.bundle.libraries import verify_folder

            return verify_folder(library.name, source, folder, **options, **more)

        run_and_report(run, report, as_json=as_json)

    return app
