from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_ir import DataType

import onnxport
from onnxport import _optimise
from onnxport._commands.stages.passes import run_passes
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._targets.choice import DEFAULT_TARGET
from onnxport._translate.building.builder import Builder
from onnxport.plugin import PassContext
from tests.core import toy
from tests.core.building import export_function
from tests.core.op_cases import model_of, run
from tests.core.random_graphs import ARITHMETIC, CONSTANTS, IMAGES, LAYOUT, MATRICES, random_model

PASSES = [each for each in _optimise.PASSES if not each.lossy]
BY_NAME = {each.name: each for each in PASSES}
PROPERTIES = [
    ("remove dead code", CONSTANTS),
    ("remove identities", ARITHMETIC),
    ("simplify layout", LAYOUT),
    ("simplify layout", MATRICES),
    ("merge common subexpressions", ARITHMETIC),
    ("fold constants", CONSTANTS),
    ("fuse padding", IMAGES),
    ("fuse channel scaling", IMAGES),
    ("fuse channel scaling", MATRICES),
    ("fuse Gemm", MATRICES),
    *(("all", steps) for steps in (CONSTANTS, IMAGES, MATRICES)),
]


def every_value(model, inputs):
    """All the main graph's values by name, as an unoptimising ONNX Runtime computes them."""
    run(model, inputs, optimise=False)
    graph, outputs = model.graph, list(model.graph.outputs)
    graph.outputs.extend(value for node in graph for value in node.outputs if value not in outputs)
    values = dict(zip([value.name for value in graph.outputs], run(model, inputs, optimise=False), strict=True))
    graph.outputs[:] = outputs
    return values


def check_pass(name, steps, random):
    model, inputs = random_model(random, steps)
    before, names = every_value(model, inputs), [value.name for value in model.graph.outputs]
    for each in PASSES if name == "all" else [BY_NAME[name]]:
        run_passes(model, [each], PassContext(DEFAULT_TARGET))
    after = every_value(model, inputs)
    assert [value.name for value in model.graph.outputs] == names
    for key in after.keys() & before.keys():
        if steps in (IMAGES, MATRICES):
            np.testing.assert_allclose(after[key], before[key], atol=1e-4 * np.abs(before[key]).max(), strict=True)
        else:
            np.testing.assert_array_equal(after[key], before[key], strict=True)
            zeros = before[key] == 0
            np.testing.assert_array_equal(np.signbit(after[key][zeros]), np.signbit(before[key][zeros]))


@pytest.mark.parametrize(("name", "steps"), PROPERTIES)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(random=st.randoms(use_true_random=True))
def test_each_name_keeps_its_value(name, steps, random):
    check_pass(name, steps, random)


KERNEL, CHANNELS = np.ones((4, 4, 1, 1), np.float32), np.full(4, 2, np.float32)
SQUARE, TABLE = np.ones((4, 4), np.float32), np.ones((4, 5000), np.float32)


def normalised(op, x, variance=CHANNELS):
    return op.BatchNormalization(x, CHANNELS, CHANNELS, CHANNELS, variance, epsilon=0.0)


def tied(op, x):
    table = op.tensor(TABLE)
    return op.MatMul(op.MatMul(x, table), op.Transpose(table))


# name: (function of x[n, 4, 2, 4], the ops that must remain)
REMAINING = {
    "convolution block": (lambda op, x: normalised(op, op.Conv(op.Pad(x, [0, 0, 1, 1] * 2), KERNEL)) * 2 + 1, "Conv"),
    "no variance": (lambda op, x: normalised(op, op.Conv(x, KERNEL), CHANNELS * 0), "Conv BatchNormalization"),
    "dense": (lambda op, x: op.MatMul(op.reshape(x, [-1, 4]), op.Transpose(SQUARE)) + CHANNELS, "Reshape Gemm"),
    "neutral numbers": (lambda op, x: op.Relu(x * 1 - 0) / 1, "Relu"),
    "nearly neutral": (lambda op, x: x + 1e-8 + 0, "Add Add"),
    "lossless casts": (lambda op, x: op.Relu(op.cast(op.cast(x, DataType.DOUBLE), x.dtype)), "Relu"),
    "rounding casts": (lambda op, x: op.cast(op.cast(x, DataType.FLOAT16), x.dtype), "Cast Cast"),
    "transposes": (lambda op, x: op.Relu(op.Transpose(op.Transpose(x))), "Relu"),
    "reshapes": (lambda op, x: op.Unsqueeze(op.Flatten(op.Unsqueeze(x, [1])), [2]), "Reshape"),
    "slices": (lambda op, x: op.slice(op.slice(x, 1, 1), 3, step=2), "Slice"),
    "expansion": (lambda op, x: x + op.full(x.dims, 3, x.dtype), "Add"),
    "fixed size": (lambda op, x: x * op.cast(op.Gather(op.Shape(x), 1), x.dtype), "Mul"),
    "repeats": (lambda op, x: op.Exp(x) + op.Exp(x), "Exp Add"),
    "random": (lambda op, x: op.Multinomial(SQUARE) - op.Multinomial(SQUARE), "Multinomial Multinomial Sub"),
    "decided branch": (lambda op, x: op.if_else(op.tensor(True), lambda: [-x], lambda: [x])[0], "Neg"),
    "unused indices": (lambda op, x: op.emit("MaxPool", x, kernel_shape=[1, 1], outputs=2)[0], "MaxPool"),
    "tied weight": (tied, "MatMul Transpose MatMul"),
    "huge constant": (lambda op, x: op.full([10**5, 10**5], 1, x.dtype), "Expand"),
    "quantised weight": (lambda op, x: op.Conv(x, op.DequantizeLinear(np.int8(KERNEL), 0.5)), "DequantizeLinear Conv"),
    "division by zero": (lambda op, x: op.Div(op.tensor([7]), [0]), "Div"),
}  # fmt: skip


@pytest.mark.parametrize("name", REMAINING)
def test_what_remains(name):
    function, remaining = REMAINING[name]
    graph = export_function(function, {"x": ("n", 4, 2, 4)}).model.graph
    assert Counter(node.op_type for node in graph) == Counter(remaining.split())
    assert all(node.metadata_props["onnxport.layer"] == "y0" for node in graph)


def test_a_fused_layer_names_what_it_took_over():
    weights = {"w": np.ones((3, 2), np.float32), "b": np.ones(2, np.float32)}
    model = toy.Model(
        ("fc", "matmul", ["x", "w"]), ("bias", "add", ["fc", "b"]), ("y", "relu", ["bias"]), weights=weights
    )
    gemm, _ = onnxport.export(model, {"x": (1, 3)}, verify=False, plugins=[toy]).model.graph
    assert (gemm.name, gemm.outputs[0].name) == ("fc", "bias")
    assert (gemm.metadata_props["onnxport.layer"], gemm.metadata_props["onnxport.merged"]) == ("fc", "bias")


def test_weights_cut_from_one_vector_are_read_only_when_written():
    flat, reads = np.random.default_rng(0).normal(size=2 * 200 * 200).astype(np.float32), []
    lazy = ir.LazyTensor(lambda: reads.append(1) or ir.Tensor(flat), DataType.FLOAT, ir.Shape(flat.shape))

    def layers(op, x):
        vector = op.tensor(lazy)
        x = x * op.cast(op.Size(vector) / 80000, x.dtype)
        for start in (0, 40000):
            x = op.Gemm(x, op.Transpose(op.reshape(op.slice(vector, 0, start, start + 40000), [200, 200]))) * 2
        return x

    op = Builder(20)
    x = op._parameter(DataType.FLOAT, [1, 200], "x")
    model = model_of(op, [x], [layers(op, x)])
    for each in PASSES:
        run_passes(model, [each], PassContext(DEFAULT_TARGET))
    assert [node.op_type for node in model.graph] == ["Gemm", "Gemm"]
    assert not reads
    first, second = flat.reshape(2, 200, 200)
    np.testing.assert_allclose(run(model, [first[:1]])[0], first[:1] @ first.T @ second.T * 4, atol=0.01)


def test_long_chains_need_no_recursion():
    op = Builder(20)
    x, weight = op._parameter(DataType.FLOAT, [1, 4], "x"), op.tensor(TABLE)
    unused = x
    for _ in range(1100):
        weight, unused = weight + 1, op.Exp(unused)
    model = model_of(op, [x], [op.MatMul(x, weight)])
    BY_NAME["fold constants"].run(model)
    remove_dead_code(model)
    assert len(model.graph) == 2
    assert (run(model, [np.ones((1, 4), np.float32)])[0] == 4404).all()
