from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnxport
from onnxport import _serialise
from tests.core import toy

X = np.ones((1, 64), "f")


def program(scale):
    model = toy.Model(("y", "matmul", ["x", "w"]), weights={"w": np.eye(64, dtype="f")[:, ::-1] * scale})
    return onnxport.export(model, {"x": X.shape}, verify=False, plugins=[toy])


def scale_of(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0][0, 0]


def test_the_streamed_file_is_what_protobuf_would_write(tmp_path):
    exported = program(2)
    streamed, whole = onnx.load(exported.save(tmp_path / "modèle un.onnx")), ir.to_proto(exported.model)
    whole.graph.ClearField("value_info")  # It only repeats the weight's type.
    assert streamed == whole


def test_weights_go_outside_above_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(_serialise, "PROTOBUF_LIMIT", 10_000)
    assert scale_of(program(2).save(tmp_path / "m.onnx")) == 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    with pytest.raises(onnxport.InputError, match="allow external data"):
        program(2).save(tmp_path / "n.onnx", external_data=False)


def test_model_and_weights_belong_together_after_every_rename(tmp_path, monkeypatch):
    path = program(2).save(tmp_path / "m.onnx", external_data=True)
    renamed = toy.Model(("y", "mul", ["x", "v"]), weights={"v": np.full((8, 64), 3, "f")})
    seen, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), seen.append(scale_of(path)))[0])
    onnxport.export(renamed, {"x": X.shape}, path, verify=False, plugins=[toy], external_data=True)
    assert seen == [3, 3, 3] and sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("target", ["absent/m.onnx", "."])
def test_an_unusable_target_is_named(target, tmp_path):
    with pytest.raises(onnxport.InputError, match="folder"):
        program(1).save(tmp_path / target)


@pytest.mark.parametrize("name", ["loop", "long" * 100])
def test_a_path_that_the_system_refuses_is_named(name, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(onnxport.InputError, match="cannot write"):
        program(1).save(tmp_path / name)


def test_a_program_takes_each_input_once():
    with pytest.raises(onnxport.InputError, match="takes 1 inputs, each once: x"):
        program(1)(X, x=X)
