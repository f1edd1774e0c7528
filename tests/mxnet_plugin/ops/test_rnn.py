from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.comparison import assert_same_values
from tests.mxnet_plugin.harness import Case, check, check_draws, each, export, node, run_mxnet, run_onnx, tensor, weight
from tests.mxnet_plugin.ops.layers import VERSIONS, WIDE_FLOATS, check_against, ints, tolerance_of_sums

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def rnn(mode, layers=1, directions=1, projection=None, shape=(5, 3, 7), hidden=6, dtype="float32", **options):
    width, rows = projection or hidden, GATES[mode] * hidden
    inputs = [shape[2], *[directions * width] * (layers - 1)]
    count = sum(directions * (rows * (size + width + 2) + (projection or 0) * hidden) for size in inputs)
    states = [tensor((layers * directions, shape[1], size), dtype) for size in (width, hidden)[: 1 + (mode == "lstm")]]
    attributes = {"mode": mode, "state_size": hidden, "num_layers": layers, "bidirectional": directions == 2}
    attributes |= {"projection_size": projection, "state_outputs": True, "p": 0.5}
    arrays = [tensor(shape, dtype), weight((count,), dtype, low=-0.5, high=0.5), *states]
    dynamic = [(0, 1), (), (1,), (1,)]
    return Case("RNN", arrays, attributes, outputs=1 + len(states), dynamic=dynamic, **options)


CASES = [
    *(rnn(mode, layers=2, directions=2) for mode in GATES),
    rnn("lstm"),
    rnn("lstm", layers=2, directions=2, projection=2),
    # Old checkpoints start from zeros whose batch size MXNet infers from the layer.
    Case(
        node("RNN", "x", "w", node("_zeros", shape=(1, 0, 2)), mode="gru", state_size=2, num_layers=1),
        {"x": (5, 3, 4), "w": weight((48,))},
        dynamic=(0, 1),
    ),
    Case("_rnn_param_concat", [(6,), weight((4,))], {"num_args": 2, "dim": 0}),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_cases():
    def cases(draw):
        mode, dtype = draw(st.sampled_from(list(GATES))), draw(WIDE_FLOATS)
        layers, directions, hidden = draw(st.integers(1, 3)), draw(st.integers(1, 2)), draw(st.integers(3, 5))
        projection = draw(st.sampled_from([None, 2])) if mode == "lstm" else None
        options = {"version": draw(VERSIONS), "tolerance": tolerance_of_sums(dtype)}
        return rnn(mode, layers, directions, projection, ints(draw, 3, 1, 6), hidden, dtype, **options)

    check_draws(cases, 10)


@pytest.mark.parametrize(("mode", "projection"), [("lstm", None), ("lstm", 2), ("gru", None), ("rnn_relu", None)])
def test_lengths_give_what_each_sequence_gives_alone(mode, projection):
    """MXNet takes lengths only on a GPU."""
    whole, lengths = rnn(mode, layers=2, directions=2, projection=projection), np.array([5, 1, 3], "int32")
    x, parameters, *states = whole.arrays().values()
    attributes = whole.attributes | {"use_sequence_length": True}
    output, *last = run_onnx(replace(whole, inputs=[*whole.inputs, lengths], attributes=attributes))
    for row, length in enumerate(lengths):
        alone = replace(whole, inputs=[x[:length, [row]], parameters, *(state[:, [row]] for state in states)])
        ours = [output[:length, [row]], *(state[:, [row]] for state in last)]
        for actual, expected in zip(ours, run_mxnet(alone), strict=True):
            assert_same_values(actual, expected, f"sequence {row}")
        assert not output[length:, row].any()


def test_a_clipped_cell_equals_the_unrolled_steps():
    """MXNet clips only on a GPU, where the output is computed from the clipped cell."""
    whole = rnn("lstm", shape=(3, 2, 7))
    x, parameters, state, cell = whole.tensors
    steps = []
    for index in range(3):
        step = node("slice_axis", x, axis=0, begin=index, end=index + 1)
        free = node("RNN", step, parameters, state, cell, **whole.attributes)
        cell = node("clip", free[2], a_min=-0.2, a_max=0.3)
        state = node("elemwise_mul", node("elemwise_div", free[1], node("tanh", free[2])), node("tanh", cell))
        steps.append(state)
    clipped = whole.attributes | {"lstm_state_clip_min": -0.2, "lstm_state_clip_max": 0.3, "lstm_state_clip_nan": True}
    unrolled = Case([node("Concat", *steps, dim=0, num_args=3), state, cell], whole.tensors)
    check_against(replace(whole, attributes=clipped), unrolled)


def test_the_weights_are_unpacked_at_export():
    assert [layer.op_type for layer in export(rnn("lstm"), dynamic=True).model.graph] == ["LSTM", "Squeeze"]
