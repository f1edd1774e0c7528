import math

import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, export, tensor, weight
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, WIDE_FLOATS, ints

TABLE = {"input_dim": 5, "output_dim": 3}

CASES = [
    Case("FullyConnected", [(2, 3), weight((4, 3)), weight((4,))], {"num_hidden": 4}),
    Case("FullyConnected", [(2, 3, 5), weight((4, 15))], {"num_hidden": 4, "no_bias": True}, dynamic=(0,)),
    Case("FullyConnected", [(2, 6, 5), (4, 5), (4,)], {"num_hidden": 4, "flatten": False}),
    Case("Embedding", [np.array([[-3, -0.5, 0.9], [1.5, 4, 70]], "float32"), weight((5, 3))], TABLE),
    Case("_contrib_SparseEmbedding", [tensor((2, 4), low=0, high=5, whole=True), weight((5, 3))], TABLE),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_fully_connected():
    def cases(draw):
        shape, dtype = ints(draw, draw(st.integers(1, 4)), 1, 5), draw(WIDE_FLOATS)
        hidden, flatten, no_bias = draw(st.integers(1, 4)), draw(st.booleans()), draw(st.booleans())
        inputs = [tensor(shape, dtype), weight((hidden, math.prod(shape[1:]) if flatten else shape[-1]), dtype)]
        inputs += [] if no_bias else [weight((hidden,), dtype)]
        attributes = {"num_hidden": hidden, "flatten": flatten, "no_bias": no_bias}
        return Case("FullyConnected", inputs, attributes, version=draw(VERSIONS), dynamic=(0,))

    check_draws(cases, 10)


def test_drawn_embedding():
    def cases(draw):
        index_dtype = draw(st.sampled_from(["float32", "float16", "float64", "int32", "int64", "int8", "uint8"]))
        dtype = draw(FLOATS | st.sampled_from(["int8", "int32"]))
        inputs = [tensor(ints(draw, draw(st.integers(1, 3)), 1, 4), index_dtype, high=9), weight((5, 3), dtype)]
        return Case("Embedding", inputs, TABLE | {"dtype": dtype}, version=draw(VERSIONS))

    check_draws(cases, 10)


def test_a_dense_layer_is_one_node():
    assert [layer.op_type for layer in export(CASES[0], dynamic=True).model.graph] == ["Gemm"]
