"""Elementwise functions of two tensors, or of a tensor and a number, and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, functions, translates
from onnxport.plugin import Dim, Translator
from onnxport_mxnet._ops import _arithmetic as arithmetic
from onnxport_mxnet._ops._arithmetic import Function, in_floats, node
from onnxport_mxnet._ops._tensors import along, is_float, of_one_dtype, promote, truth

_add, _subtract, _multiply, _divide = map(node, ("Add", "Sub", "Mul", "Div"))
_mod = arithmetic.zero_for_zero_divisor(functions.remainder)
_power, _hypot = in_floats(node("Pow")), in_floats(functions.hypot)

# Legacy and numpy name of each function whose result is true or false.
_TESTS: dict[tuple[str, str], Function] = {
    ("equal", "equal"): node("Equal"),
    ("not_equal", "not_equal"): lambda op, a, b: ~op.Equal(a, b),
    ("greater", "greater"): node("Greater"),
    ("greater_equal", "greater_equal"): node("GreaterOrEqual"),
    ("lesser", "less"): node("Less"),
    ("lesser_equal", "less_equal"): node("LessOrEqual"),
    **{(f"logical_{name}",) * 2: arithmetic.logical(name.title()) for name in ("and", "or", "xor")},
}


def _as_numbers(test: Function) -> Function:
    return lambda op, a, b: op.cast(test(op, a, b), a.dtype)


# Each function under its names: on equal shapes, broadcasting, with a number, and with the number first.
_LEGACY: list[tuple[Function, str, str, str, str]] = [
    (_add, "elemwise_add _grad_add", "broadcast_add", "_plus_scalar _scatter_plus_scalar", ""),
    (_subtract, "elemwise_sub", "broadcast_sub", "_minus_scalar _scatter_minus_scalar", "_rminus_scalar"),
    (_multiply, "elemwise_mul", "broadcast_mul", "_mul_scalar", ""),
    (_divide, "elemwise_div _scatter_elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar"),
    (_mod, "_mod", "broadcast_mod", "_mod_scalar", "_rmod_scalar"),
    (_power, "_power", "broadcast_power", "_power_scalar", "_rpower_scalar"),
    *(
        (function, f"_{name}", f"broadcast_{name}", f"_{name}_scalar", "")
        for name, function in {
            "maximum": node("Max"),
            "minimum": node("Min"),
            "hypot": _hypot,
            **{name: _as_numbers(test) for (name, _), test in _TESTS.items()},
        }.items()
    ),
]
# These have an `_npi_NAME_scalar` form too.
_NUMPY_SYMMETRIC: dict[str, Function] = {
    "add": _add,
    "multiply": _multiply,
    "fmax": arithmetic.skipping_nan("Max"),
    "fmin": arithmetic.skipping_nan("Min"),
    "logaddexp": in_floats(lambda op, a, b: op.Log(op.Exp(a) + op.Exp(b))),
}
# And these also `_npi_rNAME_scalar`.
_NUMPY_ORDERED: dict[str, Function] = {
    "subtract": _subtract,
    "mod": _mod,
    "fmod": arithmetic.zero_for_zero_divisor(functions.fmod),
    "floor_divide": arithmetic.floor_divide,
    "power": _power,
    "copysign": arithmetic.copysign,
    "arctan2": in_floats(functions.atan2),
    "ldexp": in_floats(lambda op, a, b: a * op.Pow(op.tensor(2, b.dtype), b)),
}
_NUMPY_INTEGER: dict[str, Function] = {
    "gcd": functions.gcd,
    "lcm": functions.lcm,
    **{f"bitwise_{name}": arithmetic.bitwise(name.title()) for name in ("and", "or", "xor")},
}
_NUMPY_SHIFTS: dict[str, Function] = {
    "bitwise_left_shift": arithmetic.left_shift,
    "bitwise_right_shift": arithmetic.right_shift,
}


def _common_dims(op: Builder, values: Sequence[Value]) -> list[Dim]:
    """The shape of operands that must agree. A 1 may be the batch of an initial state, which MXNet would infer."""
    if len({value.rank for value in values}) > 1:
        raise InputError(f"its inputs must have one shape, but have {' and '.join(str(x.shape) for x in values)}")
    common: list[Dim] = []
    for axis, sizes in enumerate(zip(*(value.dims for value in values), strict=True)):
        first, *others = sorted((size for size in sizes if size != 1), key=lambda size: len(str(size))) or [1]
        for other in others:
            op.require_equal(first, other, f"the sizes of its inputs along axis {axis}")
        common.append(next((size for size in others if isinstance(size, int)), first))
    return common


def _on_equal_shapes(function: Function) -> Function:
    def translate(op: Builder, a: Value, b: Value) -> Value:
        dims = _common_dims(op, (a, b))
        return op.declare(function(op, *of_one_dtype(op, a, b)), dims)

    return translate


def _broadcasting(function: Function, operands: Callable[..., list[Value]]) -> Function:
    def translate(op: Builder, a: Value, b: Value) -> Value:
        for first, second in zip(reversed(a.dims), reversed(b.dims), strict=False):
            if isinstance(first, int) and isinstance(second, int) and first != second and 1 not in (first, second):
                raise InputError(f"the shapes {a.shape} and {b.shape} do not broadcast")
        return function(op, *operands(op, a, b))

    return translate


def _arithmetic_dtype(x: Value, is_int: bool) -> DataType:
    if is_float(x):
        return x.dtype
    return DataType.DOUBLE if not is_int else DataType.INT64 if x.dtype == DataType.BOOL else x.dtype


def _comparison_dtype(x: Value, is_int: bool) -> DataType:
    return x.dtype if x.dtype == DataType.BOOL else _arithmetic_dtype(x, is_int)


def _own_dtype(x: Value, is_int: bool) -> DataType:
    return x.dtype


def _quotient_dtype(x: Value, is_int: bool) -> DataType:
    return x.dtype if is_float(x) else DataType.FLOAT


def _with_number(
    function: Function, dtype_for: Callable[[Value, bool], DataType] = _arithmetic_dtype, *, first: bool = False
) -> Callable[..., Value]:
    def translate(op: Builder, x: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        dtype = dtype_for(x, is_int)
        x, number = op.cast(x, dtype), op.tensor(scalar, dtype)
        return function(op, number, x) if first else function(op, x, number)

    return translate


def _quotient_operands(op: Builder, a: Value, b: Value) -> list[Value]:
    return promote(op, a, b) if is_float(a) or is_float(b) else [op.cast(x, DataType.FLOAT) for x in (a, b)]


def _forms() -> Iterator[tuple[str, Callable[..., Value]]]:
    for function, equal_shapes, broadcast, with_number, number_first in _LEGACY:
        yield equal_shapes, _on_equal_shapes(function)
        yield broadcast, _broadcasting(function, of_one_dtype)
        yield with_number, _with_number(function)
        yield number_first, _with_number(function, first=True)
    for table, dtype_for, ordered in (
        (_NUMPY_SYMMETRIC, _arithmetic_dtype, False),
        (_NUMPY_ORDERED, _arithmetic_dtype, True),
        (_NUMPY_INTEGER, _own_dtype, False),
        (_NUMPY_SHIFTS, _own_dtype, True),
        ({name: test for (_, name), test in _TESTS.items()}, _comparison_dtype, False),
        ({"true_divide": _divide}, _quotient_dtype, True),
    ):
        for name, function in table.items():
            yield f"_npi_{name}", _broadcasting(function, _quotient_operands if function is _divide else promote)
            yield f"_npi_{name}_scalar", _with_number(function, dtype_for)
            if ordered:
                yield f"_npi_r{name}_scalar", _with_number(function, dtype_for, first=True)
    yield "_npi_hypot", _broadcasting(_hypot, promote)


TRANSLATORS = [Translator(tuple(names.split()), function) for names, function in _forms() if names]


@translates("add_n", ignores=["num_args"])
def add_n(op: Builder, *terms: Value) -> Value:
    dims = _common_dims(op, terms)
    first, *others = of_one_dtype(op, *terms)
    return op.declare(functools.reduce(op.Add, others, first), dims) if others else first


@translates("where")
def where(op: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A condition with one axis picks whole rows."""
    by_row = condition.rank == 1 < x.rank
    dims = _common_dims(op, (x, y) if by_row else (condition, x, y))
    if by_row:
        op.require_equal(condition.dims[0], dims[0], "the length of the condition and the number of rows")
        condition = along(op, condition, 0, x.rank)
    return op.declare(op.Where(truth(op, condition), *of_one_dtype(op, x, y)), dims)


@translates("_npi_where")
def numpy_where(op: Builder, condition: Value, x: Value, y: Value) -> Value:
    return op.Where(truth(op, condition), *of_one_dtype(op, x, y))


@translates("_npi_where_lscalar")
def where_number_or_tensor(op: Builder, condition: Value, y: Value, *, scalar: float = 0.0) -> Value:
    return numpy_where(op, condition, op.tensor(scalar, y.dtype), y)


@translates("_npi_where_rscalar")
def where_tensor_or_number(op: Builder, condition: Value, x: Value, *, scalar: float = 0.0) -> Value:
    return numpy_where(op, condition, x, op.tensor(scalar, x.dtype))


@translates("_npi_where_scalar2")
def where_numbers(op: Builder, condition: Value, *, x: float = 0.0, y: float = 0.0) -> Value:
    return numpy_where(op, condition, op.tensor(x, DataType.FLOAT), op.tensor(y, DataType.FLOAT))
