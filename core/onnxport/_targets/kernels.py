"""Which dtypes ONNX Runtime's CPU provider can compute each op in."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

from onnx_ir import DataType

from onnxport._model.contracts import Kernel
from onnxport._translate.building import schemas

_OPEN_ENDED = 2**31 - 1
# Registered for float64, but they fail when run.
_FLOAT32_ONLY = ("GRU", "LSTM")


@functools.cache
def _definitions() -> dict[str, list[Any]]:
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    definitions = defaultdict(list)
    for definition in get_all_opkernel_def():
        if not definition.domain and definition.provider == "CPUExecutionProvider":
            definitions[definition.op_name].append(definition)
    return definitions


@functools.cache
def kernels(op_type: str, opset: int) -> list[Kernel]:
    signature = schemas.signature(op_type, opset)
    assert signature is not None
    schema: Any = signature.schema
    found: list[Kernel] = []
    for definition in _definitions().get(op_type, ()):
        first, last = definition.version_range
        if first == schema.since_version or first < schema.since_version <= last < _OPEN_ENDED:
            found.append({name: schemas.tensor_dtypes(types) for name, types in definition.type_constraints.items()})
    if op_type in _FLOAT32_ONLY:
        return [{"T": [DataType.FLOAT]}]
    if not found and (schema.has_function or schema.has_context_dependent_function):
        # ONNX Runtime runs the function's body, which is sure to work in float32.
        slots = (*signature.inputs, *signature.outputs)
        return [{slot.variable: [DataType.FLOAT] for slot in slots if DataType.FLOAT in slot.dtypes}]
    return found
