"""The commands that all frameworks share, run on the example checkpoint against real MXNet."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

from onnxport._cli.app import build_app

DIGITS = Path(__file__).parent.parent / "examples" / "digits"
EXPORT = ["mxnet", "export", DIGITS, "-o", "model.onnx", "--input", "data:batch,1,8,8"]
WRONG = """
import onnxport

@onnxport.translates("Activation", override=True)
def leaky(op, x, *, act_type: str):
    return op.LeakyRelu(x)
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, code=0):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def written():
    return sorted(path.name for path in Path().iterdir())


def test_export_says_what_it_wrote_and_compared():
    shown = run(*EXPORT).stdout
    for fact in ("Verified against MXNet", "model.onnx", "data: float32[batch, 1, 8, 8]", "[batch, 10]", "max error"):
        assert fact in shown
    assert "\x1b" not in shown and written() == ["model.onnx"]
    assert json.loads(run("mxnet", "verify", DIGITS, "model.onnx", "--json").stdout)["status"] == "verified"
    run("compare", DIGITS, "model.onnx")
    run("diff", DIGITS, "model.onnx", "-i", "data:batch,1,8,8")


def test_a_wrong_translator_fails_the_export_and_leaves_the_path_alone():
    Path("wrong.py").write_text(WRONG)
    Path("model.onnx").write_text("before")
    reports = ["--report", "report.html", "--report", "report.json", "--reproducer", "bad"]
    shown = run(*EXPORT, "--plugin", "wrong.py", *reports, code=1).stdout
    assert "layer 'relu1': Activation(act_type=relu)" in shown and "the plugin 'wrong.py'" in shown
    assert Path("model.onnx").read_text() == "before" and "relu1" in Path("report.html").read_text()
    assert json.loads(Path("report.json").read_text())["diagnosis"]["stage"] == "translation"
    run("replay", "bad", code=1)
    run(*EXPORT, "--plugin", "wrong.py", "--no-verify")
    assert "layer 'relu1'" in run("mxnet", "verify", DIGITS, "model.onnx", code=1).stdout


def test_without_mxnet_a_recording_still_verifies(tmp_path, monkeypatch):
    run("mxnet", "record", DIGITS, "-o", "digits.npz", "--input", "data:batch,1,8,8")
    monkeypatch.setenv("ONNXPORT_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.delenv("ONNXPORT_MXNET_LIBRARY", raising=False)
    refused = run(*EXPORT, "--offline", code=4)
    assert "not verified" in refused.stdout and "--expected" in refused.stderr and "model.onnx" not in written()
    assert "--expected" not in run(*EXPORT, "--offline", "--gradient", code=4).stderr
    assert "a recording of MXNet" in run(*EXPORT, "--offline", "--expected", "digits.npz").stdout
    run("mxnet", "verify", DIGITS, "model.onnx", "--offline", "--expected", "digits.npz")


def test_opset_and_half_precision():
    run(*EXPORT, "--opset", "11")
    assert onnx.load("model.onnx").opset_import[0].version == 11
    run(*EXPORT, "--fp16")
    assert onnx.TensorProto.FLOAT16 in {weight.data_type for weight in onnx.load("model.onnx").graph.initializer}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*EXPORT[:3], "-o", DIGITS / "digits-symbol.json", *EXPORT[5:]], "is one of the inputs"),
        ([*EXPORT, "--report", DIGITS / "digits-symbol.json"], "is not a report"),
        ([*EXPORT, "-o", "both.json", "--report", "both.json"], "both the model and the report"),
        ([*EXPORT, "-o", "mod\udce8le.onnx"], "the path is not UTF-8"),
        ([*EXPORT, "--reproducer", DIGITS / "train.py"], "is not a folder"),
        (["diff", DIGITS, DIGITS, "--option-a", "epoch=last"], "the option 'epoch' is 'last'"),
        ([*EXPORT, "--report", "report.pdf"], "must end in .html or .json"),
        ([*EXPORT[:5], "--input", "data:1,3,8,8"], "conv1"),
        ([*EXPORT[:5], "-i", "data:batch,1,28,28"], "given data: float32[batch, 1, 28, 28], which --input sets"),
        ([*EXPORT[:5], "-i", "data:batch,8,8,1", "--input-layout", "NHWC"], "8, 8, 1], which --input sets (what the"),
        ([*EXPORT, "--expected", DIGITS / "digits-symbol.json"], "not a whole .npz"),
        (["mxnet", "verify", DIGITS, DIGITS / "digits-symbol.json"], "is not an ONNX model"),
        (["mxnet", "verify", "model.onnx", DIGITS], "the source model first, and the ONNX file second"),
        (["inspect", "absent.onnx"], "cannot read 'absent.onnx'"),
        (["replay", "."], "is not a reproducer"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    result = run(*arguments, "--json", code=2)
    assert len(result.stderr.splitlines()) == 1 and message in result.stderr and not written()
    assert message in json.loads(result.stdout)["reason"]


def test_a_plugin_file_is_not_written_over():
    Path("wrong.py").write_text(WRONG)
    assert "is one of the inputs" in run(*EXPORT, "-o", "wrong.py", "--plugin", "wrong.py", code=2).stderr


def test_a_new_framework_cannot_hide_a_command():
    assert "another name" in run("plugins", "new", "batch", "--kind", "framework", code=2).stderr


def test_a_closed_pipe_or_a_plain_terminal_does_not_change_the_exit_code():
    command, ascii_only = [sys.executable, "-m", "onnxport", "plugins", "new"], {"PYTHONIOENCODING": "ascii"}
    shown = subprocess.check_output([*command, "one", "--folder", "mod\u00e8le"], env=os.environ | ascii_only)
    assert rb"mod\xe8le" in shown
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*command, "two"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_listings():
    assert run("--version").stdout.startswith("onnxport ")
    assert {"core", "mxnet", "torch"} <= {row["name"] for row in json.loads(run("plugins", "--json").stdout)}
    assert {"op": "Convolution", "plugin": "mxnet", "refused": None} in json.loads(run("mxnet", "ops", "--json").stdout)
    assert "3,754 parameters" in run("inspect", DIGITS, "-i", "data:1,1,8,8").stdout


def test_a_full_disk_leaves_nothing():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    command = [sys.executable, "-B", "-m", "onnxport", *EXPORT, "--no-verify"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert done.returncode == 2 and done.stderr.startswith("error: cannot write 'model.onnx'") and not written()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(stop, tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "stop.py"
    plugin.write_text(
        "import signal, onnxport, onnxport.plugin\n"
        "@onnxport.hookimpl\n"
        "def onnxport_checks():\n"
        f"    return [onnxport.plugin.Check('stop', lambda path: signal.raise_signal({int(stop)}))]\n"
    )
    assert run(*EXPORT, "--plugin", plugin, code=130).stderr == "error: interrupted; nothing was written\n"
    assert not written()


def test_plugins_shows_overrides_and_doctor_shows_components():
    Path("wrong.py").write_text(WRONG)
    assert "overrides Activation from mxnet" in run("plugins", "--plugin", "wrong.py").stdout
    found = {row["name"]: row["found"] for row in json.loads(run("doctor", "--json").stdout)}
    assert found["onnx"] == onnx.__version__ and {"libmxnet 1.9.1", "torch", "apache-tvm"} <= found.keys()


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--target", "opencv@4.99"], "choose another version"),
        pytest.param(
            ["--target", "tensorrt", "--strict"],
            "leave out --strict",
            marks=pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="it would run on the GPU"),
        ),
    ],
)
def test_a_recording_is_not_offered_for_a_missing_target(flags, remedy, monkeypatch):
    run(*EXPORT)  # MXNet may have to be fetched first.
    monkeypatch.setenv("ONNXPORT_OFFLINE", "1")
    shown = run(*EXPORT, *flags, code=4).output
    assert remedy in shown and "--no-verify" in shown and "--expected" not in shown


@pytest.mark.parametrize("command", ["", "mxnet", "mxnet export", "torch verify", "batch", "plugins", "plugins new"])
def test_help_has_no_python_types_and_cuts_nothing(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = run(*command.split(), "--help").stdout.partition("\n")[2]
    assert not re.search(r"<\w|\.\.\.|\u2026", shown)
    assert command != "mxnet export" or ("NAME:SHAPE[:DTYPE]" in shown and "Verification:" in shown)


def test_no_command_gets_the_help_and_half_a_command_gets_the_whole():
    assert "Commands:" in run(code=2).output
    shown = run("verify", "a", "b", code=2).stderr
    assert "mxnet verify" in shown and "torch verify" in shown
    assert "torch import" not in run("import", code=2).stderr
    assert "Did you mean 'batch'" in run("bach", code=2).stderr
