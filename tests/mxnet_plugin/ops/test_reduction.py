import numpy as np
import pytest

from tests.mxnet_plugin.harness import Case, check, check_draws, each, node, tensor
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import (
    DTYPES,
    FLOATS,
    NUMBERS,
    awkward_data,
    data,
    flag,
    one,
    version,
)

LEGACY = ["sum", "mean", "prod", "max", "min", "nansum", "nanprod"]
NUMPY = [f"{prefix}_{name}" for prefix in ("_np", "_npi") for name in ("sum", "prod", "max", "min", "any", "all")]
POSITIONS = ["argmax", "argmin", "_npi_argmax", "_npi_argmin"]
TABLE = np.array([[1, np.nan, 3, np.nan], [2, 2, -1, -1], [0, 1, 5, np.inf], [-2, 0, -2, -np.inf]], "float32")

CASES = [
    *(Case(name, [TABLE], {"axis": 1}, dynamic=False) for name in [*LEGACY, *NUMPY, *POSITIONS, "_npi_mean"]),
    *(Case(name, [TABLE], {"axis": 1}, version="2.0", dynamic=False) for name in POSITIONS),
    Case("sum", [(2, 3, 4)]),
    Case("sum", [(2, 3, 4)], {"axis": (), "exclude": True}),
    Case("mean", [(2, 3, 4)], {"axis": -2, "exclude": True, "keepdims": True}),
    Case("mean", [tensor((2, 3), "int32")], {"axis": 1}),
    *(Case(name, [(0, 3)], {"axis": 0}, numpy=True) for name in ("mean", "_npi_mean")),
    Case("moments", [(0, 3)], {"axes": (0,)}, outputs=2, numpy=True),
    Case("_npi_average", [(0, 3)], {"axis": (0,), "weighted": False}),
    *(
        Case(
            node("_npi_mean", node("_contrib_boolean_mask", "x", "mask"), axis=0),
            {"x": (2, 3), "mask": mask},
            dynamic=False,
        )
        for mask in np.array([[0, 0], [0, 1]], "float32")
    ),
    Case("max", [(2, 3)], {"axis": (0, 1), "exclude": True}),
    Case("_npi_sum", [tensor((2, 3), "bool")]),
    Case("_npi_sum", [(2, 3)], {"axis": ()}),
    Case("_npi_sum", [(2, 0)], {"axis": 1}),
    *(Case(name, [tensor((2, 5), "int32", low=2**29, high=2**31)], {"axis": 1}) for name in ("sum", "prod", "mean")),
    *(Case(name, [tensor((2, 5), "int64", low=2**59, high=2**60)], {"axis": 1}) for name in ("sum", "max")),
    Case(node("_square_sum", node("cast_storage", "x", stype="row_sparse"), axis=1), {"x": (2, 3)}),
    Case("norm", [(2, 3)]),
    Case("norm", [(2, 3, 4)], {"ord": 1, "axis": (0, 2), "keepdims": True}),
    Case("moments", [(2, 3, 4)], {"axes": (0, 2)}, outputs=2),
    Case("_npi_var", [(2, 3, 4)], {"axis": (1, 2), "ddof": 1}),
    Case("_npi_std", [(2, 3)], {"keepdims": True}),
    Case("_np_cumsum", [(2, 3)]),
    Case("_npi_cumsum", [tensor((2, 3), "int8")], {"axis": 1, "dtype": "int32"}),
    Case("argmax", [(2, 3)], {"keepdims": True}),
    Case("argmax", [()], {"keepdims": True}, numpy=True),
    Case("argmax_channel", [(2, 3, 4)]),
]


def small_numbers(draw, dims, dtypes):
    """Their sums and products fit every dtype."""
    dtype = one(draw, *dtypes)
    return tensor(dims, dtype, low=-1 + (dtype == "uint8"), high=2)


def legacy_reductions(draw):
    dims = drawing.shape(draw, 1, 3)
    attributes = {"axis": one(draw, drawing.axes(draw, len(dims)), None), "keepdims": flag(draw), "exclude": flag(draw)}
    return Case(one(draw, *LEGACY), [small_numbers(draw, dims, NUMBERS)], attributes, version=version(draw))


def numpy_reductions(draw):
    name, dims = one(draw, *NUMPY, "_npi_mean"), drawing.shape(draw, 0, 3)
    attributes = {"axis": one(draw, drawing.axes(draw, len(dims)), None), "keepdims": flag(draw)}
    if name.endswith(("sum", "prod", "mean")):
        attributes["dtype"] = one(draw, None, None, "float32", "float64", "int64")
    return Case(
        name, [small_numbers(draw, dims, DTYPES)], attributes, version=version(draw) if "mean" in name else None
    )


def statistics(draw):
    dims = drawing.shape(draw, 1, 3)
    axes = one(draw, drawing.axes(draw, len(dims), 1), None)
    name, attributes = one(
        draw,
        ("norm", {"axis": axes, "ord": one(draw, 1, 2), "out_dtype": one(draw, None, "float32", "float64")}),
        ("moments", {"axes": axes}),
        ("_npi_var", {"axis": axes, "ddof": one(draw, 0, 1)}),
        ("_npi_std", {"axis": axes}),
    )
    attributes["keepdims"] = flag(draw)
    return Case(name, [data(draw, dims, FLOATS)], attributes, outputs=1 + (name == "moments"), version=version(draw))


def along_one_axis(draw):
    name, dims = one(draw, *POSITIONS, "cumsum"), drawing.shape(draw, 1, 3)
    attributes = {"axis": one(draw, drawing.axis(draw, len(dims)), None)}
    attributes |= {"dtype": one(draw, None, "float64")} if name == "cumsum" else {"keepdims": flag(draw)}
    return Case(name, [awkward_data(draw, dims, one(draw, *DTYPES))], attributes, version=version(draw))


DRAWS = [legacy_reductions, numpy_reductions, statistics, along_one_axis]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
