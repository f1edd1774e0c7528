"""`onnxport mxnet export` on the example checkpoint, as people call it and as they break it."""

import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from onnxport._cli.app import build_app
from onnxport_mxnet import get_model_metadata
from tests.mxnet_plugin.checkpoints import DIGITS_PARAMS, DIGITS_SYMBOL, FIXTURES

SYMBOL, PARAMS = "mes modèles/réseau 1-symbol.json", "mes modèles/réseau 1-0020.params"
SHAPE = ["--input", "data:batch,1,8,8"]
EARLIER = b"an earlier export"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(SYMBOL).parent.mkdir()
    shutil.copy(DIGITS_SYMBOL, SYMBOL)
    shutil.copy(DIGITS_PARAMS, PARAMS)
    Path("out").mkdir()
    Path("out/model.onnx").write_bytes(EARLIER)


def export(*arguments, out="out/model.onnx"):
    return CliRunner().invoke(build_app(), ["mxnet", "export", *arguments, "-o", out], catch_exceptions=False)


def assert_one_line_and_no_output(stderr, message):
    [line] = stderr.strip().splitlines()
    assert message in line
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {"model.onnx": EARLIER}


def test_cut_is_verified():
    result = export("mes modèles", *SHAPE, "--epoch", "20", "--output", "fc1", "--output", "pool1_output")
    assert result.exit_code == 0, result.output
    assert "Verified against MXNet" in result.output
    assert get_model_metadata("out/model.onnx")["output_tensor_data"] == [("fc1", (0, 32)), ("pool1", (0, 8, 4, 4))]


@pytest.mark.parametrize("shape", ["data:2,1,8,8", "data:2x1x8x8", "data:(2, 1, 8, 8)", "2,1,8,8:float32"])
def test_ways_to_type_a_shape(shape):
    assert export(PARAMS, "--input", shape, "--no-verify").exit_code == 0
    assert get_model_metadata("out/model.onnx")["input_tensor_data"] == [("data", (2, 1, 8, 8), 1)]


def cyclic():
    document = json.loads(DIGITS_SYMBOL.read_text())
    document["nodes"][3]["inputs"][0] = document["heads"][0]
    return json.dumps(document).encode()


TERABYTES = struct.pack("<3Q3I3i", 0x112, 0, 1, 2, 2**20, 2**20, 1, 0, 0)
BAD_FILES = {
    "ends early": (SYMBOL, DIGITS_SYMBOL.read_bytes()[:2000]),
    "is truncated": (PARAMS, DIGITS_PARAMS.read_bytes()[:9000]),
    "holds weights": (SYMBOL, DIGITS_PARAMS.read_bytes()),
    "git lfs pull": (PARAMS, b"version https://git-lfs.github.com/spec/v1\n"),
    "from another model": (PARAMS, (FIXTURES / "square-0000.params").read_bytes()),
    "'fc1_bias'": (PARAMS, DIGITS_PARAMS.read_bytes().replace(b"fc1_bias", b"fc9_bias")),
    "has a cycle": (SYMBOL, cyclic()),
    "4,398,046,511,104 bytes": (PARAMS, TERABYTES),
}


@pytest.mark.parametrize(("message", "change"), BAD_FILES.items(), ids=BAD_FILES)
def test_bad_file(message, change):
    Path(change[0]).write_bytes(change[1])
    result = export(SYMBOL, *SHAPE)
    assert result.exit_code == 2
    assert_one_line_and_no_output(result.stderr, message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([PARAMS, "--params", SYMBOL, *SHAPE], "swapped"),
        ([SYMBOL], "add --input data:batch,1,HEIGHT,WIDTH"),
        ([SYMBOL, "--input", "data:1,3,8,8"], "conv1"),
        ([SYMBOL, "--input", "data:1,1,28,28"], "fc1"),
        ([SYMBOL, "--input", "data:1,1,8,8,float32"], "put a colon before float32"),
        ([SYMBOL, "--input", "data:1,64"], "conv1"),
        ([SYMBOL, "--input", "data:1,1,8,8:float16"], "conv1"),
        ([SYMBOL, *SHAPE, "--output", "model.onnx"], "-o model.onnx"),
    ],
)
def test_bad_arguments(arguments, message):
    result = export(*arguments)
    assert result.exit_code == 2
    assert_one_line_and_no_output(result.stderr, message)


def test_source_is_never_overwritten():
    assert export(SYMBOL, *SHAPE, "--no-verify", out=PARAMS).exit_code == 2
    assert Path(PARAMS).read_bytes() == DIGITS_PARAMS.read_bytes()


def run_process(*arguments, **options):
    command = [sys.executable, "-B", "-c", "from onnxport._cli import main; main()", "mxnet", "export", SYMBOL, *SHAPE]
    return subprocess.run([*command, "-o", "out/model.onnx", *arguments], capture_output=True, text=True, **options)


def test_no_room_for_the_output():
    resource = pytest.importorskip("resource")
    result = run_process("--no-verify", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert result.returncode == 2
    assert_one_line_and_no_output(result.stderr, "model.onnx")


INTERRUPTING_PLUGIN = """
import signal
from onnxport import hookimpl
from onnxport.plugin import Check

@hookimpl
def onnxport_checks():
    return [Check("interrupt", lambda path: signal.raise_signal(signal.SIGINT))]
"""


def test_ctrl_c_once_the_file_is_written():
    Path("interrupt.py").write_text(INTERRUPTING_PLUGIN)
    result = run_process("--plugin", "interrupt.py")
    assert result.returncode == 130
    assert_one_line_and_no_output(result.stderr.lower(), "interrupted")
