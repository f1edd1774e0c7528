"""The built-in plugins pass the kit that anyone's does."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import onnxport
from onnxport._commands.scaffold import write_package
from onnxport.testing import FrameworkConformance, RuntimeConformance

DIGITS = Path(__file__).parent.parent / "examples" / "digits"
INPUTS = {"data": ("batch", 1, 8, 8)}
RUNTIMES = ["onnxruntime", "reference", "tvm", "openvino"]


def needs(*modules):
    return pytest.mark.skipif(not all(map(importlib.util.find_spec, modules)), reason=f"needs {modules}")


class TestMxnet(FrameworkConformance):
    framework = "mxnet"

    def make_model(self):
        return DIGITS, INPUTS


@needs("torch")
class TestTorch(FrameworkConformance):
    framework = "torch"

    def make_model(self):
        return f"{DIGITS / 'port.py'}:faithful", ["data:batch,1,8,8"]


class TestOnnxRuntime(RuntimeConformance):
    runtime = "onnxruntime:cpu"


class TestReferenceEvaluator(RuntimeConformance):
    runtime = "reference"


@needs("tvm")
class TestTvm(RuntimeConformance):
    runtime = "tvm"


@needs("openvino")
class TestOpenVino(RuntimeConformance):
    runtime = "openvino"


@needs("torch", "tvm", "openvino")
@pytest.mark.parametrize("source", [DIGITS, f"{DIGITS / 'port.py'}:faithful"], ids=["mxnet", "torch"])
def test_a_trained_model_verifies_on_every_runtime(source):
    report = onnxport.export(source, ["data:batch,1,8,8"], runtimes=RUNTIMES).report
    assert len({probe.runtime for probe in report.probes}) == len(RUNTIMES)
    assert [len(devices["CPU"]) > 5 for devices in report.devices.values() if devices] == [True] * 3


@pytest.mark.parametrize(
    ("runtime", "message"),
    [("onnxruntime:abacus", "has no provider 'abacus' here"), ("reference:gpu", "no choice of device")],
)
def test_an_absent_device_is_an_error(runtime, message):
    with pytest.raises(onnxport.InputError, match=message):
        onnxport.export(DIGITS, INPUTS, runtimes=[runtime])


@pytest.mark.parametrize("kind", ["op", "framework"])
def test_a_new_plugin_passes_its_own_tests(kind, tmp_path):
    package = write_package("My-Thing", kind, tmp_path / "package", taken=())
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--target", tmp_path / "site", package], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-P", "-m", "pytest", "-q"], cwd=package, env=environment, check=True)
    with pytest.raises(onnxport.InputError, match="already exists"):
        write_package("my-thing", kind, package, taken=())


@needs("torch", "tvm", "openvino")
@pytest.mark.parametrize("runtime", ["tvm", "openvino"])
def test_masks_of_dynamic_sizes_and_bfloat16_run(runtime):
    import torch

    def model(x):
        return x[torch.arange(x.shape[0])[:, None], torch.arange(x.shape[1])], -x

    x = torch.randn(2, 3, dtype=torch.bfloat16)
    shapes = ({0: "batch", 1: "length"},)
    assert onnxport.export(model, (x,), dynamic_shapes=shapes, runtimes=[runtime]).report.verified


@needs("torch", "tvm", "openvino")
@pytest.mark.parametrize("runtime", ["tvm", "openvino"])
def test_a_lacking_op_is_named_in_one_line(runtime):
    import torch

    def determinant(op, x):
        return op.Det(x)

    plugins = [onnxport.translates("aten::linalg_det", override=True)(determinant)]
    with pytest.raises(onnxport.NotVerifiedError) as caught:
        onnxport.export(torch.linalg.det, (torch.eye(2),), runtimes=[runtime], plugins=plugins)
    assert re.fullmatch(r"[^\n]*: it lacks an op: [\w :]*Det[^\n]*", caught.value.report.reason)
