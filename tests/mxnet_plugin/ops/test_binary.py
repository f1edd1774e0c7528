import numpy as np
import pytest

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import (
    DTYPES,
    FLOATS,
    NUMBERS,
    awkward,
    one,
    version,
)

LOGIC = ["logical_and", "logical_or", "logical_xor", "equal", "not_equal", "greater", "greater_equal"]
SHARED = [*LOGIC, "lesser", "lesser_equal", "maximum", "minimum", "hypot", "mod", "power"]
ARITHMETIC = ["add", "sub", "mul", "div"]
ORDERED = ["subtract", "true_divide", "mod", "fmod", "floor_divide", "power", "copysign", "arctan2", "ldexp"]
NUMPY = [*LOGIC, *ORDERED, "less", "less_equal", "add", "multiply", "fmax", "fmin", "logaddexp"]
SHIFTS = ["bitwise_left_shift", "bitwise_right_shift"]
INTEGER = ["gcd", "lcm", "bitwise_and", "bitwise_or", "bitwise_xor", *SHIFTS]

ON_EQUAL_SHAPES = [*(f"_{name}" for name in SHARED), *(f"elemwise_{name}" for name in ARITHMETIC)]
ON_EQUAL_SHAPES += ["_grad_add", "_scatter_elemwise_div"]
BROADCASTING = [f"broadcast_{name}" for name in SHARED + ARITHMETIC]
MIXING = [f"_npi_{name}" for name in [*NUMPY, "hypot"]]
WITH_NUMBER = [f"_{name}_scalar" for name in [*SHARED, "plus", "minus", "mul", "div", "scatter_plus", "scatter_minus"]]
WITH_NUMBER += [f"_r{name}_scalar" for name in ("minus", "div", "mod", "power")]
WITH_NUMBER += [f"_npi_{name}_scalar" for name in NUMPY] + [f"_npi_r{name}_scalar" for name in ORDERED]
WITH_INTEGER = [f"_npi_{name}_scalar" for name in INTEGER] + [f"_npi_r{name}_scalar" for name in SHIFTS]

COLUMN, ROW = awkward()[:, None], awkward()[None]
INTEGERS = np.array([0, 1, -1, 12, -18, 7, 31, 32], "int32")
LARGE = np.array([1, 2**31 + 5, -(2**31) - 5, 2**32 - 1, 2**53, 2**53 + 1, -7, 0])
CASES = [
    *(Case(name, list(np.broadcast_arrays(COLUMN, ROW)), dynamic=False) for name in ON_EQUAL_SHAPES),
    *(Case(name, [COLUMN, ROW], dynamic=False) for name in BROADCASTING + MIXING),
    *(Case(name, [ROW], {"scalar": -2.5, "is_int": False}, dynamic=False) for name in WITH_NUMBER),
    *(Case(f"_npi_{name}", [INTEGERS[:, None], INTEGERS], dynamic=False) for name in INTEGER),
    # MXNet fails to build the gradient of a shift by a number, unless it is blocked.
    *(Case(node("BlockGrad", node(name, "x", scalar=6)), {"x": INTEGERS[:2] + 3}) for name in WITH_INTEGER),
    *(Case(name, [LARGE[:, None], LARGE]) for name in ("broadcast_maximum", "broadcast_minimum", "broadcast_greater")),
    Case("elemwise_add", [(2, 3), (2, 3)]),
    Case("broadcast_mul", [(2, 1, 4), (3, 1)]),
    Case("broadcast_mod", [INTEGERS[:, None], INTEGERS]),
    Case("_mul_scalar", [INTEGERS], {"scalar": 2.5}),
    Case("_mul_scalar", [INTEGERS], {"scalar": 2.5, "is_int": False}),
    Case("_npi_add", [tensor((2, 3), "int64"), tensor((), "float16")]),
    Case("add_n", [(2, 3)] * 3, {"num_args": 3}),
    Case("where", [awkward()[:4], (4, 4), (4, 4)]),
    Case("where", [tensor((2, 3), "int32", low=-1, high=2), (2, 3), (2, 3)]),
    Case("_npi_where", [COLUMN, (3,), ()]),
    Case("_npi_where_lscalar", [COLUMN, tensor((3,), "int32")], {"scalar": 2.5}),
    Case("_npi_where_rscalar", [tensor((2, 3), "bool"), (3,)], {"scalar": -1e9}),
    Case("_npi_where_scalar2", [tensor((2, 3), "bool")], {"x": 2, "y": -1.5}),
]


def operand(dtype, name):
    """Integers stay where C defines the result: no division by zero, and no power that the dtype cannot hold."""
    values = awkward(dtype)
    if dtype not in FLOATS and any(word in name for word in ("div", "power", "ldexp", "logaddexp", "arctan2")):
        return values[(values > 0) & (values < 4)]
    return values


def two_tensors(draw):
    name = one(draw, *BROADCASTING, *ON_EQUAL_SHAPES)
    row = operand(one(draw, *DTYPES), name)
    return Case(name, list(np.broadcast_arrays(row[:, None], row)), version=version(draw))


def mixed_dtypes(draw):
    name = one(draw, *MIXING, *(f"_npi_{name}" for name in INTEGER), "_npi_maximum", "_npi_where")
    dtypes = (*DTYPES[3:], "int16", "uint32") if name.removeprefix("_npi_") in INTEGER else (*DTYPES, "int16")
    first, second = (operand(one(draw, *dtypes), name) for _ in range(2))
    inputs = [first[:, None], second] if name != "_npi_where" else [second, first[:, None], second]
    return Case(name, inputs, version=one(draw, "2.0", "2.0", "1.9"))


def tensor_and_number(draw):
    name, scalar = one(draw, *WITH_NUMBER, *WITH_INTEGER), one(draw, 2, 3, 1, 2.5)
    attributes = {"scalar": scalar} | one(draw, {}, {"is_int": isinstance(scalar, int)})
    return Case(name, [operand(one(draw, *DTYPES), name)], attributes, version=version(draw))


def selection(draw):
    dims, dtype = drawing.shape(draw), one(draw, *NUMBERS)
    condition = tensor(one(draw, dims, dims[:1]), one(draw, *DTYPES), low=0, high=2, whole=True)
    return Case("where", [condition, tensor(dims, dtype), tensor(dims, dtype)], version=version(draw))


DRAWS = [two_tensors, mixed_dtypes, tensor_and_number, selection]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("elemwise_add", [(2, 3), (2, 4)]), "axis 1 must be equal"),
        (Case("broadcast_add", [(2, 3), (4,)]), "do not broadcast"),
        (Case("broadcast_add", [(2,), tensor((2,), "int32")]), "one dtype"),
    ],
)
def test_operands_that_do_not_fit(case, message):
    assert_refused(case, message, InputError)


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
