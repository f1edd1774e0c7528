"""Choosing a target, fetching its runtime, and the worker that runs it."""

import dataclasses
import importlib.util
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

import onnxport
from onnxport._io.serialise import write_data
from onnxport._targets.builds import installed_builds
from onnxport._targets.scripts import onnxruntime_adapter
from onnxport.plugin import Target
from onnxport.workers import WorkerRuntime
from tests.core import toy

ROOT = Path(__file__).parents[2]
MODEL, INPUTS = toy.Model(("e", "exp", ["x"]), ("y", "add", ["e", "x"])), {"x": ("n", 3)}
INSTALLED = WorkerRuntime("apart", "ONNX Runtime", Path(onnxruntime_adapter.__file__))
without_a_gpu = pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="it would run on the GPU")


def export(path=None, runtime=INSTALLED, extra=(), **options):
    class Plugin:
        @onnxport.hookimpl
        def onnxport_targets(self):
            return [Target("apart", runtime)]

    return onnxport.export(MODEL, INPUTS, path, plugins=[toy, Plugin(), *extra], **options)


@pytest.fixture
def no_index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("ONNXPORT_CACHE_DIR", str(tmp_path / "cache"))


def test_each_of_several_targets_is_verified(tmp_path):
    report = export(tmp_path / "m.onnx", target=["apart", "reference"], external_data=True).report
    assert report.verified and len({probe.runtime for probe in report.probes}) == 2


def test_a_session_outlives_its_worker():
    program, x = export(target="apart", verify=False), np.ones((2, 3), "f")
    before = program(x)
    program._runtime._host().close()
    np.testing.assert_equal(program(x), before)


def test_an_op_that_the_worker_lacks_is_named_with_its_layer(tmp_path):
    foreign = onnxport.translates("add", override=True)(
        lambda op, a, b: op.custom("nowhere", "Plus", [a, b], [(a.dtype, a.dims)])[0]
    )
    with pytest.raises(onnxport.NotVerifiedError, match=r"lacks an op.*Plus.* \(in the layer 'y'\)"):
        export(tmp_path / "m.onnx", extra=[foreign], target="apart", allow_domains=["nowhere"])
    assert not list(tmp_path.iterdir())


def test_a_fetch_is_announced_and_its_failure_explained(no_index, caplog):
    with pytest.raises(onnxport.NotVerifiedError, match=r"could not download ONNX Runtime 1\.17.*--target-python"):
        export(target="onnxruntime@1.17")
    assert "Downloading ONNX Runtime 1.17" in caplog.text


def test_nothing_is_fetched_offline_or_without_verification(no_index, monkeypatch, tmp_path):
    assert export(target="opencv@4.14", verify=False).report.opset == 13
    monkeypatch.setenv("ONNXPORT_OFFLINE", "1")
    with pytest.raises(onnxport.NotVerifiedError, match="offline"):
        export(target="opencv@4.14")
    assert not (tmp_path / "cache").exists()


def test_a_named_interpreter_that_has_the_release_runs_it(no_index):
    runtime = dataclasses.replace(INSTALLED, version=onnxruntime.__version__, requirements=("onnxruntime==0",))
    assert export(runtime=runtime, target="apart", target_python=sys.executable).report.verified


def test_a_named_interpreter_with_another_release_is_not_believed(no_index, monkeypatch):
    monkeypatch.setenv("ONNXPORT_OFFLINE", "1")
    with pytest.raises(onnxport.NotVerifiedError, match=r"ONNX Runtime 1\.17 is not in"):
        export(target="onnxruntime@1.17", target_python=sys.executable)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "opencv@4.7"}, "choose a version from 4.8"),
        ({"target": "opencv==4.14"}, "write NAME@VERSION, as in opencv@4.14"),
        ({"target": "abacus==4"}, "choose from: .*opencv.*NAME@VERSION"),
        ({"target": "onnxruntime@1.14"}, "choose a version from 1.15"),
        ({"target": "onnxruntime@1.17 --pre"}, "there is no target"),
        ({"target": "web@../1.20"}, "there is no target"),
        ({"target": "onnxruntime@1.16", "opset": 20}, "opset 20 is too new .* up to 19"),
        ({"target": "apart", "target_python": "no/python"}, "there is no interpreter 'no/python'"),
        ({"target": "apart:abacus"}, "no device 'abacus'"),
        ({"target_python": sys.executable}, "name the target too"),
    ],
)
def test_a_wrong_choice_is_explained(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(**options)


@without_a_gpu
@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="it would try the GPU")
@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime:cuda"])
def test_without_a_gpu_the_report_says_so(target):
    assert any("not verified there" in line for line in export(target=target).report.unseen)
    with pytest.raises(onnxport.NotVerifiedError, match="not verified there"):
        export(target=target, strict=True)


def test_doctor_notices_two_builds(tmp_path, monkeypatch):
    assert [each.name for each in installed_builds() if not each.found] == []
    record = tmp_path / "onnxruntime_gpu-1.20.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.20.0\n")
    (record / "top_level.txt").write_text("onnxruntime\n")
    monkeypatch.syspath_prepend(tmp_path)
    (problem,) = [each for each in installed_builds() if not each.found]
    assert "onnxruntime and onnxruntime-gpu overwrite each other" in problem.remedy


def test_the_install_page_lists_every_dependency_but_the_runtime():
    page = (ROOT / "docs/install.md").read_text()
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert [each.partition(">")[0] for each in needed if f'"{each}"' not in page] == ["onnxruntime"]


def test_openvino_leaves_the_users_modules_alone():
    if not importlib.util.find_spec("openvino"):
        pytest.skip("OpenVINO is not installed")
    code = (
        "import sys, onnxport; from tests.targets.test_workers import export;"
        "assert export(runtimes=['openvino']).report.verified;"
        "assert not [name for name in sys.modules if name.startswith('openvino')]"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_large_weights_start_where_windows_can_map_them(tmp_path):
    weights = [ir.tensor(np.zeros(size, np.uint8)) for size in (2000, 2000, 2**20)]
    assert write_data(tmp_path / "data", weights) == [0, 4096, 65536]
