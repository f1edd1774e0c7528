"""Cases where agreement, or a difference, does not mean what it seems to."""

import itertools

import numpy as np
import onnx
import pytest

import onnxport
from onnxport import translates
from onnxport._io.onnx_file import load_model, with_shapes
from onnxport._targets.portability import portability_of
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.tolerance import Standard
from tests.core import toy
from tests.core.test_verification import BATCHED, NETWORK, WEIGHTS, export, mismatch, planted

FP16 = Standard(precision="float16")


@pytest.mark.parametrize(
    ("expected", "standard"),
    [
        ([700], FP16),
        ([[900, 300, 5001]], FP16),
        ([[600, 0.731, 17.25], [800, 0.612, 3.3]], FP16),
        ([300_001, 250_007, 410_003], Standard()),
    ],
)
def test_indices_held_as_floats_may_not_be_off_by_one(expected, standard):
    expected = np.float32(expected)
    actual = expected.copy()
    actual.flat[0] += 1
    assert compare("y", actual, expected, standard).problem
    assert not compare("y", expected * np.float32(1 + 1e-7), expected, standard).problem


@pytest.mark.parametrize(("dtype", "size", "error"), [("f2", 2000, 2e-3), ("f4", 1e7, 1e-6), ("f4", 3e5, 5e-6)])
def test_large_values_that_are_whole_by_chance_are_no_indices(dtype, size, error):
    for shape in ((1,), (2,), (1, 5000), (40, 50)):
        expected = (np.random.default_rng(0).uniform(1, 2, shape) * size).astype(dtype)
        assert not compare("y", (expected * (1 + error)).astype(dtype), expected, Standard()).problem


def test_fp16_does_not_hide_an_index_that_is_off_by_one():
    model = toy.Model(("y", "best", ["x"]), functions={"best": lambda x: (x.argmax(1) + 1000).astype("f")})

    def best(offset):
        return [translates("best")(lambda op, x: op.cast(op.ArgMax(x, axis=1, keepdims=0) + offset, x.dtype))]

    assert export(model, extra=best(1000), fp16=True).report.verified
    mismatch(model, extra=best(1001), fp16=True)


def test_an_original_that_differs_from_itself_is_blamed_at_that_layer():
    calls = itertools.count()
    model = toy.Model(*NETWORK.layers, weights=WEIGHTS, functions={"tanh": lambda x: np.tanh(x) + next(calls) / 10})
    report = mismatch(model)
    assert (report.diagnosis.stage, report.diagnosis.layer) == ("original", "act")
    assert "differs from itself" in str(report)


def with_two_kernels(usual, other):
    class Reference(toy.Reference):
        def second_opinion(self, inputs):
            second = toy.Reference(toy.Model(*NETWORK.layers, weights=WEIGHTS, functions={"tanh": other}))
            second.description = "plain kernels"
            return second

    class Plugin:
        @onnxport.hookimpl(tryfirst=True)
        def onnxport_reference(self):
            return Reference(toy.Model(*NETWORK.layers, weights=WEIGHTS, functions={"tanh": usual}))

    return [Plugin()]


def test_a_second_opinion_clears_a_right_file_and_still_fails_a_wrong_one():
    kernels = with_two_kernels(np.sin, np.tanh)
    (note,) = export(extra=kernels).report.notes
    assert "first at layer 'act' (tanh); the file was compared with plain kernels" in note
    assert mismatch(extra=kernels + planted("exp", lambda op, x: op.Exp(x) * 1.01)).diagnosis.layer == "out"


def test_a_second_opinion_that_agrees_with_the_first_is_not_mentioned():
    assert not mismatch(extra=with_two_kernels(np.tanh, np.tanh) + planted("tanh", lambda op, x: x)).notes


def dead_network(threshold):
    layers = [("low", "add", ["x", "shift"]), ("act", "relu", ["low"]), ("y", "add", ["act", "bias"])]
    return toy.Model(*layers, weights={"shift": np.float32([-threshold]), "bias": np.arange(8, dtype="f") / 7 + 2})


def test_an_output_that_ignores_the_inputs_is_weak_and_tried_again():
    assert export(dead_network(1e9)).report.weak_outputs == {"y": "hardly changes with the inputs"}
    assert not export(dead_network(100)).report.weak_outputs
    mismatch(dead_network(100), extra=planted("relu", lambda op, x: op.Relu(x) * 2))


def test_an_output_that_follows_only_the_shape_is_not_weak():
    model = toy.Model(("y", "shape", ["x"]), functions={"shape": lambda x: np.array(x.shape)})
    assert not export(model, {"x": (3, 4)}, extra=[translates("shape")(lambda op, x: op.Shape(x))]).report.weak_outputs


def test_labels_that_agree_do_not_vouch_for_wrong_scores():
    model = toy.Model(*NETWORK.layers, ("label", "argmax", ["out"], {"axis": 1}), weights=WEIGHTS)
    assert not export(model).report.weak_outputs
    slightly_off = planted("tanh", lambda op, x: op.Tanh(x) * 1.01)
    report = mismatch(model, extra=slightly_off)
    assert "the scores of layer 'out' differ" in report.reason and report.diagnosis.layer == "act"


def test_a_mismatch_on_data_with_nan_says_so():
    data = {"x": np.float32([[np.nan, *range(7)]])}
    dropping = planted("tanh", lambda op, x: op.Where(op.IsNaN(x), 0, op.Tanh(x)))
    assert "the input 'x' holds NaN" in mismatch(NETWORK, BATCHED, extra=dropping, data=data).notes[0]


@pytest.mark.parametrize(
    ("opset", "size", "pool", "doubt"),
    [
        (17, 6, "AveragePool<kernel_shape=[3], pads=[1, 1], count_include_pad=1,", "divided by"),
        (17, "n", "AveragePool<kernel_shape=[3], pads=[1, 1], count_include_pad=1,", "divided by"),
        (17, 7, "AveragePool<kernel_shape=[3], pads=[1, 1], count_include_pad=1,", None),
        (17, 6, "AveragePool<kernel_shape=[3], pads=[1, 1],", None),
        (17, "n", "MaxPool<kernel_shape=[3],", None),
        (17, 5, "MaxPool<kernel_shape=[2], pads=[1, 1],", "start in the padding"),
        (22, 5, "MaxPool<kernel_shape=[2], pads=[1, 1],", None),
    ],
)
def test_a_pooling_that_runtimes_read_differently_is_noted(opset, size, pool, doubt, tmp_path):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> main (float[1, 1, {size}] x) => (float[1, 1, ?] y)'
    text += f"{{ r = Relu(x) y = {pool} strides=[2], ceil_mode=1>(r) }}"
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "pool.onnx")
    assert [doubt in note for note in portability_of(with_shapes(load_model(path))).notes] == [True] * bool(doubt)


def test_an_average_that_only_onnx_runtime_reads_as_meant_fails_unless_that_runtime_is_named(tmp_path):
    def pool(x):
        return np.stack([x[..., :2].mean(-1), x[..., 2]], -1)

    model = toy.Model(("y", "pool", ["x"]), functions={"pool": pool})
    text = '<ir_version: 10, opset_import: ["": 20]> main (float[2, 3, 3] x) => (float[2, 3, 2] y)'
    text += "{ y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x) }"
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "pool.onnx")
    with pytest.raises(onnxport.MismatchError, match=r"(?s)reference evaluator.*depends on the runtime"):
        onnxport.verify(model, path, plugins=[toy])
    assert onnxport.verify(model, path, plugins=[toy], runtimes=["onnxruntime"]).verified
