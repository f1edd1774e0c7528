"""The command of a framework that takes ONNX models in."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import onnxport
from onnxport import plugin as plugin_api
from onnxport._cli import options as flags
from onnxport._cli.options import given
from onnxport._cli.terminal import run_and_report, working
from onnxport._model.contracts import Framework, Importer

_INPUTS_HELP = "The fixed shape of an input that has dynamic dimensions, such as data:1,3,224,224. May repeat."


def import_command(framework: Framework, importer: Importer) -> Callable[..., None]:
    @flags.with_flags_of(framework.options, only=importer.options)
    @flags.with_flags_of(flags.Verification, only=("data", "rtol", "atol", "seed", "runtimes", "strict"))
    def command(
        model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The ONNX file, from any exporter.")],
        out: Annotated[Path, typer.Option("--out", "-o", help=importer.out_help)],
        inputs: Annotated[
            list[str] | None, typer.Option("--input", "-i", metavar="NAME:SHAPE", help=_INPUTS_HELP)
        ] = None,
        plugin: flags.PluginFiles = None,
        as_json: flags.AsJson = False,
        verify: flags.Verify = True,
        report: flags.Reports = None,
        **others: Any,
    ) -> None:
        """Import an ONNX model, and write the result only if it computes what the model does."""
        options = given(plugins=plugin, **others)

        def run(**_: Any) -> "onnxport.Report":
            return plugin_api.import_onnx(model, inputs, out, framework=framework.name, verify=verify, **options).report

        with working(as_json=as_json):
            first_file = importer.files(out)[0]
        remedy = "To import all the same, use --no-verify."
        run_and_report(run, report, as_json=as_json, out=first_file, strict=bool(others.get("strict")), remedy=remedy)

    return command
