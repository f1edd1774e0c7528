"""The exported model."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._io.files import StrPath, check_target
from onnxport._io.publishing import saving
from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime, Session
from onnxport._model.errors import InputError
from onnxport._report.report import Report

Differentiate = Callable[[Collection[str] | None, bool | None, Mapping[str, Any]], "GradientProgram"]
"""Starts again from the capture, since the optimiser has fused the program's weights."""


class Program:
    """An ONNX model that can be called and saved. `onnxport.export` makes it."""

    def __init__(
        self,
        model: ir.Model,
        report: Report,
        runtime: Runtime,
        flatten_inputs: Callable[..., Sequence[Array]] | None = None,
        source_files: Sequence[str] = (),
        source: Differentiate | None = None,
    ) -> None:
        self.model, self._source = model, source
        self.report = report
        self._runtime, self._flatten_inputs, self._source_files = runtime, flatten_inputs, source_files
        self._session: Session | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Array]:
        """Runs the model on inputs given by position or by name, and returns all its outputs."""
        names = [str(value.name) for value in self.model.graph.inputs]
        if self._flatten_inputs and (args or kwargs.keys() != set(names)):
            args, kwargs = tuple(self._flatten_inputs(*args, **kwargs)), {}
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise InputError(
                f"the model takes {len(names)} inputs: {', '.join(names)}; give each once, by position or by name"
            )
        if self._session is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="onnxport-", ignore_cleanup_errors=True)
            self._session = self._runtime.load(self.save(Path(self._scratch.name, "model.onnx")))
        inputs = dict(zip(names, args, strict=False)) | kwargs
        return self._session({name: np.asarray(value) for name, value in inputs.items()})

    def gradient(
        self, wrt: Collection[str] | None = None, *, verify: bool | None = None, **options: Any
    ) -> GradientProgram:
        """The program for the gradients of the inputs and weights that `wrt` names, as the source model names them.

        The default is all float inputs and trainable weights. It is verified against the framework's autograd if the
        export was verified; `verify` and the `options` of verification replace those of the export.
        """
        if self._source is None:
            raise InputError("only the export of a framework's model has a gradient; use the result of onnxport.export")
        return self._source(wrt, verify, options)

    def save(self, path: StrPath, *, external_data: bool | None = None) -> Path:
        """Writes the file whole or not at all. Weights go to `PATH.data` on request, or by themselves above 2 GB."""
        check_target(Path(path), self._source_files)
        with saving(self.model, Path(path), external_data, inputs=self._source_files):
            return Path(path)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, tensors)) for tensors in (self.report.inputs, self.report.outputs))
        return f"<Program ({inputs}) -> ({outputs}), {self.report.status}>"


class GradientProgram(Program):
    """From a model's inputs, the gradients of its float outputs, and `weights`, to the gradient of each of `wrt`."""

    def __init__(
        self,
        model: ir.Model,
        report: Report,
        runtime: Runtime,
        source_files: Sequence[str],
        wrt: Sequence[str],
        weights: Mapping[str, Array],
        build_forward: Callable[[], Program],
    ) -> None:
        super().__init__(model, report, runtime, source_files=source_files)
        self.wrt = list(wrt)
        self.weights = dict(weights)
        """The source's own values of the weights in `wrt`. A call uses them for each weight that it is not given."""
        self._build_forward = build_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Array]:
        names = [str(value.name) for value in self.model.graph.inputs][len(args) :]
        return super().__call__(*args, **{name: self.weights[name] for name in names if name in self.weights} | kwargs)

    @functools.cached_property
    def forward(self) -> Program:
        """The model itself with `weights` as its last inputs, to run on trained values. It is verified as this was."""
        return self._build_forward()
