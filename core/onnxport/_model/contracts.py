"""What the hooks return, apart from captures and translators."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from onnxport._model.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    import onnx_ir as ir

    from onnxport._model.arrays import Array
    from onnxport._model.inputs import InputSpec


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


class Reference(Protocol):
    """The original model, run by its own framework.

    Any method raises `RejectedInputError` if the model itself cannot take the inputs, and `NotVerifiedError` if the
    framework cannot run. Two further methods are optional, and let verification measure rounding noise:
    `run_precise(inputs)` runs in float64, or gives None if it cannot, and `run_nudged(inputs, seed)` runs with each
    weight moved by about an ulp. So is `second_opinion(inputs)`, which is asked on a mismatch: the same model on other
    kernels of its framework, as a reference that is closed with this one, or None.
    """

    @property
    def description(self) -> str:
        """The framework and its version."""

    def run(self, inputs: Mapping[str, Array]) -> list[Array]: ...

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """Intermediate values, by their names in the captured graph. It leaves out those that it cannot get."""

    def close(self) -> None: ...


class Autograd(Protocol):
    """The framework's own gradients of the model as it runs for inference. A `Reference` that can check gradients has
    a method `autograd(wrt)`, which gives one for these names of inputs and weights, and closes it with itself.

    In both methods, `inputs` also holds a value for each weight in `wrt`, to use in place of the model's own.
    """

    def run(self, inputs: Mapping[str, Array], output_gradients: Sequence[Array | None]) -> list[Array]:
        """The gradient of each of `wrt`. An output that holds no floats has None in `output_gradients`."""

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """As `Reference.trace`, rounded as in `run`. It shows on which side of a kink the framework was."""


Session = Callable[[Mapping[str, "Array"]], list["Array"]]


class Runtime(Protocol):
    """Something that runs ONNX files.

    It may have a method `on(device)`, which returns the runtime that `--runtime NAME:DEVICE` means, or raises
    `InputError`. Its sessions may have `devices`: for each device, the names of the nodes that run on it.
    """

    @property
    def name(self) -> str:
        """What `--runtime` calls it."""

    @property
    def description(self) -> str:
        """The runtime and its version."""

    def load(self, path: Path) -> Session:
        """A function from inputs by name to outputs. Either step raises `UnsupportedError` if an op is lacking."""


@dataclass(frozen=True)
class Check:
    """A test of a saved ONNX file that needs no reference. `run` returns what is wrong, or None."""

    name: str
    run: Callable[[Path], str | None]


@dataclass(frozen=True)
class Pass:
    """A rewrite of the ONNX model, in place. Passes run by rising `order`; `run` may return notes for the report."""

    name: str
    run: Callable[[ir.Model], Sequence[str] | None]
    order: int = 500
    required: bool = False
    """Whether it also runs under `--no-optimize`."""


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
