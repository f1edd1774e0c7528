"""Verification where MXNet's usual kernels, or onnxport's reading of the weights, cannot be trusted."""

import contextlib
import platform

import numpy as np
import onnx_ir as ir
import pytest

import onnxport
from onnxport.plugin import Pass
from onnxport_mxnet._reference._model import ParamsFile, open_reference
from tests.mxnet_plugin.checkpoints import old_params
from tests.mxnet_plugin.symbols import node, symbol_json

rng = np.random.default_rng(0)


def export(folder, outputs, shape, weights=None, **options):
    (path := folder / "model-symbol.json").write_text(symbol_json(outputs))
    return onnxport.export(path, {"x": shape}, params=weights or {}, **options).report


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other builds have no oneDNN")
def test_a_layer_that_onednn_gets_wrong_is_compared_with_the_native_kernel(tmp_path):
    head = node("SoftmaxOutput", node("relu", "x"), "label", name="head")
    report = export(tmp_path, head, ("batch", 3, 4, 5))
    assert report.verified and any(
        "first at layer 'head'" in note and "without oneDNN" in note for note in report.notes
    )


def quantized_network(signed, calibrated, groups=1):
    def parts(layer):
        return [layer[index] for index in range(3)]

    ranges = {"min_calib_range": -1.3 * signed, "max_calib_range": 1.3}
    x, *ends = parts(node("_contrib_quantize_v2", "x", out_type="auto", **ranges))
    statistics = {name: rng.uniform(0.5, 1.5, 8) for name in ("gamma", "beta", "mean", "var")}
    body = node("Convolution", "x", "w", kernel=(3, 3), pad=(1, 1), num_filter=8, no_bias=True, num_group=groups)
    body = node("BatchNorm", body, *statistics, fix_gamma=False)
    flags = {"quantized": True, "with_bn": True} | (
        {"min_calib_range": -7.1, "max_calib_range": 7.1} if calibrated else {}
    )
    x = parts(node("_sg_mkldnn_conv", x, "w", *statistics, *ends, subgraphs=[[body]], name="conv", **flags))
    x, *ends = x if calibrated else parts(node("_contrib_requantize", *x))
    body = node("FullyConnected", "x", "classes", num_hidden=5, no_bias=True)
    flags = {"quantized": True, "channel_wise_quantize": True, "enable_float_output": True}
    scores = node("_sg_mkldnn_fully_connected", x, "classes", *ends, subgraphs=[[body]], **flags)
    weights = statistics | {
        "w": rng.uniform(-0.5, 0.5, (8, 4 // groups, 3, 3)),
        "classes": rng.uniform(-1, 1, (5, 288)),
    }
    return scores, ("batch", 4, 6, 6), {name: array.astype("f") for name, array in weights.items()}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other builds have no int8 layers")
@pytest.mark.parametrize("kind", [(True, True), (True, False), (False, True), (False, True, 2)])
def test_quantized_networks_verify_on_any_processor(kind, tmp_path):
    def shift_padding(model):
        layer = next(each for each in model.graph if each.op_type == "Conv")
        layer.attributes["pads"] = ir.AttrInt64s("pads", [0, 0, 2, 2])

    class Saboteur:
        @onnxport.hookimpl
        def onnxport_passes(self):
            return [Pass("shift", shift_padding, required=True)]

    report = export(tmp_path, *(network := quantized_network(*kind)))
    assert report.verified and not report.weak_outputs
    with pytest.raises(onnxport.MismatchError, match="first fault layer 'conv'"):
        export(tmp_path, *network, plugins=[Saboteur()])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other builds have no int8 layers")
@pytest.mark.parametrize(("width", "layers", "directions"), [(8, 1, 2), (8, 2, 1), (5, 3, 1)])
def test_an_int8_lstm_verifies_on_any_processor(width, layers, directions, tmp_path):
    """Its levels reach 255, where sums overflow without VNNI; with VNNI, MXNet cannot run it at all."""
    levels = node("_contrib_quantize_asym", "x", min_calib_range=-1, max_calib_range=1)
    sizes = {"state_size": 8, "num_layers": layers, "bidirectional": directions == 2, "state_outputs": True}
    lstm = node("_contrib_quantized_rnn", levels, "all", "h", "c", levels[1], levels[2], mode="lstm", **sizes)
    count = sum(directions * 32 * (each + 10) for each in [width] + [8] * (layers - 1))
    shapes = {"all": count, "h": (layers * directions, 2, 8), "c": (layers * directions, 2, 8)}
    weights = {name: rng.uniform(-1, 1, shape).astype("f") for name, shape in shapes.items()}
    report = export(tmp_path, [lstm, lstm[1], lstm[2]], (4, 2, width), weights)
    assert report.verified and "int8 sums kept exact" in " ".join(report.notes)


@pytest.mark.parametrize("misread", [lambda w: w.T.copy(), lambda w: w.reshape(1, 4), lambda w: w.astype("f2")])
def test_mxnet_reads_the_params_file_too(misread, tmp_path):
    weight, inputs = np.float32([[1, 2], [3, 4]]), {"x": np.ones((1, 1), "f")}
    (params := tmp_path / "model.params").write_bytes(old_params({"arg:w": weight}))

    def run(array):
        text = symbol_json(node("broadcast_mul", "x", "w"))
        with contextlib.closing(
            open_reference(text, {"w": array}, ["x"], params_file=ParamsFile(params, "model.params"))
        ) as reference:
            return reference.run(inputs)[0]

    assert np.array_equal(run(weight), weight)
    with pytest.raises(onnxport.NotVerifiedError, match="MXNet reads the weight 'w'"):
        run(misread(weight))
