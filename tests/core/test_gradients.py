"""What gradients do for any framework. The rules are tested against torch's and MXNet's autograd."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxport
from tests.core import toy

MODEL = toy.Model(("y", "mul", ["x", "w"]), ("x_grad", "add", ["y", "y"]), weights={"w": np.float32([2, 3])})


def test_a_reference_without_autograd_verifies_nothing(tmp_path):
    with pytest.raises(onnxport.NotVerifiedError, match="cannot run its framework's autograd") as caught:
        onnxport.export(MODEL, {"x": ("batch", 2)}, tmp_path / "g.onnx", gradient=True, plugins=[toy])
    assert caught.value.report.status == "not verified" and not list(tmp_path.iterdir())


def test_names_stay_distinct_and_weights_have_defaults():
    gradient = onnxport.export(MODEL, {"x": ("batch", 2)}, plugins=[toy]).gradient(verify=False)
    assert gradient.report.status == "skipped"
    assert [each.name for each in gradient.report.outputs] == ["x_grad_", "w_grad"]
    x = np.float32([[1, 10]])
    np.testing.assert_equal(gradient(x, x), [[[4, 60]], [2, 200]])
    np.testing.assert_equal(gradient(x, x_grad_grad=x, w=np.float32([1, 1]))[0], [[2, 20]])


def test_an_ordinary_export_imports_none_of_it():
    script = """
import sys, onnxport
onnxport.export(sys.argv[1], ["data:batch,1,8,8"])
print(*(name for name in sys.modules if "thinc" in name or name.startswith("onnxport") and "grad" in name))
"""
    digits = Path(__file__).parents[2] / "examples" / "digits"
    assert not subprocess.check_output([sys.executable, "-c", script, digits]).strip()
