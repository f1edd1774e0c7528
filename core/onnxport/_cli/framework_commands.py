"""The commands that every framework gets."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxport._cli import model_commands
from onnxport._cli import options as flags
from onnxport._cli.import_command import import_command
from onnxport._cli.options import given
from onnxport._cli.terminal import run_and_report, say, working
from onnxport._model.contracts import Framework
from onnxport._plugins.manager import Plugins
from onnxport._report.printable import printable

if TYPE_CHECKING:
    from onnxport._report.report import Report


def framework_app(framework: Framework) -> typer.Typer:
    app = typer.Typer(help=framework.summary, no_args_is_help=True)
    own_flags = flags.with_flags_of(framework.options)
    Source = Annotated[str, typer.Argument(metavar="SOURCE", help=framework.source_help)]

    @app.command()
    @own_flags
    @flags.with_flags_of(flags.Ends)
    @flags.with_flags_of(flags.Verification)
    @flags.with_flags_of(flags.Building)
    def export(
        source: Source,
        out: Annotated[Path, typer.Option("--out", "-o", help="The ONNX file to write.")],
        inputs: flags.Inputs = None,
        gradient: Annotated[bool | None, typer.Option("--gradient", help="Write the model's gradient instead.")] = None,
        wrt: Annotated[
            list[str] | None, typer.Option(metavar="NAME", help="Write only the gradient of this input or weight.")
        ] = None,
        plugin: flags.PluginFiles = None,
        as_json: flags.AsJson = False,
        verify: flags.Verify = True,
        report: flags.Reports = None,
        **others: Any,
    ) -> None:
        """Export a model to ONNX, and write the file only if it computes what the model does."""
        options = given(framework=framework.name, gradient=gradient, wrt=wrt, verify=verify, plugins=plugin, **others)

        def run(**more: Any) -> "Report":
            from onnxport._commands.export import export

            return export(source, inputs, out, **options, **more).report

        strict, takes_recording = bool(others.get("strict")), verify and not (gradient or wrt)
        run_and_report(run, report, as_json=as_json, out=out, strict=strict, takes_recording=takes_recording)

    @app.command()
    @own_flags
    @flags.with_flags_of(flags.Ends)
    @flags.with_flags_of(flags.Verification)
    def verify(
        source: Source,
        model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The ONNX file, from any exporter.")],
        inputs: flags.Inputs = None,
        fp16: Annotated[bool, typer.Option("--fp16", help="The file was converted to float16 on purpose.")] = False,
        plugin: flags.PluginFiles = None,
        as_json: flags.AsJson = False,
        report: flags.Reports = None,
        **others: Any,
    ) -> None:
        """Check that an ONNX file computes what the model does."""
        options = given(framework=framework.name, fp16=fp16, plugins=plugin, **others)

        def run(**more: Any) -> "Report":
            from onnxport._commands.verify import verify

            return verify(source, model, inputs, **options, **more)

        run_and_report(run, report, as_json=as_json)

    @app.command()
    @own_flags
    @flags.with_flags_of(flags.Ends)
    def record(
        source: Source,
        out: Annotated[Path, typer.Option("--out", "-o", help="The recording to write, an .npz file.")],
        inputs: flags.Inputs = None,
        plugin: flags.PluginFiles = None,
        data: flags.Data = None,
        seed: flags.Seed = 0,
        **own: Any,
    ) -> None:
        """Save inputs and the model's outputs, for --expected where the framework cannot run."""
        with working():
            from onnxport._commands.record import record

            options = given(plugins=plugin, data=data, seed=seed, **own)
            record(source, inputs, out, framework=framework.name, **options)
        say(printable(f"Recorded to {out}"))

    @app.command()
    @own_flags
    def inspect(
        source: Source,
        inputs: flags.Inputs = None,
        graph: model_commands.AsGraph = False,
        plugin: flags.PluginFiles = None,
        as_json: flags.AsJson = False,
        **own: Any,
    ) -> None:
        """Show a model's layers, shapes and costs, and the ops that cannot be exported."""
        model_commands.show_inspection(source, inputs, framework.name, graph, plugin, as_json, given(**own))

    @app.command()
    def ops(plugin: flags.PluginFiles = None, as_json: flags.AsJson = False) -> None:
        """List the ops that have a translator, and those that cannot be exported, with the reason."""
        with working(as_json=as_json):
            entries = Plugins(plugin or ()).registry(framework.name).entries
        rows = [
            {"op": op, "plugin": entries[op].plugin, "refused": entries[op].translator.refusal}
            for op in sorted(entries)
        ]
        width = max(map(len, entries), default=0)
        lines = (
            f"{row['op']:<{width}}  {row['plugin']}" + f"  refused: {row['refused']}" * bool(row["refused"])
            for row in rows
        )
        say(json.dumps(rows, indent=2) if as_json else "\n".join(lines))

    if framework.importer:
        app.command("import")(import_command(framework, framework.importer))
    return app
