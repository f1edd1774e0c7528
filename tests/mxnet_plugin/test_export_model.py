"""The replacements for `mx.onnx`."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxport_mxnet
from onnxport import InputError
from onnxport_mxnet import export_model, get_model_metadata
from tests.mxnet_plugin.checkpoints import DIGITS_PARAMS, DIGITS_SYMBOL
from tests.mxnet_plugin.symbols import symbol_json, var

FILES = str(DIGITS_SYMBOL), str(DIGITS_PARAMS)
SHAPES = [(2, 1, 8, 8)]


def test_defaults(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert export_model(*FILES, SHAPES) == "model.onnx"
    assert get_model_metadata("model.onnx") == {
        "input_tensor_data": [("data", (2, 1, 8, 8), onnx.TensorProto.FLOAT)],
        "output_tensor_data": [("softmax", (2, 10))],
    }
    assert capsys.readouterr() == ("", "")


def test_old_names_and_our_keywords(tmp_path, capsys):
    options = {"verbose": True, "run_shape_inference": True, "verify": True, "opset_version": 15}
    path = export_model(*FILES, input_shape=SHAPES, input_type="float32", onnx_file_path=tmp_path / "a.onnx", **options)
    assert onnx.load(path).opset_import[0].version == 15
    assert "Convolution (2)" in capsys.readouterr().err


@pytest.mark.parametrize("marked", [None, [(None, 1, 8, 8)], [("images", 1, 8, 8)]])
def test_dynamic_batch(tmp_path, marked):
    path = export_model(*FILES, SHAPES, np.float32, tmp_path / "a.onnx", dynamic=True, dynamic_input_shapes=marked)
    [scores] = onnxruntime.InferenceSession(path).run(None, {"data": np.zeros((5, 1, 8, 8), "float32")})
    assert scores.shape == (5, 10)


def test_each_input_has_its_own_dtype_and_sizes(tmp_path):
    (tmp_path / "a.json").write_text(symbol_json([var(name) for name in ("x", "y", "boxes")]))
    shapes, dtypes = [(2, 3), (2, 3), (7, 3)], [np.float16, "int64", np.dtype("uint8")]
    path = export_model(tmp_path / "a.json", None, shapes, dtypes, tmp_path / "a.onnx", dynamic=True)
    assert [(value.type, value.shape) for value in onnxruntime.InferenceSession(path).get_inputs()] == [
        ("tensor(float16)", ["batch", "input0_dim1"]),
        ("tensor(int64)", ["batch", "input1_dim1"]),
        ("tensor(uint8)", ["input2_dim0", "input2_dim1"]),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"in_types": [np.float32] * 2}, "one dtype per shape"),
        ({"in_types": "float33"}, "not a dtype"),
        ({"in_shapes": None, "in_types": [np.float16]}, "give those too"),
        ({"dynamic_input_shapes": [(None, 1, 8, 8)]}, "without dynamic=True"),
        ({"dynamic": True, "dynamic_input_shapes": [(None, 1)]}, "each with as many sizes"),
        ({"sym": FILES[1], "params": FILES[0]}, "swapped"),
        ({"sym": 3}, "give a path, a Symbol or a HybridBlock"),
        ({"params": "absent.params"}, "cannot read absent.params"),
    ],
)
def test_bad_arguments(tmp_path, arguments, message):
    good = {"sym": FILES[0], "params": FILES[1], "in_shapes": SHAPES, "onnx_file_path": tmp_path / "a.onnx"}
    with pytest.raises(InputError, match=message):
        export_model(**good | arguments)
    assert not list(tmp_path.iterdir())


def test_metadata_of_another_kind_of_file():
    with pytest.raises(InputError, match="not an ONNX model"):
        get_model_metadata(DIGITS_SYMBOL)


def test_only_public_names_load_lazily():
    assert not hasattr(onnxport_mxnet, "FRAMEWORK")


def test_loading_the_plugin_imports_nothing_heavy():
    code = "import sys, onnxport_mxnet._plugin; print({'numpy', 'onnx', 'onnx_ir', 'mxnet'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
