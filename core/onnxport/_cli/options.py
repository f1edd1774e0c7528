"""The flags that commands share."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from onnxport._model.contracts import YIELDING_OPTIONS

VERIFYING, _ENDS = "Verification", "What the file takes"

Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME:SHAPE[:DTYPE]",
        help="An input, such as data:batch,3,224,224. A word is a dynamic dimension; height=224 adds a size to try. "
        "Repeat for each input.",
    ),
]
PluginFiles = Annotated[
    list[Path] | None, typer.Option("--plugin", help="A Python file with translators or hooks. It is run. May repeat.")
]
Opset = Annotated[int | None, typer.Option(help="ONNX opset, from 11.", show_default="20")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Verify = Annotated[bool, typer.Option(help="Compare with the original.", rich_help_panel=VERIFYING)]
Data = Annotated[
    list[Path] | None,
    typer.Option(help="Your own inputs, as .npz or .npy. May repeat.", rich_help_panel=VERIFYING),
]
Seed = Annotated[int, typer.Option(help="Seed of the drawn inputs.", rich_help_panel=VERIFYING)]
Rtol = Annotated[
    float | None, typer.Option(help="Relative tolerance, in place of measured noise.", rich_help_panel=VERIFYING)
]
Atol = Annotated[
    float | None, typer.Option(help="Absolute tolerance, in place of measured noise.", rich_help_panel=VERIFYING)
]
Runtimes = Annotated[
    list[str] | None,
    typer.Option(
        "--runtime",
        help="What runs the ONNX file: onnxruntime[:PROVIDER], reference, tvm or openvino[:DEVICE]. May repeat.",
        show_default="onnxruntime",
        rich_help_panel=VERIFYING,
    ),
]
Expected = Annotated[
    Path | None,
    typer.Option(help="A recording to compare with, in place of the framework.", rich_help_panel=VERIFYING),
]
Reproducer = Annotated[
    Path | None,
    typer.Option(help="On a mismatch, write the first bad layer to this folder.", rich_help_panel=VERIFYING),
]
Strict = Annotated[
    bool | None, typer.Option("--strict", help="Treat a weak check as not verified.", rich_help_panel=VERIFYING)
]
Budget = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MEASURE=LIMIT",
        help="What a lossy model may cost: cosine=0.99, top1=0.98, kl=0.1 or error=0.05. May repeat.",
        rich_help_panel=VERIFYING,
    ),
]
Quantize = Annotated[
    str | None, typer.Option(metavar="int8|int4", help="Make the file smaller and faster, and measure what that costs.")
]
Target = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME[@VERSION][:DEVICE]",
        help="Where the file will run, and is verified: onnxruntime, opencv, web, openvino or tensorrt. May repeat.",
    ),
]
TargetPython = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="An interpreter that has a target's runtime, or can install it. May repeat."),
]
Reports = Annotated[
    list[Path] | None,
    typer.Option(
        "--report", help="Write the report to this .html or .json file. May repeat.", rich_help_panel=VERIFYING
    ),
]
FrameworkName = Annotated[str | None, typer.Option("--framework", help="Whose model it is, if the path does not show.")]


_Optimize = Annotated[bool, typer.Option(help="Simplify the graph.")]
_Fp16 = Annotated[bool, typer.Option("--fp16", help="Convert to float16, but for sensitive ops.")]
_Lossy = Annotated[list[str] | None, typer.Option(metavar="PASS", help="Run this lossy pass. May repeat.")]
_ExternalData = Annotated[
    bool | None, typer.Option(help="Put the weights in a data file beside the graph.", show_default="above 2 GB")
]
_Domains = Annotated[list[str] | None, typer.Option("--allow-domain", help="Allow ops of this non-standard domain.")]


@dataclasses.dataclass
class Building:
    """For `with_flags_of`: the flags of every export, whether it writes a file or a folder."""

    opset: Any = dataclasses.field(default=None, metadata={"cli": Opset})
    optimize: Any = dataclasses.field(default=True, metadata={"cli": _Optimize})
    fp16: Any = dataclasses.field(default=False, metadata={"cli": _Fp16})
    quantize: Any = dataclasses.field(default=None, metadata={"cli": Quantize})
    lossy: Any = dataclasses.field(default=None, metadata={"cli": _Lossy})
    external_data: Any = dataclasses.field(default=None, metadata={"cli": _ExternalData})
    allow_domains: Any = dataclasses.field(default=None, metadata={"cli": _Domains})


@dataclasses.dataclass
class Verification:
    """For `with_flags_of`: these flags under the names of the API's options."""

    data: Any = dataclasses.field(default=None, metadata={"cli": Data})
    expected: Any = dataclasses.field(default=None, metadata={"cli": Expected})
    rtol: Any = dataclasses.field(default=None, metadata={"cli": Rtol})
    atol: Any = dataclasses.field(default=None, metadata={"cli": Atol})
    seed: Any = dataclasses.field(default=0, metadata={"cli": Seed})
    runtimes: Any = dataclasses.field(default=None, metadata={"cli": Runtimes})
    reproducer: Any = dataclasses.field(default=None, metadata={"cli": Reproducer})
    strict: Any = dataclasses.field(default=None, metadata={"cli": Strict})
    budget: Any = dataclasses.field(default=None, metadata={"cli": Budget})
    target: Any = dataclasses.field(default=None, metadata={"cli": Target})
    target_python: Any = dataclasses.field(default=None, metadata={"cli": TargetPython})


def _end(metavar: str, text: str) -> dict[str, Any]:
    option = typer.Option(metavar=metavar, help=text, rich_help_panel=_ENDS)
    return {"cli": Annotated[list[str] | None, option]}


_ReverseChannels = Annotated[
    bool | None,
    typer.Option(
        "--reverse-channels", help="Take BGR where the model takes RGB, or the reverse.", rich_help_panel=_ENDS
    ),
]


@dataclasses.dataclass
class Ends:
    """For `with_flags_of`."""

    start_after: Any = dataclasses.field(
        default=None,
        metadata=_end("LAYER", "Leave out this layer and those before it, and take its result as an input."),
    )
    fix: Any = dataclasses.field(
        default=None, metadata=_end("NAME=VALUE", "Build in a number, or an .npy file, in place of this input.")
    )
    input_dtype: Any = dataclasses.field(
        default=None, metadata=_end("[NAME=]DTYPE", "Take the input in this dtype, such as uint8.")
    )
    input_layout: Any = dataclasses.field(
        default=None, metadata=_end("[NAME=]LAYOUT", "Take the input with its axes in this order, such as NHWC.")
    )
    reverse_channels: Any = dataclasses.field(default=None, metadata={"cli": _ReverseChannels})
    scale: Any = dataclasses.field(
        default=None, metadata=_end("[NAME=]NUMBERS", "First multiply the input by this, such as 1/255.")
    )
    mean: Any = dataclasses.field(
        default=None, metadata=_end("[NAME=]NUMBERS", "Then subtract this: one number, or one for each channel.")
    )
    std: Any = dataclasses.field(default=None, metadata=_end("[NAME=]NUMBERS", "Then divide by this."))


def _flag_of(field: dataclasses.Field[Any]) -> Any:
    if "flag" not in field.metadata:
        return field.metadata.get("cli")
    kind, name, text, metavar = field.metadata["flag"]
    return Annotated[kind, typer.Option(name, help=text, metavar=metavar, show_default=False)]


def _spelling(name: str, annotation: Any) -> set[str]:
    """The flags that a parameter has on the command line."""
    options = [each for each in typing.get_args(annotation) if isinstance(each, OptionInfo)]
    declared = [text for each in options for text in (each.default, *(each.param_decls or ())) if isinstance(text, str)]
    return {part.strip() for text in declared for part in text.split("/")} or {f"--{name.replace('_', '-')}"}


def with_flags_of(
    options: type[Any], only: Collection[str] | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Shows typer a command's `**keywords` as the flags that the dataclass `options` declares."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        parameters = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
        for field in dataclasses.fields(options):
            annotation = _flag_of(field) if only is None or field.name in only else None
            claimed = {f"--{field.name}", *(_spelling(field.name, annotation) if annotation else ())}
            for name in YIELDING_OPTIONS:
                if claimed & {f"--{name}", f"--{name.replace('_', '-')}"}:
                    parameters.pop(name, None)
            if annotation:
                default = None if field.default in (dataclasses.MISSING, ()) else field.default
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.pop(field.name, None)  # A plugin keeps its flag if a shared one of that name is added.
                parameters[field.name] = inspect.Parameter(field.name, kind, default=default, annotation=annotation)
        command.__signature__ = signature.replace(parameters=[*parameters.values()])  # type: ignore[attr-defined]
        command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        return command

    return extend


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the API's defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}
