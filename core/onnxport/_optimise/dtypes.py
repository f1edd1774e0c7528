"""Chooses the dtypes in which a kernel can stand in for one that is lacking."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnx_ir import DataType

from onnxport._model.contracts import Kernel
from onnxport._translate.building import schemas

# Where no dtype holds every value, the best of the rest.
_NARROWER = {
    DataType.DOUBLE: (DataType.FLOAT,),
    DataType.UINT64: (DataType.INT64, DataType.DOUBLE, DataType.FLOAT),
    DataType.INT64: (DataType.DOUBLE, DataType.INT32, DataType.FLOAT),
    DataType.INT32: (DataType.FLOAT,),
    DataType.UINT32: (DataType.FLOAT,),
}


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
