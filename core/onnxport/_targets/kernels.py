"""What each release of ONNX Runtime reads and computes on the CPU. `scripts/kernel_table.py` writes the table."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnx_ir import DataType

from onnxport._model.contracts import Kernel
from onnxport._translate.building import schemas
from onnxport._translate.building.rewrites import EXPANSIONS

# Releases go by their second number. This one cannot list its kernels, and is taken to have those of the next.
OLDEST = 15
# It takes files of opset 19 too, but has no kernels for them.
_LIMITS_OF_OLDEST = (18, 8)
# Registered for float64, but they fail when run.
_FLOAT32_ONLY = ("GRU", "LSTM")


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(Path(__file__).with_name("kernels.json").read_text())
    return table


def _releases() -> list[int]:
    return list(map(int, _table()["releases"]))


def newest_release() -> int:
    return _releases()[-1]


def _nearest_listed(release: int) -> int:
    return min(max(release, OLDEST + 1), newest_release())


def limits(release: int) -> tuple[int, int]:
    """The newest opset and IR version that it reads."""
    if release == OLDEST:
        return _LIMITS_OF_OLDEST
    opset, ir_version = _table()["releases"][str(_nearest_listed(release))]
    return opset, ir_version


@functools.cache
def kernels_in(release: int, op_type: str, opset: int) -> list[Kernel]:
    signature = schemas.signature(op_type, opset)
    assert signature is not None
    schema: Any = signature.schema
    if op_type in _FLOAT32_ONLY:
        return [{"T": [DataType.FLOAT]}]
    rows = _table()["kernels"].get(f"{op_type}-{schema.since_version}", ())
    found = [_parsed(kernel) for first, last, kernel in rows if first <= _nearest_listed(release) <= last]
    if not found and (schema.has_function or schema.has_context_dependent_function):
        # ONNX Runtime runs the function's body, which is sure to work in float32.
        slots = (*signature.inputs, *signature.outputs)
        return [{slot.variable: [DataType.FLOAT] for slot in slots if DataType.FLOAT in slot.dtypes}]
    return found


def _parsed(kernel: str) -> Kernel:
    pairs = (each.split("=") for each in kernel.split())
    return {variable: schemas.tensor_dtypes(names.split(",")) for variable, names in pairs}


@functools.cache
def common_kernels(op_type: str, opset: int) -> list[Kernel]:
    """The newest release's, but for those that an older reader of the opset lacks and that have an exact stand-in."""
    readers = [release for release in _releases() if limits(release)[0] >= opset]
    if op_type == "DeformConv":  # Its kernel came years after the op.
        return []
    oldest = next(filter(None, (kernels_in(release, op_type, opset) for release in readers)), [])
    kernels = (
        {name: _without_latecomers(op_type, dtypes, _dtypes_of(name, oldest)) for name, dtypes in kernel.items()}
        for kernel in kernels_in(newest_release(), op_type, opset)
    )
    return [kernel for kernel in kernels if all(kernel.values())]


def _dtypes_of(variable: str, kernels: Collection[Kernel]) -> set[DataType]:
    return {dtype for kernel in kernels for dtype in kernel.get(variable, ())}


def _without_latecomers(op_type: str, dtypes: Collection[DataType], old: Collection[DataType]) -> set[DataType]:
    def has_stand_in(dtype: DataType) -> bool:
        is_expanded = dtype == DataType.INT64 and op_type in EXPANSIONS
        return is_expanded or schemas.wider_dtype(dtype, old) is not None

    return {dtype for dtype in dtypes if dtype in old or not has_stand_in(dtype)}
