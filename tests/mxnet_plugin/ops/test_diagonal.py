import pytest

from tests.mxnet_plugin.harness import Case, check, check_draws, each
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import awkward, data, integer, one, version

CASES = [
    Case("diag", [awkward()], {"k": -2}),
    Case("diag", [(4, 2, 5)], {"k": 1, "axis1": 2, "axis2": 0}),
    *(Case(f"{prefix}_diag", [(3, 4)], {"k": 1}) for prefix in ("_np", "_npi")),
    *(Case(f"{prefix}_diagflat", [(2, 3)], {"k": 1}) for prefix in ("_np", "_npi")),
    *(Case(f"{prefix}_diagonal", [(3, 4, 2)], {"offset": -1}) for prefix in ("_np", "_npi")),
]


def diagonals(draw):
    name, offset = one(draw, ("diag", "k"), ("_npi_diagonal", "offset"))
    dims = drawing.shape(draw, 1 + (name != "diag"), 4)
    attributes = {offset: integer(draw, -2, 2)} | dict(
        zip(("axis1", "axis2"), drawing.axes(draw, len(dims), 2), strict=False)
    )
    return Case(name, [data(draw, dims)], attributes, version=version(draw))


DRAWS = [diagonals]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
