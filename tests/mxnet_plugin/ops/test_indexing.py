import numpy as np
import pytest

from tests.mxnet_plugin.harness import Case, check, check_draws, each, node, tensor
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import (
    NUMBERS,
    data,
    flag,
    integer,
    one,
    version,
)


def positions(dims, high, dtype="float32", low=0):
    return tensor(dims, dtype, low=low, high=high, whole=True)


OUTSIDE = np.array([-7, -1, 0, 2.9, 5, 11], "float32")
PAIRS = np.array([[0, 1, 1], [2, 0, 1]], "int32")
CASES = [
    *(Case("take", [(4, 3), OUTSIDE], {"mode": mode}) for mode in ("clip", "wrap")),
    Case("take", [(2, 5), positions((3, 4), 5, "int64")], {"axis": -1, "mode": "raise"}),
    *(Case("pick", [(6, 3), OUTSIDE], {"mode": mode}) for mode in ("clip", "wrap")),
    Case("pick", [(2, 3, 4), positions((2, 1, 4), 3)], {"axis": 1, "keepdims": True}),
    Case("batch_take", [(4, 3), positions((4,), 5, "int32", -2)]),
    Case("one_hot", [OUTSIDE], {"depth": 6}),
    Case("one_hot", [positions((2, 3), 4, "int32")], {"depth": 4, "on_value": 5, "off_value": -1, "dtype": "int8"}),
    Case("gather_nd", [(4, 5, 6), positions((2, 3), 4, low=-4)], dynamic=[(0, 1, 2), (1,)]),
    Case("scatter_nd", [(3, 4), PAIRS], {"shape": (2, 3, 4)}, dynamic=False),
    Case(
        node("_scatter_set_nd", node("relu", "x"), "y", "i", shape=(2, 3)),
        {"x": (2, 3), "y": (3,), "i": PAIRS},
        dynamic=False,
    ),
    Case("_contrib_index_copy", [(5, 3), np.array([4, 0], "int64"), (2, 3)]),
    Case("_contrib_boolean_mask", [(5, 3), np.array([0, 1, 0, 1, 1], "float32")]),
    Case("_ravel_multi_index", [positions((2, 5), 3)], {"shape": (-1, 4)}),
    Case("_unravel_index", [positions((2, 5), 24, "int32")], {"shape": (2, 3, 4)}, version="2.0"),
    Case("_unravel_index", [positions((5,), 24)], {"shape": (-1, 4)}),
]


def lookups(draw):
    name, dims = one(draw, "take", "pick"), drawing.shape(draw)
    axis = drawing.axis(draw, len(dims))
    attributes = {"axis": axis, "mode": one(draw, "clip", "wrap")}
    if name == "pick":
        attributes["keepdims"] = flag(draw)
    index_dims = drawing.shape(draw, 1, 2) if name == "take" else tuple(np.delete(dims, axis).tolist()) or (1,)
    indices = positions(index_dims, 9, one(draw, *NUMBERS[:-1]), low=-9)
    return Case(name, [data(draw, dims), indices], attributes, version=version(draw))


def coordinates(draw):
    dims = drawing.shape(draw, sizes=(3, 4, 5, 6))
    indices = positions((integer(draw, 1, len(dims)), *drawing.shape(draw, 1, 2, (7, 8))), 3, one(draw, *NUMBERS))
    return Case("gather_nd", [data(draw, dims), indices], version=version(draw), dynamic=[(0,), (1,)])


def marks(draw):
    attributes = {"depth": integer(draw, 1, 5), "on_value": one(draw, 1, 2.5), "dtype": one(draw, *NUMBERS)}
    return Case("one_hot", [data(draw, drawing.shape(draw))], attributes, version=version(draw))


DRAWS = [lookups, coordinates, marks]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
