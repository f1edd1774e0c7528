"""Single ops, fitted to a target and run there. ONNX Runtime gives the truth for the op as it was written."""

import dataclasses
import functools

import numpy as np
import onnx_ir as ir

from onnxport._commands.stages.building import _stamp
from onnxport._commands.stages.passes import all_passes, exact_passes, run_passes
from onnxport._plugins.manager import Plugins
from onnxport._targets.choice import chosen_target
from onnxport._verify.sides.surgery import load
from onnxport.plugin import PassContext, Step
from tests.core.op_cases import CASES, Data, case
from tests.core.test_legalise import expected

IMAGE, VOLUME, ROWS = Data((2, 16, 8, 8)), Data((2, 3, 2, 4, 3)), Data((4, 6))
INDICES = np.array([[2, -1, 0, 3, 1, 0], [0, 0, -4, 1, 2, 3]])
# Forms that some release of some runtime gets wrong.
POOLS = [
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=pads, count_include_pad=1)
    for pads in ([1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 2, 2])
]
TRAPS = [
    *POOLS,
    case("MaxPool", Data((2, 2, 7, 1)), kernel_shape=[3, 1], strides=[3, 1], pads=[0, 0, 2, 0]),
    case("ReduceSum", VOLUME, [2, 3, 4]),
    case("ReduceSum", VOLUME, [0, 2, 3], keepdims=0),
    case("ReduceMin", VOLUME, [2]),
    case("Slice", ROWS, [-1, 1], [-100, 2**62], [0, 1], [-2, 2]),
    case("Gather", Data((4,)), INDICES),
    case("GatherElements", ROWS, INDICES),
    case("ScatterElements", ROWS, INDICES[:1], Data((1, 6)), axis=-2),
    case("TopK", Data((4, 6), 0, 0.4), [6], outputs=2),
    case("Cast", ROWS, to=ir.DataType.INT32),
    case("Cast", ROWS, to=ir.DataType.BOOL),
    case("Add", Data((6, 6)), Data((6,))),
    case("ConvTranspose", IMAGE, np.ones((16, 2, 3, 3), "f"), dilations=[2, 1], strides=[1, 2], output_padding=[0, 1]),
]


def fixed(each):
    def fix(x):
        return dataclasses.replace(x, shape=tuple(map(abs, x.shape))) if isinstance(x, Data) else x

    return dataclasses.replace(each, inputs=tuple(map(fix, each.inputs)))


FIXED = [
    fixed(each)
    for each in (*CASES, *TRAPS)
    if ir.DataType.FLOAT in each.dtypes() and "uantizeLinear" not in each.op_type
]


plugins = functools.cache(Plugins)


def target_named(name):
    return chosen_target(plugins(), name)


def fitted(model, target):
    run_passes(model, exact_passes(all_passes(plugins(), target), optimize=True), PassContext(target))
    _stamp(model, "test", target)
    return model


def check(each, target, runtime, dtype=ir.DataType.FLOAT):
    model, shortfalls = each.build(dtype, min(target.opset or 20, 20))
    if shortfalls:
        return
    arrays = each.draw(dtype)
    feeds = {value.name: array for value, array in zip(model.graph.inputs, arrays, strict=True)}
    for result, truth in zip(load(fitted(model, target), runtime)(feeds), expected(each, arrays), strict=True):
        assert result.shape == truth.shape, each
        np.testing.assert_allclose(result, truth.astype(result.dtype), rtol=1e-4, atol=1e-4, err_msg=str(each))


def branches(op, x):
    return op.if_else(op.ReduceSum(x, keepdims=0) > 0, lambda: [x * 2], lambda: [op.Tanh(x)])[0]


def running_sums(op, x):
    def step(state, items):
        return Step([state[0] + items[0]], [state[0] * items[0]])

    return op.scan(step, [op.Gather(x, 0)], [x])[1]


def until_large(op, x):
    def step(_, state):
        return Step([state[0] * 2], keep_going=op.ReduceMax(op.Abs(state[0]), keepdims=0) < 9)

    return op.loop(step, [x], count=7, condition=op.tensor(True))[0]


def constant_and_unread(op, x):
    return op.tensor(np.arange(6.0, dtype="f").reshape(2, 3))


FLOWS = [branches, running_sums, until_large, constant_and_unread]
