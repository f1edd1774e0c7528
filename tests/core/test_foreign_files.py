"""ONNX files and recordings that come from elsewhere: unusual, damaged, or not made for each other."""

import contextlib
import itertools
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._commands.inspect.difference import diff_models
from onnxport._commands.inspect.inspection import inspect_model
from onnxport._commands.inspect.subject import load_subject
from tests.core import toy
from tests.core.test_verification import BATCHED, NETWORK, export, mismatch, planted

TANH = toy.Model(("y", "tanh", ["x"]))
# Right only if its input has four rows.
FROZEN = "four = Constant<value_int=4>() n = Size({x}) same = Equal(n, four) t = Tanh({x}) {y} = Where(same, t, {x})"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file(graph, name="model.onnx", opset=20, ir_version=9, domains=""):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]>'
    onnx.save(onnx.parser.parse_model(f"{header} g {graph}"), name)
    return name


def verify(model, path, inputs=None, **options):
    return onnxport.verify(model, path, inputs, plugins=[toy], **options)


def compare(first, second, inputs):
    return onnxport.compare(first, second, inputs, input_map={"x": "x"}, plugins=[toy])


def record(model=NETWORK, inputs=BATCHED):
    return onnxport.record(model, inputs, "recording.npz", plugins=[toy])


def test_unnamed_dimensions_of_different_sizes_are_each_varied():
    model = toy.Model(("p", "tanh", ["a"]), ("q", "tanh", ["b"]), outputs=["p", "q"])
    path = file(f"(float[?] a, float[?] b) => (float[?] p, float[?] q) {{ p = Tanh(a) {FROZEN.format(x='b', y='q')} }}")
    with pytest.raises(onnxport.MismatchError, match="output 'q'"):
        verify(model, path, {"a": (3,), "b": (4,)})


def test_compare_follows_the_dimensions_that_a_file_declares():
    frozen = file(f"(float[n] x) => (float[n] y) {{ {FROZEN.format(x='x', y='y')} }}")
    with pytest.raises(onnxport.MismatchError, match="n=1"):
        onnxport.compare(TANH, frozen, {"x": (4,)}, plugins=[toy])


def test_compare_keeps_a_reference_that_cannot_run_apart_from_a_mismatch():
    def crash(x):
        raise onnxport.NotVerifiedError("the worker crashed")

    with pytest.raises(onnxport.NotVerifiedError, match="the worker crashed"):
        compare(TANH, toy.Model(("y", "tanh", ["x"]), functions={"tanh": crash}), {"x": (4,)})


def test_compare_pairs_examples_with_a_files_inputs_by_name():
    path = file("(float[2] a, float[3, 2] b) => (float[3, 2] y) { y = Add(a, b) }")
    assert onnxport.compare(path, path, {"b": np.ones((3, 2), "f"), "a": np.ones(2, "f")}).verified


def test_a_pairing_by_position_and_a_wrong_declaration_are_noted():
    model = toy.Model(("y", "add", ["a", "b"]))
    path = file("(float[n] b, float[n] c) => (float[2] y) { y = Add(b, c) }")
    assert verify(model, path, {"a": ("n",), "b": ("n",)}).notes == [
        "the inputs pair up by position: the file's 'b' is 'a', 'c' is 'b'",
        "the output 'y' does not always have the shape that the file declares, [2]",
    ]


def test_an_output_that_is_no_tensor_is_named():
    path = file("(float[4] x) => (seq(float[4]) y) { y = SequenceConstruct(x) }")
    with pytest.raises(onnxport.MismatchError, match="'y' is not a tensor"):
        verify(TANH, path)
    with pytest.raises(onnxport.InputError, match=r"'y' .* is not a tensor of numbers"):
        onnxport.compare(path, path)


def test_a_file_that_is_too_new_for_the_runtime_is_not_a_mismatch():
    path = file("(float[4] x) => (float[4] y) { y = Tanh(x) }", domains=', "ai.onnx.ml": 99')
    with pytest.raises(onnxport.NotVerifiedError, match=r"ai\.onnx\.ml"):
        verify(TANH, path)


@pytest.mark.parametrize("name", ["model.ort", "model.json"])
def test_the_name_of_a_file_does_not_decide_its_format(name):
    assert export(path=name, runtimes=["onnxruntime", "reference"]).report.verified


def with_external_data(location="weights.bin", extra=()):
    model = onnx.load(export(verify=False, extra=extra).save("whole.onnx"))
    Path("weights.bin").unlink(missing_ok=True)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def test_a_fault_in_a_file_with_external_data_is_pinned_to_its_layer():
    assert verify(NETWORK, with_external_data()).verified
    with pytest.raises(onnxport.MismatchError, match="first fault layer 'act'"):
        verify(NETWORK, with_external_data(extra=planted("tanh", lambda op, x: op.Softsign(x))))


@pytest.mark.parametrize(
    ("location", "message"),
    [("absent.bin", "is missing"), ("../weights.bin", "outside its folder"), ("short.bin", "is cut short")],
)
def test_unusable_external_data_is_named(location, message, tmp_path):
    (tmp_path / "short.bin").write_bytes(b"1234")
    with pytest.raises(onnxport.InputError, match=message):
        verify(NETWORK, with_external_data(location))


@pytest.mark.parametrize(
    ("body", "message"), [("y = Add(x, ghost)", "nothing computes its value 'ghost'"), ("y = Add(x, y)", "a cycle")]
)
def test_a_damaged_graph_is_named(body, message):
    with pytest.raises(onnxport.InputError, match=message):
        load_subject(file(f"(float[4] x) => (float[4] y) {{ {body} }}"), None, (), {})


def test_no_damaged_byte_ends_in_a_traceback():
    whole = Path(file("(float[n] x) => (float[n] y) <float[1] w = {2}> { y = Concat<axis=0>(x, w) }", "whole.onnx"))
    for position, byte in itertools.product(range(whole.stat().st_size), (0, 255)):
        damaged = bytearray(whole.read_bytes())
        damaged[position] = byte
        Path("model.onnx").write_bytes(damaged)
        with contextlib.suppress(onnxport.OnnxportError):
            str(inspect_model(load_subject("model.onnx", None, (), {})))
            str(diff_models(whole, "model.onnx", None, (), {}, {}))
        with pytest.raises(onnxport.OnnxportError):
            verify(TANH, "model.onnx", {"x": (4,)})


def test_diff_sees_what_an_opset_or_a_function_hides():
    softmax = "(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }"
    assert diff_models(file(softmax, "a.onnx", 11), file(softmax, "b.onnx", 13), None, (), {}, {}).kind == "structure"
    calling = "(float[4] x) => (float[4] y) {{ y = my.f(x) }}"
    calling += ' <domain: "my", opset_import: ["": 20]> f (a) => (b) {{ b = {}(a) }}'
    paths = [file(calling.format(op), f"{op}.onnx", domains=', "my": 1') for op in ("Sin", "Cos")]
    assert diff_models(*paths, None, (), {}, {}).kind == "structure"


def test_a_recording_must_vary_each_dynamic_dimension(tmp_path):
    recording = record(inputs={"x": (2, 8)})
    with pytest.raises(onnxport.NotVerifiedError, match="axis 0 of 'x' is dynamic"):
        export(path="model.onnx", expected=recording)
    assert not (tmp_path / "model.onnx").exists()
    with pytest.raises(onnxport.NotVerifiedError, match="axis 0 of 'x' is dynamic"):
        verify(None, export(verify=False).save("model.onnx"), expected=recording)


def test_a_dimension_that_the_recorded_model_fixes_need_not_vary():
    model, inputs = toy.Model(("flat", "reshape", ["x"], {"shape": (3, 8)})), {"x": (None, 8)}
    assert export(model, inputs, expected=record(model, inputs)).report.verified


def test_an_export_takes_the_recorded_probes_that_fit_it():
    recording = record()
    assert len(export(inputs={"x": (1, 8)}, expected=recording).report.probes) == 1
    with pytest.raises(
        onnxport.InputError, match=r"has the inputs x: float32\[2, 8\], but the model takes x: .*\[9, 8\]"
    ):
        export(inputs={"x": (9, 8)}, expected=recording)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda header: header["probes"].clear(),
        lambda header: header["probes"][1]["inputs"].clear(),
        lambda header: header["probes"][0]["noisy"][0].clear(),
        lambda header: header["shapes"].update(x=3),
    ],
)
def test_a_damaged_recording_is_named(spoil):
    arrays = dict(np.load(record()))
    spoil(header := json.loads(arrays["header"].tobytes()))
    np.savez("recording.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(onnxport.InputError, match="is not a recording"):
        export(expected="recording.npz")


def test_an_archive_with_a_damaged_array_header_is_named():
    with zipfile.ZipFile("data.npz", "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x01\x00\x06\x00{'a':\n")
    with pytest.raises(onnxport.InputError, match="not a whole"):
        export(data="data.npz")


@pytest.mark.parametrize("recorded", [False, True])
def test_chance_on_one_side_alone_is_a_mismatch(recorded):
    rng, inputs = np.random.default_rng(0), {"x": (50, 40)}
    jittery = toy.Model(("y", "tanh", ["x"]), functions={"tanh": lambda x: np.tanh(x) + rng.random(x.shape, "f") / 50})
    assert (
        "same on every run" in mismatch(jittery, inputs, expected=record(jittery, inputs) if recorded else None).reason
    )

    mirrored = planted("tanh", lambda op, x: op.slice(op.Tanh(x), 1, step=-1) + op.RandomUniformLike(x) * 1e-9)
    report = mismatch(TANH, inputs, extra=mirrored, expected=record(TANH, inputs) if recorded else None)
    assert "values differ" in report.reason


def test_two_random_models_are_compared_by_distribution():
    rng = np.random.default_rng(0)
    narrow, wide = (
        toy.Model(("y", "tanh", ["x"]), functions={"tanh": lambda x, scale=scale: rng.normal(0, scale, x.shape)})
        for scale in (1, 2)
    )
    assert "random" in compare(narrow, narrow, {"x": (50, 40)}).weak_outputs["y"]
    with pytest.raises(onnxport.MismatchError, match="distribution differs"):
        compare(narrow, wide, {"x": (50, 40)})


def test_a_mask_is_drawn_as_zeros_and_ones():
    path = file(
        "(float[4, 9] x, int64[4, 9] attention_mask) => (float[4, 9] y) <float one = {1}, float lowest = {-3.4e38}> {"
        "m = Cast<to=1>(attention_mask) off = Sub(one, m) bias = Mul(off, lowest) s = Add(x, bias) y = Softmax(s) }"
    )
    assert not onnxport.compare(path, path).weak_outputs
