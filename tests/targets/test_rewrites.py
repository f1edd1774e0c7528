"""What is written for a target is still a valid file that computes the same. These need no other runtime."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnxport
from onnxport._targets.runtimes import OnnxRuntime
from tests.core.building import export_function
from tests.core.op_cases import CASES, run
from tests.mxnet_plugin.symbols import node, symbol_json
from tests.targets.cases import FIXED, FLOWS, POOLS, check, target_named

LACKING_IN_OPENCV_4 = {"Det", "EyeLike", "NonZero", "Range", "Unique"}


def nodes_of(program, op_type):
    return [each for each in program.model.graph if each.op_type == op_type]


def test_rewrites_for_openvino_keep_each_ops_meaning():
    target = target_named("openvino")
    for each in CASES:
        if each.op_type in ("GlobalLpPool", "GridSample", "LpPool", "Pad", "RoiAlign", "Split"):
            check(each, target, OnnxRuntime())


def test_rewrites_for_opencv_keep_each_ops_meaning():
    target, refused = target_named("opencv@4.14"), set()
    for each in FIXED:
        try:
            check(each, target, OnnxRuntime())
        except onnxport.UnsupportedError:
            refused.add(each.op_type)
    assert refused == LACKING_IN_OPENCV_4 | {"Reshape"}  # That one is to an empty tensor.


@pytest.mark.parametrize("function", FLOWS)
def test_branches_and_loops_are_written_out(function):
    plain, fitted = (export_function(function, {"x": (4, 3)}, target=target) for target in (None, "opencv@4.14"))
    assert not any(node.op_type in ("If", "Loop", "Scan") for node in fitted.model.graph)
    for scale in (-1, 0.1, 5):
        x = np.linspace(0, scale, 12, dtype="f").reshape(4, 3)
        np.testing.assert_allclose(run(fitted.model, [x]), plain(x), rtol=1e-6)


def test_narrow_integers_wrap_around_in_floats():
    program = export_function(lambda op, x: x * x - 7, {"x": ((1, 4), "uint8")}, target="opencv@4.14")
    x = np.array([[0, 3, 16, 255]], np.uint8)
    np.testing.assert_equal(run(program.model, [x]), [x * x - np.uint8(7)])


@pytest.mark.parametrize(
    ("target", "function", "shape", "message"),
    [
        ("opencv@4.14", lambda op, x: op.Det(x), (3, 3), r"OpenCV 4\.14:\n  Det \(1 node: y0\): it has no such op"),
        ("opencv@4.14", lambda op, x: op.slice(x, 0, step=-1), ("n", 3), "y0.*try inputs of fixed shapes"),
        ("opencv@4.8", lambda op, x: op.Relu(x), (2, 3, 4), "y0.*an input of three axes"),
        ("tensorrt", lambda op, x: op.Det(x), (3, 3), r"TensorRT:\n  Det \(1 node: y0\)"),
    ],
)
def test_what_cannot_run_is_refused_with_its_layer(target, function, shape, message):
    with pytest.raises(onnxport.UnsupportedError, match=message):
        export_function(function, {"x": shape}, target=target)


def test_tensorrt_gets_an_equal_form_of_what_it_lacks():
    def pool(op, x):
        return op.AveragePool(x, kernel_shape=[2], dilations=[2])

    program, x = export_function(pool, {"x": (1, 1, 4)}, target="tensorrt"), np.float32([[[1, 2, 5, 8]]])
    assert not nodes_of(program, "AveragePool") and run(program.model, [x])[0].tolist() == [[[3, 5]]]


@pytest.mark.parametrize("each", POOLS, ids=str)
def test_a_default_export_pads_outside_an_average(each):
    program = export_function(lambda op, x: op.AveragePool(x, **each.attributes), {"x": ("n", 2, "h", "w")})
    assert not any(node.attributes.get_ints("pads") for node in nodes_of(program, "AveragePool"))
    check(each, target_named("onnxruntime"), OnnxRuntime())


@pytest.mark.parametrize(
    ("op_type", "dtype", "operands"), [("Add", "uint8", 2), ("Max", "uint8", 2), ("ArgMax", "int64", 1)]
)
def test_a_default_export_needs_no_recent_kernel(op_type, dtype, operands):
    def function(op, *values):
        return op.emit(op_type, *values)[0]

    inputs = dict.fromkeys("ab"[:operands], ((3,), dtype))
    default, newest = (export_function(function, inputs, target=each) for each in (None, "onnxruntime@1.32"))
    assert [str(nodes_of(each, op_type)[0].inputs[0].dtype) for each in (default, newest)] == ["INT32", dtype.upper()]


def test_large_integers_keep_their_order():
    program = export_function(lambda op, x: op.ArgMin(x, keepdims=0), {"x": ((4,), "int64")})
    assert program(np.array([2**60 + 2, 2**60 + 1, 2**60, 2**60]))[0] == 2


@pytest.mark.parametrize(
    ("target", "opset", "ir_version"),
    [(None, 20, 9), ("onnxruntime@1.16", 19, 9), ("onnxruntime@1.17", 20, 9), (["web", "opencv@4.9"], 13, 7)],
)
def test_the_target_picks_the_opset_and_the_ir_version(target, opset, ir_version):
    proto = ir.to_proto(export_function(lambda op, x: op.Gelu(x), {"x": (2, 3)}, target=target).model)
    assert (proto.opset_import[0], proto.ir_version) == (onnx.helper.make_opsetid("", opset), ir_version)


@pytest.mark.parametrize("classes", [{}, {"id_index": 0}])
def test_suppression_is_written_out(classes, tmp_path):
    symbol = node("_contrib_box_nms", "x", overlap_thresh=0.2, valid_thresh=0.1, **classes)
    (tmp_path / "m-symbol.json").write_text(symbol_json(symbol))
    plain, fitted = (
        onnxport.export(tmp_path / "m-symbol.json", ["x:2,12,6"], target=target, verify=False)
        for target in (None, "opencv@4.14")
    )
    random = np.random.default_rng(0)
    corners = random.random((2, 12, 2)) / 2
    columns = [random.integers(0, 2, (2, 12, 1)), random.random((2, 12, 1)), corners, corners + 0.4]
    x = np.concatenate(columns, axis=2).astype("f")
    assert 4 < (plain(x)[0][..., 1] < 0).sum() < 22
    np.testing.assert_equal(run(fitted.model, [x]), plain(x))


def test_an_outlier_does_not_spoil_later_channels():
    program = export_function(
        lambda op, x: op.LRN(x, size=1, alpha=1.0, beta=1.0), {"x": (1, 3, 1, 1)}, target="onnxruntime"
    )
    x = np.float32([1e5, 1, 2]).reshape(1, 3, 1, 1)
    np.testing.assert_allclose(program(x)[0], x / (1 + x * x), rtol=1e-6)
