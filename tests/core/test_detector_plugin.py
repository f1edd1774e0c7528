"""The example plugin, loaded as a file. Each thing that it adds must change a verdict."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import onnxport
from onnxport import translates
from onnxport._cli.app import build_app
from tests.core import toy

DETECTOR = Path(__file__).parents[2] / "examples/detector_plugin/onnxport_detector.py"
RANDOM = np.random.default_rng(0)
IMAGE = {"image": (6, 6)}
CORNER = np.pad(np.ones((3, 3), np.float32), (0, 3))


def export(model, inputs=IMAGE, path=None, extra=(DETECTOR,), **options):
    return onnxport.export(model, inputs, path, plugins=[toy, *extra], **options)


@pytest.mark.parametrize(
    ("trigger", "label"), [(CORNER, "a bright corner"), (CORNER[:, ::-1], "a bright corner, mirrored")]
)
def test_its_probe_and_its_wrapper_reach_a_path_that_the_capture_lacks(trigger, label):
    model = toy.Model(
        ("y", "tanh", ["image"]), functions={"tanh": lambda x: -x if np.array_equal(x, trigger) else np.tanh(x)}
    )
    assert export(model, extra=()).report.verified
    with pytest.raises(onnxport.MismatchError) as caught:
        export(model)
    assert caught.value.report.probes[-1].label == label


def boxes_model():
    anchors = np.float32([[0, 0, 40, 40], [50, 50, 90, 99], [10, 60, 45, 95]])
    weights = {"anchors": anchors, "w": RANDOM.normal(size=(6, 4)).astype(np.float32)}
    layers = [("raw", "matmul", ["image", "w"]), ("shift", "tanh", ["raw"]), ("boxes", "add", ["shift", "anchors"])]
    return toy.Model(*layers, weights=weights), {"image": (3, 6)}


def test_its_judge_takes_boxes_in_any_order_but_not_in_another_place():
    shuffled = translates("add", override=True)(lambda op, a, b: op.Gather(a + b, np.int64([2, 0, 1])))
    with pytest.raises(onnxport.MismatchError):
        export(*boxes_model(), extra=[shuffled])
    report = export(*boxes_model(), extra=[DETECTOR, shuffled]).report
    assert report.verified and "the output 'boxes' was judged by a plugin" in report.notes

    doubled = translates("add", override=True)(lambda op, a, b: op.Gather(a + b, np.int64([0, 0, 1])))
    with pytest.raises(onnxport.MismatchError, match="1 of 3 boxes have no counterpart") as caught:
        export(*boxes_model(), extra=[DETECTOR, doubled])
    assert caught.value.report.diagnosis.layer == "boxes"


def test_its_lossy_pass_runs_only_by_name_and_within_a_budget(tmp_path):
    model = toy.Model(("y", "matmul", ["x", "w"]), weights={"w": RANDOM.normal(size=(32, 32)).astype(np.float32)})
    inputs, path = {"x": ("batch", 32)}, tmp_path / "model.onnx"
    assert [node.op_type for node in export(model, inputs).model.graph] == ["MatMul"]

    with pytest.raises(onnxport.MismatchError, match="the pass 'int8-weights'"):
        export(model, inputs, path, lossy=["int8-weights"])
    with pytest.raises(onnxport.MismatchError, match=r"the budget is 0\.999999"):
        export(model, inputs, path, lossy=["int8-weights"], budget="cosine=0.999999")
    assert not path.exists()

    report = export(model, inputs, path, lossy=["int8-weights"], budget="cosine=0.999").report
    assert "1 weights are stored in int8, for the target 'default'" in report.notes
    assert {each.data_type for each in onnx.load(path).graph.initializer if each.dims} == {onnx.TensorProto.INT8}


def test_its_target_gets_a_file_that_it_can_run(tmp_path):
    model = toy.Model(("y", "swish", ["x"]), functions={"swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1)})
    extra = [DETECTOR, translates("swish")(lambda op, x: op.HardSwish(x))]
    inputs, path = {"x": (4, 4)}, tmp_path / "model.onnx"

    def verify():
        return onnxport.verify(model, path, target="camera", plugins=[toy, *extra])

    export(model, inputs, path, extra)
    with pytest.raises(onnxport.NotVerifiedError, match="has opset 20, and the target 'camera' reads up to 17"):
        verify()
    export(model, inputs, path, extra, opset=17)
    with pytest.raises(onnxport.NotVerifiedError, match=r"lacks an op: HardSwish"):
        verify()

    for target, opset in (("camera", 17), ("camera@1", 14)):
        report = export(model, inputs, path, extra, target=target, optimize=False).report
        assert report.opset == opset and {probe.runtime for probe in report.probes} == {"the camera's simulator"}
        assert verify().verified


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "toaster"}, "there is no target 'toaster'; choose from: .*onnxruntime.*camera"),
        ({"target": "toaster@2"}, "there is no target 'toaster@2'; choose from"),
        ({"target": ""}, "there is no target ''"),
        ({"target": 3}, "the option 'target' is 3; give a list"),
        ({"target": "camera@3"}, "there is no target 'camera@3'; install that version"),
        ({"target": "onnxruntime@0.1"}, "there is no target 'onnxruntime@0.1'; choose a version from 1.15 to"),
        ({"target": "camera:gpu"}, "has no choice of device"),
        ({"target": "onnxruntime:abacus"}, "no provider 'abacus'"),
        ({"target": "camera", "opset": 18}, "opset 18 is too new for the target 'camera', which reads up to 17"),
        ({"target": "camera", "opset": 20}, "opset 20 is too new"),
        ({"lossy": "int4"}, "there is no lossy pass 'int4'; choose from: int8-weights, float16"),
        ({"lossy": "fuse Gemm"}, "there is no lossy pass 'fuse Gemm'"),
    ],
)
def test_a_wrong_target_or_pass_is_named(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(toy.Model(("y", "tanh", ["image"])), **options)


def test_the_list_of_plugins_shows_all_that_it_adds():
    result = CliRunner().invoke(build_app(), ["plugins", "--json", "--plugin", str(DETECTOR)])
    (row,) = [row for row in json.loads(result.stdout) if row["name"] == DETECTOR.name]
    assert set(row["provides"]) == {
        "target camera",
        "lossy pass int8-weights",
        "probes",
        "a judge",
        "a wrapper of onnxport_probes",
    }
