import copy

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnxport
from onnxport._io import serialise
from onnxport._io.publishing import saving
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
    monkeypatch.setattr(serialise, "PROTOBUF_LIMIT", 10_000)
    assert scale_of(program(2).save(tmp_path / "m.onnx")) == 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    with pytest.raises(onnxport.InputError, match="allow external data"):
        program(2).save(tmp_path / "n.onnx", external_data=False)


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
    with pytest.raises(onnxport.InputError, match="takes 1 inputs: x; give each once"):
        program(1)(X, x=X)


@pytest.mark.parametrize("external", [False, True])
def test_views_are_written_in_pieces_as_their_values(external, tmp_path, monkeypatch):
    monkeypatch.setattr(serialise, "_PIECE_BYTES", 8000)
    base = np.random.default_rng(0).standard_normal((70, 50, 3)).astype("f")
    views = [base[..., 0].T, base.transpose(2, 0, 1), base.ravel()[::-2], np.broadcast_to(base[0, 0], (999, 3)), base]
    values = [ir.val(f"w{index}", const_value=ir.Tensor(view)) for index, view in enumerate(views)]
    model = ir.Model(ir.Graph([], values, nodes=[], initializers=values, opset_imports={"": 20}), ir_version=9)
    with saving(model, tmp_path / "m.onnx", external):
        pass
    for stored, view in zip(onnx.load(tmp_path / "m.onnx").graph.initializer, views, strict=True):
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), view, strict=True)


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    resource, exported = pytest.importorskip("resource"), program(1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(onnxport.InputError, match="cannot write"):
            exported.save(tmp_path / "m.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_program_can_be_copied():
    assert copy.deepcopy(program(2))(X)[0][0, 0] == 2


def test_a_large_table_of_text_is_stored(tmp_path):
    words = ir.val("words", const_value=ir.StringTensor(np.array([b"word"] * 999)))
    model = ir.Model(ir.Graph([], [words], nodes=[], initializers=[words], opset_imports={"": 20}), ir_version=9)
    with saving(model, tmp_path / "m.onnx", True) as staged:
        assert list(onnx.load(staged).graph.initializer[0].string_data) == [b"word"] * 999
