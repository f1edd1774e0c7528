import numpy as np
import pytest

from tests.mxnet_plugin.harness import Case, check, check_draws, each
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import (
    NUMBERS,
    distinct,
    flag,
    integer,
    one,
    version,
)

TIES = np.array([[2, 1, 2, -np.inf, 1], [0, np.inf, 0, 0, -1]], "float32")
CASES = [
    *(Case("topk", [(2, 5)], {"k": 2, "ret_typ": kind}, dynamic=(1,)) for kind in ("value", "indices", "mask")),
    Case("topk", [(2, 5)], {"k": 0, "ret_typ": "both", "dtype": "int32", "is_ascend": True}, outputs=2),
    Case("topk", [(2, 5)], {"k": 3, "axis": None, "ret_typ": "mask"}),
    Case("sort", [(2, 5)], {"axis": 0}),
    *(Case(name, [(0, 5)], {"axis": 0}, numpy=True) for name in ("sort", "argsort")),
    Case("sort", [TIES], {"is_ascend": False}),
    Case("argsort", [(2, 5)], {"axis": None}),
    *(Case("argsort", [TIES], {"is_ascend": is_ascend}) for is_ascend in (True, False)),
]


def orders(draw):
    name, dims = one(draw, "topk", "topk", "sort", "argsort"), drawing.shape(draw, 1, 3)
    axis = one(draw, drawing.axis(draw, len(dims)), None)
    attributes = {"axis": axis, "is_ascend": flag(draw)}
    if name != "sort":
        attributes["dtype"] = one(draw, "float32", "int32", "int64", "float16", "uint8")
    if name == "topk":
        attributes["k"] = integer(draw, 0, dims[axis or 0])
        attributes["ret_typ"] = one(draw, "value", "indices", "mask", "both")
    outputs = 1 + (attributes.get("ret_typ") == "both")
    return Case(name, [distinct(dims, one(draw, *NUMBERS))], attributes, outputs=outputs, version=version(draw))


DRAWS = [orders]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
