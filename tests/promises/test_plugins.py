"""The plugins of commit 1964ea4, and one that uses all of its hooks, run unchanged."""

import importlib
import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import onnxport
import onnxport.plugin
from tests.promises.running import EVERY_HOOK, RELEASE, command_line, load, python

PLUGINS = RELEASE / "plugins"
DOCS = PLUGINS / "docs"
DIGITS = "examples/digits", ["data:batch,1,8,8"]
PYTEST = "-m", "pytest", "-q", "-p", "no:cacheprovider", "-c", "/dev/null", "--rootdir", ".", "--noconftest"
X = np.float32([[1, -2, 3, 0.5], [-1, 2, 0.25, 4]])


@pytest.fixture
def tiny():
    return load(EVERY_HOOK)


def test_the_manuals_op_and_runtime():
    plugins = [DOCS / "plugins" / "my_ops.py", DOCS / "plugins" / "my_runtime.py"]
    report = onnxport.export(*DIGITS, plugins=plugins, runtimes=["mine"]).report
    assert report.verified and {probe.runtime for probe in report.probes} == {"My runtime 1.0"}
    assert [route.plugin for route in report.routes if route.op == "Activation"] == ["my_ops.py"]


def test_the_manuals_wrong_op_is_blamed():
    with pytest.raises(onnxport.MismatchError) as raised:
        onnxport.export(*DIGITS, plugins=[DOCS / "verification" / "leaky.py"])
    diagnosis = raised.value.report.diagnosis
    assert (diagnosis.stage, diagnosis.layer, diagnosis.plugin) == ("translation", "relu1", "leaky.py")


def test_the_manuals_op_for_importing():
    plugins = [DOCS / "import" / "my_ops.py"]
    report = onnxport.plugin.import_onnx(
        RELEASE / "files" / "digits.onnx", ["data:4,1,8,8"], "back", framework="mxnet", plugins=plugins
    ).report
    assert report.verified and any(route.plugin == "my_ops.py" for route in report.routes)


def test_the_manuals_torch_op():
    torch = pytest.importorskip("torch")
    imported_earlier_on_the_page = {"torch": torch, "onnxport_torch": importlib.import_module("onnxport_torch")}
    example = runpy.run_path(str(DOCS / "torch" / "example.py"), imported_earlier_on_the_page)
    softcap, translator = example["softcap"], example["translate_softcap"]
    program = onnxport.export(lambda x: softcap(x, 3.0), (torch.tensor(X),), plugins=[translator])
    np.testing.assert_allclose(program(X)[0], np.tanh(X / 3) * 3, rtol=1e-5)


def test_the_op_template_and_the_manuals_test():
    onnxport.export(*DIGITS, "digits.onnx", verify=False)
    package = PLUGINS / "onnxport-my-ops"
    flags = "--onnxport-seed=3", "--onnxport-runtime=onnxruntime", "--onnxport-reports=reports"
    tests = package / "tests", DOCS / "verification" / "test_parity.py"
    assert "2 passed" in python(*PYTEST, *flags, *tests, installed=[package / "onnxport_my_ops"])


def test_the_framework_template_and_the_manuals_conformance_tests():
    package = PLUGINS / "onnxport-my-framework"
    tests = package / "tests", DOCS / "plugins" / "test_conformance.py"
    assert "skipped" not in python(*PYTEST, *tests, installed=[package / "onnxport_my_framework"])


def test_the_jax_example():
    pytest.importorskip("jax")
    example = PLUGINS / "jax_plugin"
    assert "skipped" not in python(*PYTEST, example / "tests", installed=[example / "onnxport_jax"])


def test_a_framework_with_its_passes(tiny):
    program = onnxport.export(tiny.PLAIN, plugins=[tiny])
    np.testing.assert_allclose(program(x=X)[0], np.maximum(X * tiny.PLAIN["a"] - X * tiny.PLAIN["b"], 0))
    assert program.report.verified and program.report.reference == "tiny 1.0"
    assert {"captured by tiny", "signed by a pass"} <= set(program.report.notes)
    assert {"run", "close", "optional pass"} <= tiny.CALLED
    assert {"batch": 23} in [probe.sizes for probe in program.report.probes]


def test_only_a_required_pass_runs_without_optimising(tiny):
    assert onnxport.export(tiny.PLAIN, plugins=[tiny], optimize=False).model.doc_string == "signed"
    assert "optional pass" not in tiny.CALLED


def test_a_check_fails_a_file(tiny):
    program = onnxport.export(tiny.PLAIN, plugins=[tiny], verify=False)
    program.model.doc_string = "forged"
    with pytest.raises(onnxport.MismatchError, match="it is not signed"):
        onnxport.verify(tiny.PLAIN, program.save("tiny.onnx"), plugins=[tiny])


def test_a_trace_finds_the_layer(tiny):
    wrong = onnxport.translates("Difference", override=True)(lambda op, x, a, b: x * (a + b))
    with pytest.raises(onnxport.MismatchError) as raised:
        onnxport.export(tiny.PLAIN, plugins=[tiny, wrong])
    assert raised.value.report.diagnosis.layer == "difference" and "trace" in tiny.CALLED


@pytest.mark.parametrize(("float64", "method"), [(True, "run_precise"), (False, "run_nudged")])
def test_noise_is_measured(tiny, float64, method):
    report = onnxport.export(tiny.CANCELLING, plugins=[tiny], float64=float64).report
    assert report.verified and report.max_error > 3e-5 and method in tiny.CALLED


def test_a_second_opinion_takes_over(tiny):
    report = onnxport.export(tiny.PLAIN, plugins=[tiny], drift=0.05).report
    assert report.verified and "tiny 1.0 on its slow kernels" in str(report)


def test_autograd_checks_a_gradient(tiny):
    gradient = onnxport.export(tiny.CANCELLING, plugins=[tiny]).gradient()
    assert gradient.report.verified and gradient.wrt == ["x", "a"]
    assert {"autograd", "autograd.run", "autograd.trace"} <= tiny.CALLED


def test_a_runtime_with_devices(tiny):
    report = onnxport.export(tiny.PLAIN, plugins=[tiny], runtimes=["mine:right"]).report
    assert report.devices == {"my runtime on the right": {"right": ["relu"]}} and "session" in tiny.CALLED
    with pytest.raises(onnxport.InputError, match="no device 'middle'"):
        onnxport.export(tiny.PLAIN, plugins=[tiny], runtimes=["mine:middle"])


def test_an_installed_plugin_joins_the_command_line(tiny):
    def run(*arguments):
        return command_line(*arguments, installed=[EVERY_HOOK])

    Path("store").mkdir()
    Path("store/one.tiny").write_text(json.dumps(tiny.PLAIN))
    assert run("greet", "you") == "hello, you\n"
    assert "tiny's kernels" in run("doctor")
    assert "slow kernels" in run("tiny", "export", "store/one.tiny", "-o", "one.onnx", "--drift", "0.05", "--json")
    run("batch", "store", "-o", "out")
    assert Path("out/one.onnx").exists()
