import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import DTYPES, data, integer, one, version

BLOCK = (2, 3, 4)
CASES = [
    Case("transpose", [BLOCK]),
    Case("_np_transpose", [BLOCK], {"axes": (0, -1, 1)}),
    Case("_npi_transpose", [BLOCK]),
    Case("SwapAxis", [BLOCK], {"dim1": 2}),
    *(Case(name, [BLOCK], {"source": (0, 1), "destination": (-1, 0)}) for name in ("_np_moveaxis", "_npi_moveaxis")),
    Case("_npi_rollaxis", [BLOCK], {"axis": 0, "start": 3}),
    Case("reverse", [BLOCK], {"axis": (0, 2)}),
    Case("_npi_flip", [BLOCK], {"axis": None}),
    Case("_npi_rot90", [BLOCK], {"k": -1, "axes": (2, 1)}),
    Case("_np_roll", [BLOCK], {"shift": 5}),
    Case("_npi_roll", [BLOCK], {"shift": (1, -6), "axis": (1, 2)}),
    Case("tile", [(2, 3)], {"reps": (2, 1, 3)}),
    Case("repeat", [(2, 3)], {"repeats": 2}),
    Case("repeat", [(2, 3)], {"repeats": 0}, numpy=True),
    Case("repeat", [BLOCK], {"repeats": 3, "axis": -2}),
    Case("_npi_repeats", [(3, 2)], {"repeats": (2, 0, 3), "axis": 0}, dynamic=(1,)),
    Case("broadcast_to", [(2, 1)], {"shape": (0, 4)}),
    Case("_npi_broadcast_to", [(2, 1)], {"shape": (3, -2, 4)}),
    Case("broadcast_axis", [(1, 2, 1)], {"axis": (0, 2), "size": (3, 4)}),
    Case("broadcast_like", [(2, 1), (2, 3)]),
    Case("broadcast_like", [(2, 1), (3, 4, 5)], {"lhs_axes": (-1,), "rhs_axes": (0,)}),
    Case("depth_to_space", [(2, 8, 3, 5)], {"block_size": 2}),
    Case("space_to_depth", [(2, 5, 6, 9)], {"block_size": 3}),
]


def rearrangements(draw):
    dims = drawing.shape(draw)
    rank = len(dims)
    axes, axis = drawing.axes(draw, rank, 1), drawing.axis(draw, rank)
    name, attributes = one(
        draw,
        ("transpose", {"axes": tuple(draw(st.permutations(range(rank))))}),
        ("SwapAxis", {"dim1": axis, "dim2": axes[0]}),
        ("_npi_moveaxis", {"source": axes, "destination": tuple(draw(st.permutations(range(rank))))[: len(axes)]}),
        ("_npi_rollaxis", {"axis": axis, "start": integer(draw, -rank, rank)}),
        ("reverse", {"axis": tuple(index % rank for index in axes)}),
        ("_npi_flip", {"axis": axes}),
        ("_npi_rot90", {"k": integer(draw, -5, 5), "axes": axes[:2]}),
        ("_npi_roll", {"shift": tuple(integer(draw, -7, 7) for _ in axes), "axis": axes}),
        ("_npi_roll", {"shift": (1, 2), "axis": (axis, axis)}),
        ("_np_roll", {"shift": integer(draw, -7, 7), "axis": one(draw, None, axes)}),
    )
    return Case(name, [data(draw, dims)], attributes, version=None if name.startswith("_np") else version(draw))


def repetitions(draw):
    dims = drawing.shape(draw, 1, 3)
    axis = one(draw, None, drawing.axis(draw, len(dims)))
    name, attributes = one(
        draw,
        ("tile", {"reps": drawing.shape(draw, 0, 3, (1, 2, 3))}),
        ("repeat", {"repeats": integer(draw, 1, 3), "axis": axis}),
        ("_npi_repeats", {"repeats": (integer(draw, 1, 3),), "axis": one(draw, None, 0)}),
        ("broadcast_to", {"shape": tuple(7 if size == 1 else one(draw, 0, size) for size in dims)}),
        ("_npi_broadcast_to", {"shape": (2, *(7 if size == 1 else one(draw, -2, size) for size in dims))}),
    )
    return Case(name, [data(draw, dims, DTYPES)], attributes, version=version(draw))


DRAWS = [rearrangements, repetitions]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
