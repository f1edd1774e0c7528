"""Small models in the toy framework, whose reference is numpy."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime

import onnxport
from onnxport import translates
from tests.core import toy


def convolve(x, weight, bias):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True) + bias[:, None, None]


FUNCTIONS = {
    "conv": convolve,
    "pool": lambda x: x.mean((2, 3)),
    "dense": lambda x, weight, bias: 0.5 * x @ weight.T + 2 * bias,
    "head": lambda x, table: x @ table.T,
}
TRANSLATORS = [
    translates("conv")(lambda op, x, weight, bias: op.Conv(x, weight, bias, pads=[1] * 4)),
    translates("pool")(lambda op, x: op.Flatten(op.GlobalAveragePool(x))),
    translates("dense")(lambda op, x, weight, bias: op.Gemm(x, weight, bias, transB=1, alpha=0.5, beta=2.0)),
    translates("head")(lambda op, x, table: op.MatMul(x, op.Transpose(table))),
]
PLUGINS = [toy, *TRANSLATORS]


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def perceptron(width=64, depth=4, dtype=np.float32):
    weights = {f"w{at}": normal(width, width, seed=at, scale=1.3 / width**0.5).astype(dtype) for at in range(depth)}
    layers, last = [], "x"
    for at in range(depth):
        layers += [(f"layer{at}", "matmul", [last, f"w{at}"]), (last := f"act{at}", "tanh", [f"layer{at}"])]
    return toy.Model(*layers[:-1], weights=weights)


def language_model(words=96, width=64):
    """Its head is tied to its embedding."""
    weights = {"table": normal(words, width), "mix": normal(width, width, scale=width**-0.5)}
    layers = [("embedded", "take", ["table", "ids"]), ("mixed", "matmul", ["embedded", "mix"])]
    layers += [("state", "tanh", ["mixed"]), ("logits", "head", ["state", "table"])]
    return toy.Model(*layers, weights=weights, functions=FUNCTIONS)


def residual_network():
    weights = {"w0": normal(16, 3, 3, 3, scale=0.3), "dense": normal(10, 16), "offset": normal(10)}
    weights |= {f"w{at}": normal(16, 16, 3, 3, seed=at, scale=0.12) for at in (1, 2)}
    weights |= {f"b{at}": normal(16, seed=at, scale=0.1) for at in range(3)}
    layers = [("stem", "conv", ["x", "w0", "b0"]), ("a", "relu", ["stem"]), ("first", "conv", ["a", "w1", "b1"])]
    layers += [("b", "relu", ["first"]), ("second", "conv", ["b", "w2", "b2"]), ("sum", "add", ["a", "second"])]
    layers += [("c", "relu", ["sum"]), ("pooled", "pool", ["c"]), ("y", "dense", ["pooled", "dense", "offset"])]
    return toy.Model(*layers, weights=weights, functions=FUNCTIONS)


def export(model, inputs, path=None, **options):
    return onnxport.export(model, inputs, path, plugins=PLUGINS, **options)


def ops(model):
    return Counter(node.op_type for node in model.graph.all_nodes())


def loaded(path):
    """A session, and the ops that ONNX Runtime really runs."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path.with_suffix(".run.onnx")), 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = onnxruntime.InferenceSession(path, options)
    return session, ops(ir.load(options.optimized_model_filepath))


def error(session, model, inputs):
    """Relative to the output, on inputs that the export never saw."""
    expected = toy.Reference(model).run(inputs)[0].astype(np.float64)
    return np.linalg.norm(session.run(None, inputs)[0] - expected) / np.linalg.norm(expected)
