import pytest

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers

VIEWS = {
    "reshape": lambda x: (x.reshape(-1, 2), x.view(x.shape[1], x.shape[0], 4), x.flatten(1), x.unflatten(2, (2, -1))),
    "expand": lambda x: (x[:, :1].expand(-1, x.shape[0], -1), x[0].expand(x.shape[1], -1, 4), x[:1].expand_as(x)),
    "repeat": lambda x: (x.repeat(2, 1, x.shape[0], 1), x.tile(2)),
    "roll": lambda x: (x.roll((1, -1, 9), (0, 1, 2)), x.roll(-7), x.roll(x.shape[0], 1)),
    "axes": lambda x: (x.flip(0, -1), x.movedim((0, 1), (-1, 0)), x[None].squeeze(0), x.mT),
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_size(name):
    check(VIEWS[name], numbers(3, 5, 4), dynamic=[[0, 1]], others=[(numbers(6, 2, 4),), (numbers(1, 1, 4),)])


def test_splitting_heads_computes_no_shape():
    program = check(lambda x: x.view(*x.shape[:2], 2, -1), numbers(3, 5, 4), dynamic=[[0, 1]])
    assert [node.op_type for node in program.model.graph] == ["Reshape"]
