import pytest

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import DTYPES, data, flag, one, version

CASES = [
    *(
        Case("Reshape", [(2, 3, 4)], {"shape": shape})
        for shape in [(0, -1), (-1, 0), (-2, 1), (-3, 0), (0, -3), (0, 0, -4, -1, 2), (-4, 1, -1, -2), (-1,)]
    ),
    Case("Reshape", [(10, 5, 4)], {"shape": (-1, 0), "reverse": True}),
    Case("Reshape", [(6, 5, 4)], {"shape": (-2, 2, -1, -4), "reverse": True}),
    Case("Reshape", [(2, 3, 4)], {"target_shape": (0, 4)}, dynamic=(0, 1)),
    Case("Reshape", [(2, 3, 4)], {"target_shape": (7, 0), "keep_highest": True}),
    Case("_np_reshape", [(2, 3, 4)], {"newshape": (-1, 2)}),
    Case("_np_reshape", [(1, 1)], {"newshape": ()}),
    Case("_np_reshape", [(2, 0)], {"newshape": (0, 5)}),
    Case("_npx_reshape", [(2, 1, 3, 4)], {"newshape": (-2, -3, -5)}),
    Case("_npx_reshape", [(6, 3, 4)], {"newshape": (-6, -1, 2, -4)}),
    Case("_npx_reshape", [(2, 3, 4)], {"newshape": (-1, -2), "reverse": True}),
    Case("reshape_like", [(6,), (2, 3)], dynamic=[(), ()]),
    Case("reshape_like", [(2, 3, 4), (3, 2, 4)]),
    Case("reshape_like", [(5, 6), (7, 2, 3)], {"lhs_begin": -1, "rhs_begin": 1}),
    *(Case("Flatten", [dims]) for dims in [(2,), (2, 3), (2, 3, 4)]),
    Case("expand_dims", [(2, 3)], {"axis": -2}),
    Case("squeeze", [(2, 1, 3, 1)], {"axis": (-1, 1)}),
    Case("squeeze", [(1, 1)]),
    Case("squeeze", [(1, 2, 1, 3)]),
    Case("_np_squeeze", [(1, 1)]),
    Case("_npi_squeeze", [(2, 1, 3)], {"axis": 1}),
    *(
        Case(f"{prefix}_atleast_{rank}d", [(2,), (), (3, 4)], {"num_args": 3}, outputs=3)
        for prefix in ("_np", "_npi")
        for rank in (1, 2, 3)
    ),
    Case("shape_array", [(2, 3)]),
    Case("size_array", [(2, 3)]),
]


def shape_codes(draw):
    name, attribute, keep, rest, merge, split = one(
        draw, ("Reshape", "shape", 0, -2, -3, -4), ("_npx_reshape", "newshape", -2, -4, -5, -6)
    )
    dims, codes, reverse = drawing.shape(draw, 2, 5), [], flag(draw)
    left = list(dims[::-1] if reverse else dims)
    while left:
        size = left[0]
        choices = [([keep], 1), ([size], 1), ([rest], len(left)), ([split, 1, size], 1)]
        choices += [([merge], 2)] * (len(left) > 1)
        choices += [([-1], 1), ([split, -1, 2 - size % 2], 1)] * (-1 not in codes)
        more, used = one(draw, *choices)
        codes, left = codes + more, left[used:]
    attributes = {attribute: tuple(codes[::-1] if reverse else codes), "reverse": reverse}
    # The legacy op does not check that the element count is kept, so a size that the shape spells out must stay.
    free = [axis for axis, size in enumerate(dims) if size > 1 and size not in codes]
    return Case(name, [data(draw, dims)], attributes, version=version(draw), dynamic=free)


def unit_axes(draw):
    dims = drawing.shape(draw)
    position = drawing.axis(draw, len(dims) + 1)
    graph = node(one(draw, "squeeze", "_npi_squeeze"), node("expand_dims", "x", axis=position), axis=position)
    return Case(graph, {"x": data(draw, dims, DTYPES)}, version="2.0")


DRAWS = [shape_codes, unit_axes]


@pytest.mark.parametrize(
    ("shape", "message"),
    [((5, -1), "element counts"), ((0, 0, 0), "more axes"), ((-1, -1), "not valid"), ((-4, -1, -1, 0), "a split")],
)
def test_shape_that_does_not_fit(shape, message):
    assert_refused(Case("Reshape", [(2, 3)], {"shape": shape}), message, InputError)


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
