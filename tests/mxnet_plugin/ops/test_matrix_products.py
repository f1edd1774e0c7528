import pytest

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor, weight
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import FLOATS, flag, one, version

CASES = [
    Case("dot", [(3,), (3,)]),
    Case("dot", [(2, 3), weight((4, 3))], {"transpose_b": True}),
    Case("dot", [(3, 2, 4), (3, 5, 6)], {"transpose_a": True}),
    Case("_np_dot", [(2, 3, 4), (5, 4, 6)]),
    Case("_npi_dot", [(), (2, 3)]),
    Case("batch_dot", [(2, 3, 4), (2, 5, 4)], {"transpose_b": True}),
    Case("_npi_matmul", [(2, 1, 3, 4), (5, 4, 6)]),
    Case("_npi_matmul", [(3,), (3,)]),
    Case("khatri_rao", [(2, 3), (4, 3), (5, 3)], {"num_args": 3}),
]


def products(draw):
    name, dtype = one(draw, "dot", "batch_dot", "_npi_dot", "_npi_matmul"), one(draw, *FLOATS[:2])
    left, right = drawing.shape(draw, 0, 2), drawing.shape(draw, 0, 2)
    attributes = {} if name.startswith("_npi") else {"transpose_a": flag(draw), "transpose_b": flag(draw)}
    turn_a, turn_b = attributes.get("transpose_a"), attributes.get("transpose_b")
    if name == "dot":
        shapes = (7, *left) if turn_a else (*left, 7), (*right, 7) if turn_b else (7, *right)
    elif name == "batch_dot":
        shapes = (9, *left, *((7, 8) if turn_a else (8, 7))), (9, *left, *((10, 7) if turn_b else (7, 10)))
    else:
        shapes = (*left, 7), (*right[1:], 7, *right[:1])
    return Case(name, [tensor(dims, dtype) for dims in shapes], attributes, version=version(draw))


DRAWS = [products]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
