import pytest
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import data, integer, one, version

CASES = [
    Case("slice", [(4, 5, 6)], {"begin": (1, None), "end": (None, -1)}),
    Case("slice", [(4, 5)], {"begin": (None, 3), "end": (None, 0), "step": (-1, -2)}),
    Case("slice", [(4, 5)], {"begin": (-9, 1), "end": (99, None), "step": (2, None)}),
    Case("slice", [(5,)], {"begin": (-7,), "end": (None,), "step": (-1,)}, numpy=True),
    Case("slice", [(7,)], {"begin": (-2,), "end": (-6,), "step": (-2,)}),
    Case("slice_axis", [(4, 5)], {"axis": -1, "begin": 1, "end": None}),
    Case("slice_axis", [(4, 5)], {"axis": 1, "begin": -3, "end": -1}),
    Case("slice_axis", [(4, 5)], {"axis": 1, "begin": 0, "end": 2}),
    Case("slice_like", [(5, 6), (2, 3)]),
    Case("slice_like", [(2, 7, 8), (2, 3, 4)], {"axes": (1, -1)}),
    Case("_slice_assign", [(4, 5), (2, 5)], {"begin": (1,), "end": (3,)}),
    Case("_slice_assign_scalar", [(4, 5)], {"begin": (None, 4), "end": (2, 0), "step": (1, -2), "scalar": 3}),
]


def slices(draw):
    dims = drawing.shape(draw, 1, 3)
    count = integer(draw, 1, len(dims))
    bound = st.none() | st.integers(-7, 7)
    attributes = {name: tuple(draw(bound) for _ in range(count)) for name in ("begin", "end")}
    attributes["step"] = one(draw, (), tuple(one(draw, None, 1, 2, -1, -3) for _ in range(count)))
    name = one(draw, "slice", "slice", "_slice_assign_scalar")
    return Case(name, [data(draw, dims)], attributes, version=version(draw), numpy=True)


def slices_of_one_axis(draw):
    dims = drawing.shape(draw)
    axis = drawing.axis(draw, len(dims))
    size = dims[axis]
    begin = integer(draw, 0, size - 1)
    end = integer(draw, begin + 1, size)
    attributes = {"axis": axis, "begin": one(draw, begin, begin - size), "end": one(draw, end, end - size or None)}
    return Case("slice_axis", [data(draw, dims)], attributes, version=version(draw))


def slices_like(draw):
    like = drawing.shape(draw)
    inputs = [data(draw, [size + one(draw, 0, 7) for size in like]), like]
    return Case("slice_like", inputs, {"axes": drawing.axes(draw, len(like))}, version=version(draw))


DRAWS = [slices, slices_of_one_axis, slices_like]


def test_slice_axis_beyond_the_end_is_refused():
    assert_refused(Case("slice_axis", [(2, 3)], {"axis": 1, "begin": 0, "end": 4}), "at least 4", InputError)


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
