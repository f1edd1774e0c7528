"""The exported model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._contracts import Runtime, Session
from onnxport._errors import InputError
from onnxport._files import StrPath, check_target
from onnxport._report import Report
from onnxport._serialise import saving
from onnxport._translate.value import Array


class Program:
    """An ONNX model that can be called and saved. `onnxport.export` makes it."""

    def __init__(
        self,
        model: ir.Model,
        report: Report,
        runtime: Runtime,
        flatten_inputs: Callable[..., Sequence[Array]] | None = None,
        source_files: Sequence[str] = (),
    ) -> None:
        self.model = model
        self.report = report
        self._runtime, self._flatten_inputs, self._source_files = runtime, flatten_inputs, source_files
        self._session: Session | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Array]:
        """Runs the model on inputs given by position or by name, and returns all its outputs."""
        names = [str(value.name) for value in self.model.graph.inputs]
        if self._flatten_inputs and (args or kwargs.keys() != set(names)):
            args, kwargs = tuple(self._flatten_inputs(*args, **kwargs)), {}
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise InputError(f"the model takes {len(names)} inputs, each once: {', '.join(names)}")
        if self._session is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="onnxport-")
            self._session = self._runtime.load(self.save(Path(self._scratch.name, "model.onnx")))
        inputs = dict(zip(names, args, strict=False)) | kwargs
        return self._session({name: np.asarray(value) for name, value in inputs.items()})

    def save(self, path: StrPath, *, external_data: bool | None = None) -> Path:
        """Writes the file whole or not at all. Weights go to `PATH.data` on request, or by themselves above 2 GB."""
        check_target(Path(path), self._source_files)
        with saving(self.model, Path(path), external_data):
            return Path(path)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, tensors)) for tensors in (self.report.inputs, self.report.outputs))
        return f"<Program ({inputs}) -> ({outputs}), {self.report.status}>"
