"""Which dtypes ONNX Runtime's CPU provider can compute each op in."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from onnx_ir import DataType

from onnxport._translate.building import schemas

Kernel = Mapping[str, Collection[DataType]]
"""The dtypes that one kernel takes, by the schema's type variable."""

_OPEN_ENDED = 2**31 - 1
# Registered for float64, but they fail when run.
_FLOAT32_ONLY = ("GRU", "LSTM")
# Where no dtype holds every value, the best of the rest.
_NARROWER = {
    DataType.DOUBLE: (DataType.FLOAT,),
    DataType.UINT64: (DataType.INT64, DataType.DOUBLE, DataType.FLOAT),
    DataType.INT64: (DataType.DOUBLE, DataType.INT32, DataType.FLOAT),
    DataType.INT32: (DataType.FLOAT,),
    DataType.UINT32: (DataType.FLOAT,),
}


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


def nearest_dtypes(available: Collection[Kernel], dtypes: Mapping[str, DataType]) -> dict[str, DataType] | None:
    """What each type variable must become for a kernel to fit, with the least change and loss. None if none fits."""

    def distance(choice: Mapping[str, DataType]) -> tuple[int, int]:
        changes = [(dtypes[name], new) for name, new in choice.items() if new != dtypes[name]]
        lossy = [_NARROWER[old].index(new) + 1 for old, new in changes if not holds(new, old)]
        return sum(lossy), sum(new.bitwidth + new.is_floating_point() for _, new in changes)

    choices = []
    for kernel in available:
        choice = {name: _nearest(dtype, kernel.get(name, [dtype])) for name, dtype in dtypes.items()}
        if None not in choice.values():
            choices.append({name: dtype for name, dtype in choice.items() if dtype is not None})
    return min(choices, key=distance, default=None)


def holds(wide: DataType, narrow: DataType) -> bool:
    return wide == narrow or schemas.wider_dtype(narrow, [wide]) is not None


def _nearest(dtype: DataType, allowed: Collection[DataType]) -> DataType | None:
    if dtype in allowed:
        return dtype
    narrower = (other for other in _NARROWER.get(dtype, ()) if other in allowed)
    return schemas.wider_dtype(dtype, allowed) or next(narrower, None)
