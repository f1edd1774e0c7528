"""Inputs that are fixed or prepared inside the file, and files that start at an inner layer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxport
from onnxport._commands.ends import preparing
from onnxport._commands.ends.options import numbers
from tests.core import toy

RNG = np.random.default_rng(0)
WEIGHTS = {"w": RNG.normal(size=(5, 4)).astype(np.float32), "v": RNG.normal(size=(4, 4)).astype(np.float32)}
IMAGE = toy.Model(("h", "matmul", ["x", "w"]), ("y", "tanh", ["h"]), weights=WEIGHTS)
CELL = toy.Model(
    ("a", "matmul", ["x", "w"]),
    ("b", "matmul", ["state", "v"]),
    ("c", "add", ["a", "b"]),
    ("y", "tanh", ["c"]),
    weights=WEIGHTS,
)
IMAGE_INPUT, CELL_INPUTS = {"x": ("batch", 3, "height", 5)}, {"x": ("batch", 5), "state": ("batch", 4)}
CAMERA = {"input_dtype": "uint8", "input_layout": "NHWC", "scale": "1/255", "mean": [0.1, 0.2, 0.3], "std": "1,2,4"}


def export(model, inputs, path=None, **options):
    return onnxport.export(model, inputs, path, plugins=[toy], **options)


def test_the_file_prepares_an_image():
    program = export(IMAGE, IMAGE_INPUT, reverse_channels=True, **CAMERA)
    assert str(program.report.inputs[0]) == "x: uint8[batch, height, 5, 3]" and program.report.verified
    pixels = RNG.integers(0, 256, (2, 7, 5, 3), np.uint8)
    x = ((pixels[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(program(pixels)[0], np.tanh(x @ WEIGHTS["w"]), atol=1e-5)


def test_a_fault_in_the_preparation_is_a_mismatch(monkeypatch):
    build = preparing.Preparation.build
    monkeypatch.setattr(preparing.Preparation, "build", lambda self, op, x: build(self, op, x) + 0.01)
    with pytest.raises(onnxport.MismatchError):
        export(IMAGE, IMAGE_INPUT, **CAMERA)


def test_verify_and_record_take_the_same_edits(tmp_path):
    path = tmp_path / "model.onnx"
    export(IMAGE, IMAGE_INPUT, path, data=RNG.integers(0, 256, (2, 7, 5, 3)), **CAMERA)
    assert onnxport.verify(IMAGE, path, IMAGE_INPUT, plugins=[toy], **CAMERA).verified
    recording = onnxport.record(IMAGE, IMAGE_INPUT, tmp_path / "runs.npz", plugins=[toy], **CAMERA)
    assert onnxport.verify(None, path, expected=recording).verified
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(IMAGE, path, IMAGE_INPUT, plugins=[toy], **CAMERA | {"mean": [0.3, 0.2, 0.1]})


@pytest.mark.parametrize("value", [0, "0.5", [1, 2, 3, 4], np.ones((1, 4)), "file"])
def test_a_fixed_input_follows_the_batch(value, tmp_path):
    state = np.asarray(value if not isinstance(value, str) else 0.5, np.float32)
    if isinstance(value, str) and value == "file":
        np.save(value := tmp_path / "state.npy", state)
    program = export(CELL, CELL_INPUTS, fix={"state": value})
    assert [each.name for each in program.report.inputs] == ["x"] and program.report.verified
    x = RNG.normal(size=(3, 5)).astype(np.float32)
    wanted = np.tanh(x @ WEIGHTS["w"] + np.broadcast_to(state, (3, 4)) @ WEIGHTS["v"])
    np.testing.assert_allclose(program(x)[0], wanted, atol=1e-5)


def test_a_file_starts_after_a_layer_and_keeps_the_inputs_that_it_needs():
    program = export(CELL, CELL_INPUTS, start_after="a")
    assert list(map(str, program.report.inputs)) == ["a: float32[batch, 4]", "state: float32[batch, 4]"]
    assert program.report.verified and list(program.model.graph.initializers) == ["v"]
    a, state = RNG.normal(size=(2, 3, 4)).astype(np.float32)
    np.testing.assert_allclose(program(a, state)[0], np.tanh(a + state @ WEIGHTS["v"]), atol=1e-5)
    assert [each.name for each in export(CELL, CELL_INPUTS, start_after="a", fix="state=1").report.inputs] == ["a"]


def test_the_layers_before_the_start_need_no_translator():
    model = toy.Model(("h", "secret", ["x"]), ("y", "tanh", ["h"]), functions={"secret": np.sin})
    with pytest.raises(onnxport.InputError, match="--start-after h:batch,128"):
        export(model, {"x": ("batch", 4)}, start_after="h")
    assert export(model, {"x": ("batch", 4)}, start_after="h:batch,4").report.verified


def test_a_fault_after_the_start_is_a_mismatch():
    wrong = onnxport.translates("tanh", override=True)(lambda op, x: op.Softsign(x))
    with pytest.raises(onnxport.MismatchError):
        onnxport.export(CELL, CELL_INPUTS, start_after="c", plugins=[toy, wrong])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": "stat=0"}, "has no input 'stat'; some that it has are state"),
        ({"fix": "0"}, "needs the name of an input"),
        ({"fix": {"state": np.zeros((2, 4))}}, "give it a size of 1 there"),
        ({"fix": {"state": [1, 2]}}, "differs in the size 4"),
        ({"fix": "state=1e300"}, "cannot hold"),
        ({"fix": "state=zero"}, "give a number"),
        ({"fix": "state=missing.npy"}, "cannot read"),
        ({"scale": 2}, "needs the name of an input"),
        ({"std": "x=0"}, "cannot be 0"),
        ({"mean": "x=1,2,3"}, "is for 3 channels"),
        ({"mean": ["x=1", "x=2"]}, "given twice"),
        ({"input_layout": "x=NHWC"}, "a letter for each axis"),
        ({"start_after": "d"}, "has no layer 'd'"),
        ({"start_after": ["a", "c"]}, "no output needs 'a'"),
        ({"fix": "state=0", "gradient": True}, "leave out --fix"),
    ],
)
def test_a_bad_edit_is_explained(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(CELL, CELL_INPUTS, **options)


@pytest.mark.parametrize("text", ["1/4,2,-3", "[0.25, 2, -3]", "(.25 2.0 -3e0)", " 1 / 4, +2, -3, "])
def test_numbers_as_people_type_them(text):
    assert numbers(text, "mean").tolist() == [0.25, 2, -3]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789+-./e, []()true", max_size=24))
def test_any_text_is_numbers_or_one_clear_error(text):
    try:
        assert numbers(text, "mean").dtype.kind in "bif"
    except onnxport.InputError as error:
        assert "--mean" in str(error)


def test_verify_names_the_edits_that_were_not_repeated(tmp_path):
    def verify(inputs, **options):
        with pytest.raises(onnxport.OnnxportError) as raised:
            onnxport.verify(IMAGE, path, inputs, plugins=[toy], **options)
        return raised.type, str(raised.value)

    export(IMAGE, IMAGE_INPUT, path := tmp_path / "model.onnx", **CAMERA)
    kind, text = verify(None)
    assert kind is onnxport.InputError and "--input-layout, --input-dtype, --scale" in text and "height=" not in text
    kind, text = verify(IMAGE_INPUT, **CAMERA | {"mean": None})
    assert kind is onnxport.MismatchError and text.endswith("such as --mean")
    assert "repeat" not in verify(IMAGE_INPUT, **CAMERA | {"mean": 1})[1]
    export(IMAGE, IMAGE_INPUT, path)
    assert "repeat" not in verify({"x": (1, 3, 2, 6)})[1]
