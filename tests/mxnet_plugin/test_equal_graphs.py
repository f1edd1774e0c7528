"""Models that MXNet cannot run on a CPU as they were saved."""

import contextlib

import numpy as np
import onnx_ir as ir
import pytest

import onnxport
from onnxport_mxnet._formats.ndarray import write_ndarray_list
from onnxport_mxnet._reference import open_reference
from tests.mxnet_plugin.ops.test_control_flow import foreach
from tests.mxnet_plugin.symbols import node, run_in_mxnet, symbol_json

rng = np.random.default_rng(0)


def export(folder, outputs, inputs, shapes=None, dtype="float32", **options):
    (folder / "m-symbol.json").write_text(symbol_json(outputs))
    weights = {name: rng.uniform(-0.5, 0.5, shape).astype(dtype) for name, shape in (shapes or {}).items()}
    write_ndarray_list(folder / "m-0000.params", weights)
    return onnxport.export(folder, inputs, **options)


def dense(x):
    return node("FullyConnected", x, "w", num_hidden=3, no_bias=True)


def image_layer(op, x="x", kernel=(3, 2), **attributes):
    return node(op, x, "w", "b", kernel=kernel, num_filter=4, no_bias=False, **attributes)


HALF = node("Cast", "x", dtype="float16")
GRU = node("RNN", "x", "w", "h", state_size=2, num_layers=1, mode="gru", state_outputs=True)
LOOP = foreach([node("tanh", dense("x"))], {}, ["x"])
EMBEDDED = node("_contrib_SparseEmbedding", "x", "w", input_dim=5, output_dim=3, deterministic=True)
MODELS = {
    "float16": [
        (node("Cast", node("relu", dense(HALF)), dtype="float32"), ("batch", 4), {"w": (3, 4)}),
        (image_layer("Convolution", HALF, layout="NHWC"), ("batch", 5, 6, 2), {"w": (4, 3, 2, 2), "b": 4}),
        ([GRU, GRU[1]], (3, 1, 2), {"w": 36, "h": (1, 1, 2)}),
        (LOOP, "3,2,4:float16", {"w": (3, 4)}),
    ],
    "channels-first": [
        (image_layer("Convolution", layout="NHWC", stride=(2, 1)), ("batch", 5, 6, 2), {"w": (4, 3, 2, 2), "b": 4}),
        (image_layer("Convolution", kernel=(3,), layout="NWC"), ("batch", 5, 2), {"w": (4, 3, 2), "b": 4}),
        (image_layer("Deconvolution", layout="NHWC"), ("batch", 5, 6, 2), {"w": (2, 3, 2, 4), "b": 4}),
    ],
    "sparse arrays": [
        (node("dot", "x", node("_square_sum", "w", axis=1, keepdims=True)), ("batch", 5), {"w": (5, 3)}),
        (EMBEDDED, ("batch", 2), {"w": (5, 3)}),
        (node("_sparse_retain", "x", node("_arange", start=1, stop=3, dtype="int64")), (4, 2), {}),
    ],
    "WarpCTC": [(node("WarpCTC", dense("x"), "label", input_length=2, label_length=1), ("batch", 4), {"w": (3, 4)})],
}


@pytest.mark.parametrize(("change", "model"), [(change, model) for change in MODELS for model in MODELS[change]])
def test_it_is_verified_against_an_equal_graph(tmp_path, change, model):
    outputs, shape, weights = model
    report = export(tmp_path, outputs, {"x": shape}, weights, "float16" if change == "float16" else "float32").report
    assert report.verified and "on an equal graph" in report.reference and change in report.reference
    assert "without oneDNN" not in report.reference


def test_a_fault_in_a_float16_layer_is_found(tmp_path):
    @onnxport.translates("FullyConnected", override=True, ignores=["num_hidden", "no_bias"])
    def scaled(op, x, weight):
        return op.Gemm(x, weight, transB=1, alpha=1.1)

    with pytest.raises(onnxport.MismatchError):
        export(tmp_path, dense("x"), [(2, 4)], {"w": (3, 4)}, "float16", plugins=[scaled])


@pytest.mark.parametrize("model", MODELS["float16"][:3])
def test_float16_as_float32(tmp_path, model):
    outputs, shape, weights = model
    program = export(tmp_path, outputs, {"x": shape}, weights, "float16", float32=True, path=tmp_path / "m.onnx")
    graph = ir.load(tmp_path / "m.onnx").graph
    values = [*graph.inputs, *graph.initializers.values(), *(value for each in graph for value in each.outputs)]
    assert program.report.verified and ir.DataType.FLOAT16 not in {value.dtype for value in values}


def test_padding_regions_give_zeros_and_leave_the_others_alone():
    text = symbol_json(node("_contrib_ROIAlign", "x", "at", pooled_size=(2, 2), spatial_scale=1))
    x, regions = rng.uniform(1, 2, (2, 3, 5, 5)).astype("f"), np.float32([[1, 0, 0, 3, 3], [-1, 0, 0, 3, 3]])
    with contextlib.closing(open_reference(text, {}, ["x", "at"])) as reference:
        [(real, padding)] = reference.run({"x": x, "at": regions})
    assert np.array_equal(real, run_in_mxnet(text, {"x": x, "at": regions[:1]})[0][0]) and not padding.any()
