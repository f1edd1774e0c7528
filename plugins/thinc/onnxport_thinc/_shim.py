"""Runs a layer's graphs in ONNX Runtime. thinc moves, copies and saves a shim along with its layer."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
from thinc.api import ArgsKwargs, Shim, to_numpy

from onnxport import InputError, UnsupportedError
from onnxport.plugin import Array
from onnxport_thinc._graphs import Graphs

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def _dtype(slot: Any) -> np.dtype[Any]:
    return ir.DataType[slot.type.removeprefix("tensor(").removesuffix(")").upper()].numpy()


def _run(session: Any, values: Sequence[Any]) -> list[Array]:
    feeds = {}
    for slot, value in zip(session.get_inputs(), values, strict=True):
        array = to_numpy(value)  # type: ignore[no-untyped-call]
        if not np.can_cast(array.dtype, _dtype(slot), "same_kind") and {array.dtype.kind, _dtype(slot).kind} != {*"iu"}:
            raise InputError(f"the input '{slot.name}' holds {array.dtype}, but the model takes {_dtype(slot)}")
        feeds[slot.name] = np.asarray(array, _dtype(slot), order="C")
    try:
        return list(session.run(None, feeds))
    except MemoryError:
        raise
    except Exception as error:
        reason = " ".join(str(error).rpartition(" : ")[2].split())
        raise InputError(f"the model does not take these inputs: {reason}") from None


class ProgramShim(Shim):
    """It holds no weights: they are its layer's parameters, and come with each call."""

    def __init__(self, graphs: Graphs, gpu: int | None = None) -> None:
        super().__init__(None)
        self.graphs, self._gpu = graphs, gpu
        self._sessions: dict[bytes, Any] = {}

    def _session(self, model: bytes) -> Any:
        if not model:
            raise InputError("the layer is empty; give ProgramWrapper a program, or call from_disk or from_bytes")
        if model not in self._sessions:
            self._sessions[model] = _load(model, self._gpu)
        return self._sessions[model]

    def names_of(self, inputs: ArgsKwargs) -> dict[int | str, str]:
        """The model's name for each of `inputs`, in the model's order."""
        slots = self._session(self.graphs.forward).get_inputs()
        names = [slot.name for slot in slots[: len(slots) - len(self.graphs.weights)]]
        by_position = len(inputs.args)
        if by_position > len(names) or inputs.kwargs.keys() != set(names[by_position:]):
            raise InputError(
                f"the model takes {len(names)} inputs: {', '.join(names)}; give each once, by position or by name"
            )
        return {index if index < by_position else name: name for index, name in enumerate(names)}

    def _in_order(self, inputs: ArgsKwargs) -> list[Any]:
        given = dict(inputs.items())
        return [given[key] for key in self.names_of(inputs)]

    def _shaped(self, weights: Mapping[str, Any]) -> list[Any]:
        shapes = {slot.name: slot.shape for slot in self._session(self.graphs.forward).get_inputs()}
        return [weights[name] if shapes[name] else weights[name].reshape(()) for name in self.graphs.weights]

    def outputs(self, inputs: ArgsKwargs, weights: Mapping[str, Any]) -> list[Array]:
        return _run(self._session(self.graphs.forward), [*self._in_order(inputs), *self._shaped(weights)])

    def gradients(
        self, inputs: ArgsKwargs, output_gradients: Sequence[Any], weights: Mapping[str, Any]
    ) -> dict[str, Array]:
        if not self.graphs.gradient:
            raise UnsupportedError(f"the layer can only predict: {self.graphs.why_no_gradient}")
        values = [*self._in_order(inputs), *output_gradients, *self._shaped(weights)]
        return dict(zip(self.graphs.wrt, _run(self._session(self.graphs.gradient), values), strict=True))

    def finish_update(self, optimizer: Any) -> None:
        """thinc updates the layer's parameters itself."""

    def copy(self) -> ProgramShim:
        return ProgramShim(self.graphs, self._gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramShim, (self.graphs, self._gpu)  # Sessions cannot be copied.

    def to_device(self, device_type: str, device_id: int) -> None:
        if device_type != "cpu" and not has_cuda():
            raise InputError("ONNX Runtime has no CUDA provider here; install onnxruntime-gpu in place of onnxruntime")
        gpu, forward = None if device_type == "cpu" else device_id, self.graphs.forward
        if gpu != self._gpu:
            self._sessions, self._gpu = {forward: _load(forward, gpu)} if forward else {}, gpu

    def to_bytes(self) -> bytes:
        return self.graphs.to_bytes()

    def from_bytes(self, data: bytes) -> ProgramShim:
        self.graphs, self._sessions = Graphs.from_bytes(data), {}
        return self


def _load(model: bytes, gpu: int | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Idle threads would otherwise spin while thinc's other layers run.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # TF32 rounds far more coarsely than the arithmetic that was verified.
    providers = [_CPU] if gpu is None else [(_CUDA, {"device_id": gpu, "use_tf32": 0}), _CPU]
    # From a folder of its own, a stored model cannot name other files as its weights.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model)
        try:
            session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options, providers, enable_fallback=0)
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot load the layer's model: {error}") from None
    if gpu is not None and _CUDA not in session.get_providers():
        raise InputError(f"ONNX Runtime's CUDA provider did not start on GPU {gpu}; check its libraries")
    return session
