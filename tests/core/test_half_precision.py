import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_ir import DataType

from onnxport._optimise.half_precision import convert_to_half_precision
from onnxport.plugin import Step
from tests.core.building import export_function
from tests.core.op_cases import run
from tests.core.random_graphs import IMAGES, MATRICES, random_model

WEIGHT = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)


@pytest.mark.parametrize("steps", [IMAGES, MATRICES])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(random=st.randoms(use_true_random=True))
def test_results_keep_their_dtype_and_three_digits(steps, random):
    model, inputs = random_model(random, steps)
    before = run(model, inputs)
    convert_to_half_precision(model)
    for result, truth in zip(run(model, inputs), before, strict=True):
        np.testing.assert_allclose(result, truth, atol=0.02 * max(np.abs(truth).max(), 1), strict=True)


def looked_up(op, x):
    return op.Gather(x, op.cast(op.Clip(op.Relu(op.MatMul(x, WEIGHT)) + 1, 0, 1), DataType.INT64))


def angles(op, x):
    return op.Sin(op.MatMul(WEIGHT, op.cast(op.ArgMax(x, axis=1), x.dtype)))


def in_a_loop(op, x):
    return op.loop(lambda _, state: Step([op.MatMul(state[0], x)]), [x], count=2)[0]


# name: (what follows a MatMul, the ops after it, with * for a float16 result)
CASES = {
    "followers": (lambda op, x: op.MatMul(op.Relu(x + 1), WEIGHT), "Add* Relu* MatMul* Cast"),
    "softmax": (lambda op, x: op.MatMul(op.Softmax(x), WEIGHT), "Cast Softmax Cast* MatMul* Cast"),
    "a sum and what it scales": (lambda op, x: x * op.ReduceSum(x), "Cast ReduceSum Mul"),
    "square": (lambda op, x: x * x, "Cast Mul"),
    "huge constant": (lambda op, x: x + -1e9, "Cast Add"),
    "tiny constant": (lambda op, x: x + 1e-9, "Cast Add"),
    "huge weight": (lambda op, x: op.MatMul(x, WEIGHT * 1e6), "Cast MatMul"),
    "indices": (looked_up, "MatMul* Cast Relu Add Clip Cast Gather* Cast"),
    "positions": (angles, "Cast ArgMax Cast MatMul Sin"),
    "loop": (in_a_loop, "Cast Loop Cast* MatMul* Identity Cast"),
}


@pytest.mark.parametrize("name", CASES)
def test_sensitive_ops_stay_in_float32(name):
    function, expected = CASES[name]
    half, full = (
        export_function(lambda op, x: function(op, -op.MatMul(x, WEIGHT)), {"x": (4, 4)}, fp16=fp16)
        for fp16 in (True, False)
    )
    nodes = half.model.graph.all_nodes()
    found = [node.op_type + "*" * (node.outputs[0].dtype == DataType.FLOAT16) for node in nodes]
    assert found == ["Cast*", "MatMul*", "Neg*", *expected.split()]
    truth = full(WEIGHT)[0]
    np.testing.assert_allclose(half(WEIGHT)[0], truth, atol=0.01 * np.abs(truth).max(), strict=True)
