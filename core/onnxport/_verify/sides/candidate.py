"""What is compared with the original."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Reference, Runtime, Session
from onnxport._model.errors import OnnxportError
from onnxport._verify.sides import traits
from onnxport._verify.sides.approximation import Approximations
from onnxport._verify.sides.surgery import load


@dataclass(frozen=True)
class Staged:
    """An ONNX file to verify."""

    path: Path
    model: ir.Model
    """What it holds, with the original's input names and order of outputs."""
    adapt: Callable[[Session], Session] = lambda session: session
    """Gives these names and that order to a session of the file."""


@dataclass(frozen=True)
class File:
    """An ONNX model in a runtime. Unlike another framework's model, it can be taken apart."""

    model: ir.Model
    runtime: Runtime

    @functools.cached_property
    def approximations(self) -> Approximations:
        return Approximations(self.model, self.runtime)

    @functools.cached_property
    def decides(self) -> bool:
        return any(map(traits.decides, self.model.graph))

    @functools.cached_property
    def random_outputs(self) -> list[int]:
        random = traits.random_values(self.model.graph)
        return [index for index, value in enumerate(self.model.graph.outputs) if value in random]


@dataclass(frozen=True)
class Candidate:
    runner: Runtime | Reference
    run: Callable[[Mapping[str, Array]], list[Array]]
    file: File | None = None

    @classmethod
    def of_file(cls, model: ir.Model, runtime: Runtime, session: Session) -> Candidate:
        return cls(runtime, session, File(model, runtime))

    @classmethod
    def loading_late(cls, model: ir.Model, runtime: Runtime) -> Candidate:
        """Of a model in memory, which is loaded when it first runs."""
        session, names = functools.cache(lambda: load(model, runtime)), {value.name for value in model.graph.inputs}
        return cls.of_file(
            model, runtime, lambda inputs: session()({name: inputs[name] for name in inputs if name in names})
        )

    @classmethod
    def of_model(cls, reference: Reference) -> Candidate:
        return cls(reference, reference.run)

    @property
    def description(self) -> str:
        return self.runner.description

    @property
    def may_decide(self) -> bool:
        """Whether it may have thresholds or rankings, whose results can jump."""
        return self.file is None or self.file.decides


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, OnnxportError) else text.rpartition(" : ")[2][:400] or type(error).__name__
