"""What the hooks return, apart from captures and translators."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from onnxport._model.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    import onnx_ir as ir

    from onnxport._model.arrays import Array
    from onnxport._model.bundle import Bundle, Request
    from onnxport._model.inputs import InputSpec

# These shared options came after the first release, so a framework's own option or flag of such a name goes first.
YIELDING_OPTIONS = frozenset(
    {"budget", "gradient", "lossy", "quantize", "strict", "target", "wrt"}
    | {"fix", "input_dtype", "input_layout", "mean", "reverse_channels", "scale", "start_after", "std"}
)


@dataclass(frozen=True)
class NoOptions:
    pass


def flag(kind: Any, name: str, text: str, metavar: str | None = None) -> dict[str, Any]:
    """The `metadata` that makes a field of a framework's options the flag `name`, whose value is of type `kind`."""
    return {"flag": (kind, name, text, metavar)}


@dataclass(frozen=True)
class Importer:
    """How ONNX models become a framework's files. Its translators are those of the framework `onnx-to-NAME`."""

    files: Callable[[Path], Sequence[Path]]
    """The files that a user means by an output path, all in one folder. The first can be captured as a model."""
    save: Callable[[ir.Graph, Path], Mapping[str, InputSpec]]
    """Writes the files of a path. Returns the inputs that they take, by their names in the graph."""
    out_help: str = "The model to write."
    options: Sequence[str] = ()
    """The names of the framework's options that verifying an import takes."""


@dataclass(frozen=True)
class Framework:
    """A source of models. It gets `onnxport NAME export|verify|...` with all the shared options."""

    name: str
    summary: str
    source_help: str
    """What SOURCE may be on the command line."""
    recognises: Callable[[Any], bool]
    """Whether a model object or a path is this framework's. It must not import the framework."""
    options: type[Any] = NoOptions
    """A dataclass of the framework's own options, all with defaults. Each is a keyword of `onnxport.export`, and a
    flag if its field has `metadata=flag(...)`, or `metadata={"cli": Annotated[TYPE, typer.Option(...)]}`."""
    find: Callable[[Path], Iterable[tuple[str, Path]]] | None = None
    """The models under a folder, each with a relative name for its output, for `onnxport batch`."""
    importer: Importer | None = None
    """What gives it `onnxport NAME import` and `import_onnx`."""


@dataclass(frozen=True)
class Library:
    """A source of models that become folders. It gets `onnxport NAME export|verify`, and a place in batches."""

    name: str
    summary: str
    source_help: str
    bundle: Callable[[Any, Request], Bundle]
    """From a model, or its name, to its graphs and side files."""
    options: type[Any] = NoOptions
    """As in `Framework`."""
    find: Callable[[Path], Iterable[tuple[str, Path]]] | None = None
    """As in `Framework`."""
    data_help: str = "Your own inputs. May repeat."
    """What `--data` takes. The library reads it, from `Request.data`."""


class Reference(Protocol):
    """The original model, run by its own framework.

    Any method raises `RejectedInputError` if the model itself cannot take the inputs, and `NotVerifiedError` if the
    framework cannot run. The protocols that follow say what more a reference may offer.
    """

    @property
    def description(self) -> str:
        """The framework and its version."""

    def run(self, inputs: Mapping[str, Array]) -> list[Array]: ...

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Intermediate values, by their names in the captured graph. It leaves out those that it cannot get."""

    def close(self) -> None: ...


@runtime_checkable
class Precise(Protocol):
    """A reference that shows its own rounding error."""

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        """The outputs in float64, or None if this model cannot run so."""


@runtime_checkable
class Nudgeable(Protocol):
    """A reference that shows the rounding noise of a model whose inputs are not floats."""

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        """The outputs with each weight moved by about an ulp."""


@runtime_checkable
class SecondOpinion(Protocol):
    """A reference whose framework has two sets of kernels. It is asked on a mismatch."""

    def second_opinion(self, inputs: Mapping[str, Array]) -> Reference | None:
        """The same model on the other kernels. It is closed with this reference."""


Draw = Callable[[Literal["normal", "uniform"], tuple[int, ...]], "Array"]


@runtime_checkable
class Drawing(Protocol):
    """A reference that can take its random numbers from outside, so that a random model is compared exactly."""

    def run_with_draws(self, inputs: Mapping[str, Array], draw: Draw) -> list[Array] | None:
        """Calls `draw(kind, shape)` for each standard normal or 0..1 tensor. None if the model draws in other ways."""


@runtime_checkable
class Differentiable(Protocol):
    """A reference that can check gradients."""

    def autograd(self, wrt: Sequence[str]) -> Autograd:
        """For these names of inputs and weights. It is closed with this reference."""


class Autograd(Protocol):
    """The framework's own gradients of the model as it runs for inference.

    In both methods, `inputs` also holds a value for each weight in `wrt`, to use in place of the model's own.
    """

    def run(self, inputs: Mapping[str, Array], output_gradients: Sequence[Array | None]) -> list[Array]:
        """The gradient of each of `wrt`. An output that holds no floats has None in `output_gradients`."""

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """As `Reference.trace`, rounded as in `run`. It shows on which side of a kink the framework was."""


Session = Callable[[Mapping[str, "Array"]], list["Array"]]


class Runtime(Protocol):
    """Something that runs ONNX files."""

    @property
    def name(self) -> str:
        """What `--runtime` calls it."""

    @property
    def description(self) -> str:
        """The runtime and its version."""

    def load(self, path: Path) -> Session:
        """A function from inputs by name to outputs. Either step raises `UnsupportedError` if an op is lacking."""


@runtime_checkable
class OnDevices(Protocol):
    """A runtime with a choice of devices."""

    def on(self, device: str) -> Runtime:
        """The runtime that `NAME:DEVICE` means. Raises `InputError` if there is none."""


@runtime_checkable
class Placed(Protocol):
    """A session that says where it runs."""

    @property
    def devices(self) -> Mapping[str, list[str]]:
        """For each device, the names of the nodes that run on it."""


@dataclass(frozen=True)
class Probe:
    """Inputs to try. Those that it leaves out keep the values of the first probe."""

    label: str
    inputs: Mapping[str, Array]


@dataclass(frozen=True)
class Check:
    """A test of a saved ONNX file that needs no reference. `run` returns what is wrong, or None."""

    name: str
    run: Callable[[Path], str | None]


@dataclass(frozen=True)
class Pass:
    """A rewrite of the ONNX model, in place. Passes run by rising `order`, the exact ones before the lossy ones.

    `run` is `run(model)`, or `run(model, context)` to get a `PassContext`. It may return notes for the report.
    """

    name: str
    run: Callable[..., Sequence[str] | None]
    order: int = 500
    required: bool = False
    """Whether an exact pass also runs under `--no-optimize`."""
    lossy: bool = False
    """Whether it changes the results by more than rounding. It then runs only if the user names it."""


Kernel = Mapping[str, Collection["ir.DataType"]]
"""The dtypes that one kernel takes, by the schema's type variable."""


@dataclass(frozen=True)
class Target:
    """Where a file will run."""

    name: str
    runtime: Runtime
    """What the file is verified in."""
    opset: int | None = None
    """The newest that it reads. The default opset is lowered to it."""
    ir_version: int | None = None
    """The newest that it reads."""
    passes: Sequence[Pass] = ()
    """Rewrites of what it lacks, gets wrong, or has a faster op for."""
    kernels: Callable[[str, int], Sequence[Kernel]] | None = None
    """Its kernels for an op in an opset. The default is those that ONNX Runtime has long had on the CPU."""
    version: tuple[int, ...] = ()
    """The release, such as (1, 17), as far as it is known."""
    device: str = "cpu"
    stand_in: str = ""
    """What was not seen, if `runtime` only stands in for the target."""
    versions: str = ""
    """The releases that `--target` takes, in words, for a message."""


@dataclass(frozen=True)
class PassContext:
    target: Target
    data: Sequence[Mapping[str, Array]] = ()
    """Copies of the user's inputs, under the model's names and in its dtypes. A lossy pass gets those that its cost
    is not measured on, and drawn ones if there are none."""
    notes: list[str] = field(default_factory=list)
    """Lines for the report."""
    is_lossy: bool = False
    """Whether the export has lossy passes too, which look for weights in plain ops."""


@dataclass(frozen=True)
class Component:
    """Something that a plugin needs, for `onnxport doctor`."""

    name: str
    found: str | None
    """Its version or place, or None if it is missing."""
    remedy: str = ""

    @classmethod
    def of_package(cls, distribution: str, extra: str | None = None) -> Component:
        """A Python package, which the named extra of onnxport may bring."""
        remedy = f"get it with: pip install '{f'onnxport[{extra}]' if extra else distribution}'"
        try:
            return cls(distribution, importlib.metadata.version(distribution), remedy)
        except importlib.metadata.PackageNotFoundError:
            return cls(distribution, None, remedy)

    def require(self) -> str:
        """What was found. Raises `InputError` with the remedy if nothing was."""
        if self.found is None:
            raise InputError(f"{self.name} is not installed; {self.remedy}")
        return self.found
