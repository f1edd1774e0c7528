"""The runtimes that come with the core."""

from __future__ import annotations

import importlib.metadata
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime, Session
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._report.errors import NotVerifiedError
from onnxport._targets.scripts.onnxruntime_adapter import ProviderError, has_bfloat16, short, start

_CPU = "CPUExecutionProvider"
# How ONNX Runtime says that a file needs what it lacks.
_GAPS = ("NOT_IMPLEMENTED", "is not a registered function/op", "Unsupported model IR version", "official support for")


@dataclass(frozen=True)
class OnnxRuntime:
    provider: str = _CPU
    optimise: bool = True
    of_parts: bool = False
    """Whether it runs graphs that were cut out for a closer look, and that no user will load."""
    name = "onnxruntime"

    @property
    def description(self) -> str:
        import onnxruntime

        return f"ONNX Runtime {onnxruntime.__version__}" + f" on {short(self.provider)}" * (self.provider != _CPU)

    def on(self, device: str) -> OnnxRuntime:
        import onnxruntime

        present = {short(provider).lower(): provider for provider in onnxruntime.get_available_providers()}
        if (wanted := device.lower().removesuffix("executionprovider")) not in present:
            raise InputError(f"ONNX Runtime has no provider '{device}' here; it has: {', '.join(present)}")
        return OnnxRuntime(present[wanted])

    def load(self, path: Path) -> Session:
        try:
            session = start(Path(path), self.provider, optimise=self.optimise, of_parts=self.of_parts)
        except ProviderError as error:
            raise NotVerifiedError(str(error)) from None
        except Exception as error:
            if any(gap in str(error) for gap in _GAPS):
                raise UnsupportedError(str(error).rpartition(" : ")[2].strip()) from None
            raise
        loaded = _OnnxRuntimeSession(session)
        if loaded.devices and short(self.provider) not in loaded.devices and self.provider != _CPU:
            raise NotVerifiedError(f"ONNX Runtime's {short(self.provider)} provider took no node of the model")
        return loaded


class _OnnxRuntimeSession:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._has_bfloat16 = has_bfloat16(session)
        self.devices: dict[str, list[str]] = {}
        # Older releases do not tell.
        for part in getattr(session, "get_provider_graph_assignment_info", list)():
            self.devices.setdefault(short(part.ep_name), []).extend(node.name for node in part.get_nodes())

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        import onnxruntime

        feeds = {name: np.asarray(array, order="C") for name, array in inputs.items()}
        if not self._has_bfloat16:
            return list(self._session.run(None, feeds))
        # numpy has no bfloat16 of its own, so these cross as raw buffers.
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
        values = {name: wrap(array, int(ir.DataType.from_numpy(array.dtype))) for name, array in feeds.items()}
        return [_to_array(value) for value in self._session.run_with_ort_values(None, values)]


def _to_array(value: Any) -> Array:
    import ctypes

    dtype = ir.DataType(value.element_type()).numpy()
    data = ctypes.string_at(value.data_ptr(), math.prod(value.shape()) * dtype.itemsize)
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
            evaluator = onnx.reference.ReferenceEvaluator(onnx.load(path, format="protobuf"))
        except NotImplementedError as error:
            raise UnsupportedError(str(error).splitlines()[0]) from None

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            with np.errstate(all="ignore"):
                return [np.asarray(output) for output in evaluator.run(None, dict(inputs))]

        return run


RUNTIMES: list[Runtime] = [OnnxRuntime(), ReferenceEvaluator()]
