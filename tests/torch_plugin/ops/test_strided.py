import pytest

from onnxport import UnsupportedError
from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers

VIEWS = {
    "unfold": lambda x: (x.unfold(0, 2, 1), x.unfold(1, 3, 2)),
    "diagonal": lambda x: (x.diagonal(), x.diagonal(1), x.diagonal(-2, 1, 0), x.trace(), x.diag_embed(-1, 2, 0)),
    "write_diagonal": lambda x: x.diagonal_scatter(x.diagonal(1) * 2, 1),
    "as_strided": lambda x: x.as_strided((x.shape[0] - 1, 3), (x.shape[1], 2), 1),
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_size(name):
    check(VIEWS[name], numbers(5, 6), dynamic=True, others=[(numbers(9, 5),), (numbers(4, 11),)])


def test_strides_count_in_torchs_memory():
    def read(x):
        return x.T.as_strided((2, 2), (1, 3)), (x.T + 1).as_strided((4,), (2,)), x[1:].as_strided((3,), (2,), 7)

    check(read, numbers(5, 6))


@pytest.mark.parametrize("view", [lambda x: x[:, ::2].as_strided((3,), (1,)), lambda x: x[1].as_strided((9,), (1,))])
def test_memory_that_the_input_does_not_hold_is_refused(view):
    with pytest.raises(UnsupportedError, match="memory"):
        check(view, numbers(5, 6), fallback=True)
