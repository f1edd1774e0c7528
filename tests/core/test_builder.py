import numpy as np
import onnx_ir as ir
import pytest
from onnx_ir import DataType

import onnxport
from onnxport._translate.replace import replace_node
from onnxport.plugin import Step, maximum
from tests.core.building import export_function

WEIGHT = np.ones((4, 3, 3, 3), np.float32)


def count_up(op, x):
    def body(index, state):
        return Step([state[0] + x], [state[0] * op.cast(index, DataType.FLOAT)])

    return op.loop(body, [x], count=x.dims[0])[1]


def running_sum(op, x):
    def body(state, items):
        total = state[0] + items[0]
        return Step([total], [total])

    return op.scan(body, [op.full(x.dims[1:], 0, x.dtype)], [x])[1]


def flip_if_tall(op, x):
    return op.if_else(op.tensor(x.dims[0]) > x.dims[1], lambda: [-x], lambda: [x])[0]


def doubled(op, x):
    graph = ir.from_onnx_text(
        '<ir_version: 9, opset_import: ["": 20]>'
        "g (float[a, b] x) => (float[a, b] y) <float two = {2}> {y = Mul(x, two)}"
    ).graph
    return op.embed(graph, op.embed(graph, [x]))[0]


# name: (translation, numpy, the shape that the output must declare)
CASES = {
    "literals": (lambda op, x: 1 - x * 2 / np.float64(4), lambda x: 1 - x / 2, "[n,m]"),
    "size as a number": (lambda op, x: x / (x.dims[1] + 1), lambda x: x / (x.shape[1] + 1), "[n,m]"),
    "flatten": (lambda op, x: op.reshape(x, [-1]), np.ravel, "[m*n]"),
    "swap sizes": (lambda op, x: op.reshape(x, x.dims[::-1]), lambda x: x.reshape(x.shape[::-1]), "[m,n]"),
    "strided slice": (lambda op, x: op.slice(x, 1, None, None, 2), lambda x: x[:, ::2], "[n,(m + 1)//2]"),
    "reverse": (lambda op, x: op.slice(x, 0, step=-1), lambda x: x[::-1], "[n,m]"),
    "slice by size": (lambda op, x: op.slice(x, 1, 0, x.dims[0]), lambda x: x[:, : len(x)], "[n,min(m, n)]"),
    "pad": (
        lambda op, x: op.Pad(x, [0, 1, x.dims[1], 2]),
        lambda x: np.pad(x, [(0, x.shape[1]), (1, 2)]),
        "[m + n,m + 3]",
    ),
    "floor of a negative": (
        lambda op, x: x + (x.dims[0] - x.dims[1]) // 2 + maximum(x.dims[0], 2),
        lambda x: x + (x.shape[0] - x.shape[1]) // 2 + max(x.shape[0], 2),
        "[n,m]",
    ),
    "range": (lambda op, x: op.arange(x.dims[0] * 2, x.dtype), lambda x: np.arange(len(x) * 2, dtype="f"), "[2*n]"),
    "dtype that ONNX lacks": (lambda op, x: (x > 0) + (x > 1), lambda x: x > 0, "[n,m]"),
    "loop": (count_up, lambda x: np.stack([x * (step + 1) * step for step in range(len(x))]), "[n,n,m]"),
    "scan": (running_sum, lambda x: x.cumsum(0), "[n,m]"),
    "branch": (flip_if_tall, lambda x: -x if x.shape[0] > x.shape[1] else x, "[n,m]"),
    "embedded graph": (doubled, lambda x: x * 4, "[unknown_0,unknown_1]"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_dynamic_sizes_hold(name):
    translation, expected, shape = CASES[name]
    program = export_function(translation, {"x": ("n", "m")})
    assert str(program.model.graph.outputs[0].shape) == shape
    for size in [(1, 1), (2, 5), (7, 4)]:
        x = np.random.default_rng(0).normal(size=size).astype(np.float32)
        np.testing.assert_allclose(program(x)[0], expected(x), rtol=1e-5, atol=1e-6, strict=True)


def test_strided_layers_give_one_formula():
    def two_convolutions(op, x):
        x = op.Conv(x, WEIGHT, strides=[2, 2], pads=[1] * 4)
        return op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])

    program = export_function(two_convolutions, {"x": (1, 3, "h", 9)})
    assert str(program.model.graph.outputs[0].shape) == "[1,4,(h + 1)//4,2]"
    assert program(np.zeros((1, 3, 11, 9), np.float32))[0].shape == (1, 4, 3, 2)


def test_a_dynamic_batch_needs_no_shape_arithmetic():
    program = export_function(lambda op, x: op.reshape(x, [x.dims[0], -1, 2]), {"x": ("n", "m", 4)})
    assert [node.op_type for node in program.model.graph] == ["Reshape"]


@pytest.mark.parametrize(
    "translation", [lambda op, x: x if x.dims[0] > 1 else -x, lambda op, x: op.MaxPool(x, kernel_shape=x.dims[:1])]
)
def test_a_translator_cannot_bake_in_a_dynamic_size(translation):
    with pytest.raises(onnxport.UnsupportedError, match=r"fixed size where the size is dynamic \(n\)"):
        export_function(translation, {"x": ("n", 1, 4)})


def test_a_literal_is_never_rounded():
    with pytest.raises(onnxport.PluginError, match=r"would round the literal 0\.5"):
        export_function(lambda op, x: x * 0.5, {"x": ((2,), "int32")})


def test_shapes_that_do_not_fit_name_the_layer():
    with pytest.raises(onnxport.InputError, match=r"layer 'y0' \(function\): the channels .* are 1 and 3"):
        export_function(lambda op, x: op.Conv(x, WEIGHT), {"x": (1, 1, 8, 8)})


def test_a_replaced_node_keeps_its_names_and_provenance():
    program = export_function(lambda op, x: op.Exp(op.Neg(x)), {"x": ("n",)})
    node = program.model.graph[-1]
    metadata = dict(node.metadata_props)
    replace_node(program.model, node, lambda op, x: x * 2 + x.dims[0])
    assert (program.model.graph[-1].name, program.model.graph.outputs[0].name) == ("y0", "y0")
    assert all(node.metadata_props == metadata for node in program.model.graph)
    assert program(np.float32([1, 2, 3]))[0].tolist() == [1, -1, -3]
