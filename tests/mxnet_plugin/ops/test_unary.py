import numpy as np
import pytest

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.drawing import (
    DTYPES,
    FLOATS,
    NUMBERS,
    awkward,
    flag,
    integer,
    one,
    version,
)

TWINS = [
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "exp",
    "log",
    "sqrt",
    "arcsin",
    "arccos",
    "arctan",
    "arcsinh",
    "arccosh",
    "arctanh",
    "expm1",
    "log1p",
    "log2",
    "log10",
    "cbrt",
    "degrees",
    "radians",
    "ceil",
    "floor",
    "rint",
    "trunc",
    "fix",
    "reciprocal",
    "negative",
    "square",
    "sign",
    "logical_not",
]
NAMES = [
    *TWINS,
    *(f"_npi_{name}" for name in TWINS),
    *[
        "sigmoid",
        "softsign",
        "log_sigmoid",
        "mish",
        "rsqrt",
        "rcbrt",
        "erf",
        "erfinv",
        "gamma",
        "gammaln",
        "digamma",
        "abs",
        "round",
        "_npi_absolute",
        "_npx_sigmoid",
        "_npx_relu",
        "_contrib_sign_ste",
        "_contrib_round_ste",
        "_npi_isfinite",
        "_npi_isnan",
        "_npi_isinf",
        "_npi_isposinf",
        "_npi_isneginf",
        "_copy",
        "_np_copy",
        "_npi_copy",
        "BlockGrad",
        "make_loss",
        "_npi_nan_to_num",
        "_npi_around",
    ],
]
# On integers, these are finite wherever MXNet can cast the result back.
DEFINED_EVERYWHERE = [
    "abs",
    "negative",
    "square",
    "sign",
    "relu",
    "round",
    "ceil",
    "rint",
    "fix",
    "logical_not",
    "cbrt",
    "arctan",
    "exp",
    "sin",
]

CASES = [
    *(Case(name, [awkward()], dynamic=False) for name in NAMES),
    Case("relu", [(2, 3)]),
    Case("relu", [awkward()], native=True),
    Case("digamma", [np.array([-1, 2], "float64")]),
    Case("gamma", [np.arange(1, 12, dtype="int32")]),
    Case("_npi_sqrt", [tensor((2, 3), "int32", low=0)], version="2.0"),
    Case("_npi_floor", [tensor((2, 3), "int8")], version="2.0"),
    Case("_npi_isnan", [tensor((2, 3), "int32")]),
    *(Case("_npi_bitwise_not", [awkward(dtype)]) for dtype in ("int32", "uint8", "bool")),
    Case("_npi_around", [awkward("int32") * 25], {"decimals": -1}),
    Case("_npi_nan_to_num", [awkward("float16")], {"nan": 2, "posinf": 7}),
    Case("Cast", [awkward(finite=True)], {"dtype": "int8"}),
    Case("amp_cast", [(2, 3)], {"dtype": "float16"}),
    Case("amp_multicast", [(2, 3), tensor((4,), "float16")], {"num_outputs": 2}, outputs=2),
    Case("cast_storage", [(2, 3)], {"stype": "default"}),
    Case("_identity_with_attr_like_rhs", [(2, 3), (2, 3)]),
    Case("clip", [awkward()], {"a_min": -1, "a_max": 2.2}),
    Case("clip", [awkward()], {"a_min": 2, "a_max": -1}),
    Case("clip", [awkward("uint8")], {"a_min": -1, "a_max": float("inf")}),
    Case("hard_sigmoid", [awkward()]),
    Case("smooth_l1", [awkward()], {"scalar": 2}),
]


def function_of_floats(draw):
    return Case(one(draw, *NAMES), [awkward(one(draw, *FLOATS))], version=version(draw))


def function_of_integers(draw):
    name = one(draw, "", "_npi_") + one(draw, *DEFINED_EVERYWHERE)
    x = awkward(one(draw, "int32", "int64", "int8", "uint8", "bool"))
    return Case(name, [np.minimum(x, x.dtype.type(4))], version=version(draw))


def function_with_attributes(draw):
    def number():
        return one(draw, 1, 0.5, -2, 3.3, 0)

    name, attributes = one(
        draw,
        ("clip", {"a_min": number(), "a_max": number()}),
        ("hard_sigmoid", {"alpha": number(), "beta": number()}),
        ("smooth_l1", {"scalar": number()}),
        ("_npi_around", {"decimals": integer(draw, -2, 2)}),
        ("_npi_nan_to_num", {"nan": number(), "neginf": one(draw, None, -5)}),
    )
    dtypes = NUMBERS[:-1] if name == "clip" else NUMBERS
    return Case(name, [awkward(one(draw, *dtypes))], attributes, version=version(draw))


def casts(draw):
    name = one(draw, "Cast", "amp_cast", "amp_multicast")
    inputs = [tensor((2, 3), one(draw, *DTYPES), low=0) for _ in range(2)]
    if name == "amp_multicast":
        inputs[0] = tensor((2,), one(draw, *FLOATS))
        return Case(name, inputs, {"num_outputs": 2, "cast_narrow": flag(draw)}, outputs=2, version=version(draw))
    return Case(name, inputs[:1], {"dtype": one(draw, *(DTYPES if name == "Cast" else FLOATS))}, version=version(draw))


DRAWS = [function_of_floats, function_of_integers, function_with_attributes, casts]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
