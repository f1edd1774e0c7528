"""Apache TVM as a runtime: `--runtime tvm`. It compiles for the CPU."""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport import InputError, UnsupportedError, hookimpl
from onnxport.plugin import Component, Runtime

if TYPE_CHECKING:
    from onnxport.plugin import Array

__all__: list[str] = []


def _package() -> Component:
    return Component.of_package("apache-tvm", "tvm")


class _Tvm:
    name = "tvm"

    @property
    def description(self) -> str:
        return f"Apache TVM {_package().require()}"

    def load(self, path: Path) -> _Session:
        _package().require()
        return _Session(path)


class _Session:
    """Compiles once for each set of input shapes, since TVM's ONNX front end handles few ops on symbolic ones."""

    def __init__(self, path: Path) -> None:
        import onnx

        self._model = onnx.load(path)
        # The front end reads every symbolic name as a free variable, formulas included.
        del self._model.graph.value_info[:]
        self.devices = {"CPU": [node.name for node in self._model.graph.node]}
        self._compiled: dict[object, Any] = {}
        inputs = {value.name for value in self._model.graph.input}
        self._measurements = [
            (node, node.input[0], {attribute.name: attribute.i for attribute in node.attribute})
            for node in self._model.graph.node
            if node.op_type == "Shape" and node.input[0] in inputs
        ]

    def _write_in(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Makes the inputs' sizes constants. The front end forgets the length of a Range up to a measured one."""
        import onnx

        for node, name, bounds in self._measurements:
            if name in shapes:
                sizes = shapes[name][bounds.get("start") : bounds.get("end")]
                value = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [len(sizes)], sizes)
                node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, node.name, value=value))

    def _compile(self, shapes: Mapping[str, tuple[int, ...]]) -> Any:
        import tvm
        from tvm import relax
        from tvm.relax.frontend.onnx import from_onnx

        if not tvm.runtime.enabled("llvm"):
            raise InputError("this build of TVM has no LLVM, which it needs to compile for the CPU")
        self._write_in(shapes)
        printed = io.StringIO()
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(printed):
                module = from_onnx(
                    self._model, {name: list(shape) for name, shape in shapes.items()}, sanitize_input_names=False
                )
                module = relax.transform.DecomposeOpsForInference()(module)
                return relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
        except Exception as error:  # The file has passed ONNX's checker, so the gap is TVM's.
            culprit = re.search(r"Error converting operator (\w+)", printed.getvalue())
            where = f" (in {culprit[1]}, as this file uses it)" if culprit else ""
            raise UnsupportedError((str(error).strip() or repr(error)) + where) from error

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        import numpy as np
        import tvm

        arrays = {value.name: inputs[value.name] for value in self._model.graph.input if value.name in inputs}
        shapes = {name: array.shape for name, array in arrays.items()}
        key = tuple(shapes.values())
        if key not in self._compiled:
            self._compiled[key] = self._compile(shapes)
        results = self._compiled[key](*map(tvm.runtime.tensor, arrays.values()))
        results = [results] if len(self._model.graph.output) == 1 else results
        return [result.numpy() if hasattr(result, "numpy") else np.asarray(result) for result in results]


@hookimpl
def onnxport_runtimes() -> list[Runtime]:
    return [_Tvm()]


@hookimpl
def onnxport_components() -> list[Component]:
    return [_package()]
