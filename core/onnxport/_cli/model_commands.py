"""Commands that take models of any framework, or ONNX files."""

import contextlib
import json
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxport._cli import options as flags
from onnxport._cli.options import given
from onnxport._cli.terminal import run_and_report, say, working
from onnxport._model.errors import InputError
from onnxport._report.errors import MismatchError
from onnxport._report.printable import printable

if TYPE_CHECKING:
    from onnxport._report.report import Report

app = typer.Typer()

_ANY_MODEL = "A model of any framework, or an ONNX file."
First = Annotated[str, typer.Argument(metavar="A", help=_ANY_MODEL)]
Second = Annotated[str, typer.Argument(metavar="B", help="Another one.")]
AsGraph = Annotated[bool, typer.Option("--graph", help="Print the ONNX graph as text.")]
OptionsOfFirst = Annotated[
    list[str] | None,
    typer.Option("--option-a", metavar="NAME=VALUE", help="An option of A's framework, as in epoch=3."),
]
OptionsOfSecond = Annotated[list[str] | None, typer.Option("--option-b", metavar="NAME=VALUE", help="The same for B.")]


def _pairs(texts: list[str] | None, flag: str) -> dict[str, str]:
    if wrong := [text for text in texts or () if "=" not in text]:
        raise InputError(f"'{wrong[0]}' lacks an equals sign; write {flag} LEFT=RIGHT")
    return dict(text.split("=", 1) for text in texts or ())


def _options(texts: list[str] | None, flag: str) -> dict[str, Any]:
    options: dict[str, Any] = dict(_pairs(texts, flag))
    for name, text in options.items():
        with contextlib.suppress(tomllib.TOMLDecodeError):  # Numbers, booleans and lists; all else is text.
            options[name] = tomllib.loads(f"value = {text}")["value"]
    return {name.replace("-", "_"): value for name, value in options.items()}


def show_inspection(
    source: str,
    inputs: list[str] | None,
    framework: str | None,
    graph: bool,
    plugins: list[Path] | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    with working(as_json=as_json):
        from onnxport._commands.inspect.inspection import graph_text, inspect_model
        from onnxport._commands.inspect.subject import load_subject

        subject = load_subject(source, inputs, plugins or (), {**given(framework=framework), **options}, partial=True)
        inspection = inspect_model(subject)
        text = inspection.to_json() if as_json else graph_text(subject.model) if graph else str(inspection)
    say(printable(text))


@app.command()
def inspect(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_ANY_MODEL)],
    inputs: flags.Inputs = None,
    framework: flags.FrameworkName = None,
    graph: AsGraph = False,
    plugin: flags.PluginFiles = None,
    as_json: flags.AsJson = False,
) -> None:
    """Show a model's layers, shapes and costs, and the ops that cannot be exported."""
    show_inspection(source, inputs, framework, graph, plugin, as_json, {})


@app.command()
def diff(
    first: First,
    second: Second,
    inputs: flags.Inputs = None,
    option_a: OptionsOfFirst = None,
    option_b: OptionsOfSecond = None,
    plugin: flags.PluginFiles = None,
    as_json: flags.AsJson = False,
) -> None:
    """Say whether two graphs are the same up to naming, and where they first differ."""
    with working(as_json=as_json):
        from onnxport._commands.inspect.difference import diff_models

        options = _options(option_a, "--option-a"), _options(option_b, "--option-b")
        difference = diff_models(first, second, inputs, plugin or (), *options)
    say(json.dumps({"format": 1, **vars(difference)}, indent=2) if as_json else printable(str(difference)))
    raise typer.Exit(MismatchError.exit_code if difference.kind else 0)


@app.command()
def compare(
    first: First,
    second: Second,
    inputs: flags.Inputs = None,
    map_input: Annotated[
        list[str] | None, typer.Option(metavar="A=B", help="Pair an input of A with one of B.")
    ] = None,
    map_output: Annotated[
        list[str] | None, typer.Option(metavar="A=B", help="Compare only such pairs of outputs.")
    ] = None,
    option_a: OptionsOfFirst = None,
    option_b: OptionsOfSecond = None,
    plugin: flags.PluginFiles = None,
    as_json: flags.AsJson = False,
    data: flags.Data = None,
    rtol: flags.Rtol = None,
    atol: flags.Atol = None,
    seed: flags.Seed = 0,
    strict: flags.Strict = None,
    budget: flags.Budget = None,
    report: flags.Reports = None,
) -> None:
    """Check that model B computes what model A does, whatever their frameworks. --input describes A."""

    def run(**_: object) -> "Report":
        from onnxport._commands.compare import compare

        return compare(
            first,
            second,
            inputs,
            input_map=_pairs(map_input, "--map-input"),
            output_map=_pairs(map_output, "--map-output"),
            first_options=_options(option_a, "--option-a"),
            second_options=_options(option_b, "--option-b"),
            **given(plugins=plugin, data=data, rtol=rtol, atol=atol, seed=seed, strict=strict, budget=budget),
        )

    run_and_report(run, report, as_json=as_json)


@app.command()
def replay(
    folder: Annotated[Path, typer.Argument(help="What --reproducer wrote.")],
    runtime: flags.Runtimes = None,
    as_json: flags.AsJson = False,
) -> None:
    """Run the reproducer of a mismatch again. It needs no framework."""

    def run() -> "Report":
        from onnxport._commands.verify import replay

        return replay(folder, **given(runtimes=runtime))

    run_and_report(run, None, as_json=as_json)
