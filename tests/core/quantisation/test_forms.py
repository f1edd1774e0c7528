"""What a quantised file holds, what ONNX Runtime makes of it, and how close it stays."""

import numpy as np
import pytest
from onnx_ir import DataType

import onnxport
from onnxport._optimise.quantisation.rounding import Grid, round_matrix
from onnxport._optimise.quantisation.statistics import Histogram, Moments
from tests.core import toy
from tests.core.quantisation.models import (
    FUNCTIONS,
    PLUGINS,
    error,
    export,
    language_model,
    loaded,
    normal,
    ops,
    perceptron,
    residual_network,
)

IDS, IMAGES = {"ids": (("batch", "length"), "int64")}, {"x": ("batch", 3, 8, 8)}


@pytest.mark.parametrize(
    ("options", "kernel", "size", "bound"),
    [
        ({"quantize": "int8"}, "DynamicQuantizeMatMul", 0.28, 0.03),
        ({"quantize": "int8", "opset": 11}, "DynamicQuantizeMatMul", 0.28, 0.03),
        ({"quantize": "int4"}, "MatMulNBits", 0.17, 0.2),
        ({"quantize": "int4", "target": "onnxruntime"}, "MatMulNBits", 0.2, 0.2),
        ({"quantize": "int4", "opset": 20}, "MatMul", 0.24, 0.2),
    ],
)
@pytest.mark.parametrize("width", [64, 83], ids=["whole blocks", "a ragged block"])
def test_a_tied_model_is_small_and_runs_on_the_fast_kernels(options, kernel, size, bound, width, tmp_path):
    model, path = language_model(words=301, width=width), tmp_path / "model.onnx"
    program = export(model, IDS, path, **options)
    session, run = loaded(path)
    assert run[kernel] + run["FusedMatMul"] == 2 and not run["DequantizeLinear"]
    assert error(session, model, {"ids": np.arange(-100, 300).reshape(4, 100)}) < bound
    assert session.run(None, {"ids": np.zeros((2, 0), np.int64)})[0].shape == (2, 0, 301)
    assert program.report.opset == options.get("opset", 21)
    assert {node.domain for node in program.model.graph} == ({"", "com.microsoft"} if "target" in options else {""})
    narrowing = program.report.narrowing
    assert width != 64 or narrowing.bytes_after < size * narrowing.bytes_before


def test_convolutions_stay_in_integers_and_cannot_saturate(tmp_path):
    model, path = residual_network(), tmp_path / "model.onnx"
    program = export(model, IMAGES, path, quantize="int8", data=normal(32, 3, 8, 8))
    session, run = loaded(path)
    assert (run["QLinearConv"], run["QLinearAdd"], run["QuantizeLinear"], run["Relu"]) == (3, 1, 1, 0)
    assert error(session, model, {"x": normal(8, 3, 8, 8, seed=1)}) < 0.02
    stored = [
        each.const_value.numpy() for each in program.model.graph.initializers.values() if each.dtype == DataType.INT8
    ]
    assert "in a single value; the budget limits the cost" in str(program.report)
    assert max(np.abs(each).max() for each in stored) == 64  # Two products with 255 then fit in 16 bits.


def test_ranges_are_never_taken_from_drawn_inputs(tmp_path):
    model, path = residual_network(), tmp_path / "model.onnx"
    program = export(model, IMAGES, path, quantize="int8")
    assert not ops(program.model)["QuantizeLinear"] and "give a few dozen with --data" in str(program.report)
    assert error(loaded(path)[0], model, {"x": normal(8, 3, 8, 8, scale=100)}) < 0.02


def test_a_channel_whose_weights_vanished_keeps_its_bias(tmp_path):
    model, path = residual_network(), tmp_path / "model.onnx"
    model.weights["w2"][:4] *= 1e-12
    model.weights["w2"][4] = 0
    model.weights["b2"][:5] = 3
    report = export(model, IMAGES, path, quantize="int8", data=normal(32, 3, 8, 8)).report
    assert not any(each.kept for each in report.narrowing.layers)
    assert error(loaded(path)[0], model, {"x": normal(8, 3, 8, 8, seed=1)}) < 0.02


@pytest.mark.parametrize("rows", [2, 7])
def test_data_is_cut_to_a_fixed_batch(rows):
    report = export(residual_network(), {"x": (2, 3, 8, 8)}, quantize="int8", data=normal(rows, 3, 8, 8)).report
    assert report.measures[0].rows == {2: 1, 7: 3}[rows]
    assert [each.precision for each in report.narrowing.layers].count("int8, static range") == 3


def test_outlying_input_channels_do_not_take_the_range_from_the_others(tmp_path):
    sizes = np.where(np.arange(64) < 2, 300, 1).astype(np.float32)
    model = toy.Model(("y", "matmul", ["x", "w"]), weights={"w": normal(64, 64) / sizes[:, None]})
    export(model, {"x": ("batch", 64)}, path := tmp_path / "model.onnx", quantize="int8", data=normal(400, 64) * sizes)
    session, run = loaded(path)
    assert run["DynamicQuantizeMatMul"] and error(session, model, {"x": normal(50, 64, seed=1) * sizes}) < 0.03


@pytest.mark.parametrize("way", ["int8", "int4"])
def test_a_float16_model_keeps_its_dtype(way):
    program = export(perceptron(depth=2, dtype=np.float16), {"x": (("batch", 64), "float16")}, quantize=way)
    assert program.report.outputs[0].dtype == "float16" and len(program.report.narrowing.layers) == 2


@pytest.mark.parametrize("way", ["int8", "int4"])
def test_other_weights_are_stored_narrow(way):
    weights = {"left": normal(40, 32), "stack": normal(2, 32, 48), "table": normal(500, 32), "rows": normal(8, 48)}
    layers = [("found", "take", ["table", "ids"]), ("a", "matmul", ["left", "found"]), ("b", "matmul", ["a", "stack"])]
    model = toy.Model(*layers, weights=weights, functions=FUNCTIONS)
    narrowing = export(model, {"ids": ((32,), "int64")}, quantize=way).report.narrowing
    assert len(narrowing.layers) == 3 and narrowing.bytes_after < 0.3 * narrowing.bytes_before


def test_a_table_that_holds_infinities_stays_as_it_is(tmp_path):
    table = np.where(np.eye(64), -np.inf, normal(64, 64)).astype(np.float32)
    layers = [("found", "take", ["table", "ids"]), ("odds", "exp", ["found"]), ("y", "matmul", ["odds", "w"])]
    model = toy.Model(*layers, weights={"table": table, "w": normal(64, 64)})
    report = export(model, IDS, tmp_path / "model.onnx", quantize="int4", external_data=True).report
    assert [each.layer for each in report.narrowing.layers] == ["y"]


def test_rounding_with_the_inputs_moments_beats_rounding_to_the_nearest():
    mixing, matrix, grid = normal(8, 96), normal(40, 96), Grid(-8, 7, 32)
    seen, unseen = (normal(2000, 8, seed=seed) @ mixing + normal(2000, 96, seed=seed, scale=0.3) for seed in (1, 2))
    errors = []
    for side in (None, 48, 96):
        moments = Moments(96, side or 96)
        moments.add(seen)
        rounded = round_matrix(matrix, grid, moments.damped(None, are_real=True) if side else ())
        assert rounded.codes.min() == -8 and rounded.codes.max() == 7
        errors.append(np.linalg.norm(unseen @ (rounded.restored() - matrix).T))
    assert errors[2] < errors[1] < 0.5 * errors[0]


def test_a_range_leaves_out_a_lone_outlier_but_not_a_tail():
    (histogram := Histogram()).add(np.append(np.abs(normal(2_000_000)), np.float32([12, np.inf, np.nan])))
    low, high = histogram.best_range(symmetric=False)
    assert low == 0 and 4 < high < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int2"}, "'int2' is not a way to quantise; choose int8 or int4"),
        ({"quantize": True}, "the option 'quantize' is True; give text"),
        ({"quantize": "int8", "fp16": True}, "give --quantize or --fp16, not both"),
        ({"quantize": "int8", "gradient": True}, "rounding has no gradient"),
        ({"quantize": "int8", "data": normal(8, 63)}, "has the shape"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(perceptron(depth=1), {"x": ("batch", 64)}, **options)


def test_a_mismatch_on_drawn_inputs_is_put_down_to_clipping(tmp_path):
    def mismatch(**options):
        with pytest.raises(onnxport.MismatchError) as raised:
            onnxport.verify(model, path, IMAGES, plugins=PLUGINS, **options)
        return raised.value.report

    model, path = residual_network(), tmp_path / "model.onnx"
    data = np.random.default_rng(0).random((32, 3, 8, 8), np.float32)
    export(model, IMAGES, path, quantize="int8", data=data)
    drawn, real = mismatch(), mismatch(data=data)
    assert "clips" in str(drawn) and "clips" in str(mismatch(budget="error=0.05")) and "clips" not in str(real)
    # Within the ranges, each name still holds its layer's value.
    assert max(each.own for each in real.layers) < 0.1 < drawn.layers[0].own
    export(model, IMAGES, path, quantize="int8")
    assert "clips" not in str(mismatch())
