"""What lowering must keep besides values, which test_legalise.py compares in each opset."""

import numpy as np
import pytest
from onnx_ir import DataType

import onnxport
from onnxport._model.sizes import UNKNOWN_PREFIX
from tests.core.building import export_function
from tests.core.op_cases import CASES, Data, case, run


@pytest.mark.parametrize("each", CASES, ids=str)
def test_symbolic_shapes_survive(each):
    oldest, newest = (each.build(each.dtypes()[0], opset)[0].graph.outputs for opset in (each.since, 28))
    for old, new in zip(oldest, newest, strict=True):
        for old_size, new_size in zip(old.shape, new.shape, strict=True):
            assert old_size == new_size or UNKNOWN_PREFIX in str(new_size)


def test_a_target_that_cannot_be_met_names_every_op():
    def function(op, x):
        return op.DFT(op.Resize(x, None, None, [1, 2, 4, 1], mode="linear", antialias=1))

    with pytest.raises(onnxport.UnsupportedError, match=r"(?s)DFT only from opset \d+.*Resize only from opset 18"):
        export_function(function, {"x": (1, 2, 8, 1)}, opset=13)


def test_bfloat16_needs_opset_13():
    with pytest.raises(onnxport.UnsupportedError, match="bfloat16 only from opset 13"):
        export_function(lambda op, x: op.Exp(x), {"x": ((2,), "bfloat16")}, opset=12)


def test_a_size_that_the_data_makes_zero_is_not_copied():
    def positions(op, x):
        found = op.NonZero(x)
        return op.reshape(found, [found.dims[1], 1, found.dims[0]])

    program = export_function(positions, {"x": ("n", 3)}, opset=11)
    assert program(np.zeros((2, 3), np.float32))[0].shape == (0, 1, 2)
    assert program(np.eye(3, dtype=np.float32))[0].tolist() == [[[0, 1]], [[2, 0]], [[1, 2]]]


def test_batch_first_recurrence_is_the_transposed_one():
    weights = [Data((1, 6, 5), -1, 1), Data((1, 6, 2), -1, 1)]
    first = case("GRU", Data((2, 3, 5)), *weights, hidden_size=2, layout=1, outputs=2)
    usual = case("GRU", Data((3, 2, 5)), *weights, hidden_size=2, outputs=2)
    x, *arrays = first.draw(DataType.FLOAT)
    y, state = run(first.build(DataType.FLOAT, 20)[0], [x, *arrays])
    usual_y, usual_state = run(usual.build(DataType.FLOAT, 20)[0], [x.swapaxes(0, 1).copy(), *arrays])
    np.testing.assert_array_equal(y, usual_y.transpose(2, 0, 1, 3))
    np.testing.assert_array_equal(state, usual_state.swapaxes(0, 1))
