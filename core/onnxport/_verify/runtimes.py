"""The runtimes that come with the core."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._contracts import Runtime, Session
from onnxport._errors import UnsupportedError
from onnxport._translate.value import Array

_FATAL_ONLY = 4


class OnnxRuntime:
    name = "onnxruntime"

    def __init__(self, *, optimise: bool = True) -> None:
        self._optimise = optimise

    @property
    def description(self) -> str:
        import onnxruntime

        return f"ONNX Runtime {onnxruntime.__version__}"

    def load(self, path: Path) -> Session:
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if not self._optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            options.intra_op_num_threads = int(threads)
        # Idle threads would otherwise spin while the reference runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except NoKernel as error:
            raise UnsupportedError(str(error).rpartition(" : ")[2]) from None
        has_bfloat16 = any("bfloat16" in slot.type for slot in (*session.get_inputs(), *session.get_outputs()))

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            feeds = {name: np.asarray(array, order="C") for name, array in inputs.items()}
            if not has_bfloat16:
                return list(session.run(None, feeds))
            # numpy has no bfloat16 of its own, so these cross as raw buffers.
            wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
            values = {name: wrap(array, int(ir.DataType.from_numpy(array.dtype))) for name, array in feeds.items()}
            return [_to_array(value) for value in session.run_with_ort_values(None, values)]

        return run


def _to_array(value: Any) -> Array:
    import ctypes

    dtype = ir.DataType(value.element_type()).numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, dtype).reshape(value.shape()).copy()


class ReferenceEvaluator:
    """ONNX's own evaluator in numpy: slow, but independent of ONNX Runtime."""

    name = "reference"

    @property
    def description(self) -> str:
        return f"ONNX reference evaluator {importlib.metadata.version('onnx')}"

    def load(self, path: Path) -> Session:
        import onnx.reference

        try:
            evaluator = onnx.reference.ReferenceEvaluator(onnx.load(path))
        except NotImplementedError as error:
            raise UnsupportedError(str(error).splitlines()[0]) from None

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            with np.errstate(all="ignore"):
                return [np.asarray(output) for output in evaluator.run(None, dict(inputs))]

        return run


RUNTIMES: list[Runtime] = [OnnxRuntime(), ReferenceEvaluator()]
