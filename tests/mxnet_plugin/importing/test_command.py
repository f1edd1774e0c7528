"""`onnxport mxnet import` and `import_model`, without MXNet's Python package."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport_mxnet import export_model, import_model
from tests.mxnet_plugin.checkpoints import DIGITS
from tests.mxnet_plugin.importing.models import normal, parsed, saved
from tests.test_cli import run, scratch, written  # noqa: F401

IMPORT = ("mxnet", "import", "model.onnx", "-o", "back")
FILES = ["back-0000.params", "back-symbol.json"]
PLUGIN = """
from onnxport import translates

@translates("onnx::Tanh", override=True)
def wrong(op, x):
    return op.Softsign(x)

@translates("local::Twice")
def twice(op, x):
    return op.custom("mxnet", "_mul_scalar", [x], [(x.dtype, x.dims)], scalar="2")
"""


def model(text="a (float[2, 3] x) => (float[2, 3] y) { e = Exp(x)  t = Tanh(e)  y = Neg(t) }"):
    return saved(parsed(text), "model.onnx")


def test_an_export_comes_back_verified():
    onnxport.export(DIGITS, {"data": ("batch", 1, 8, 8)}, "model.onnx", verify=False)
    assert "--input data:1,1,8,8" in run(*IMPORT, code=2).output
    output = run(*IMPORT, "--input", "data:5,1,8,8", "--report", "report.json", "--report", "report.html").stdout
    assert "Verified against model.onnx in ONNX Runtime" in output and "MXNet 1.9.1" in output
    assert written() == [*FILES, "model.onnx", "report.html", "report.json"]
    assert onnxport.Report.from_json(Path("report.json").read_text()).verified
    assert onnxport.compare(DIGITS, "back", {"data": (5, 1, 8, 8)}).verified


def test_a_mismatch_leaves_the_earlier_files_alone():
    model()
    run(*IMPORT, "--no-verify")
    earlier = [Path(name).read_bytes() for name in FILES]
    Path("wrong.py").write_text(PLUGIN)
    report = json.loads(run(*IMPORT, "--plugin", "wrong.py", "--json", code=1).stdout)
    assert report["status"] == "mismatch" and "'t' (Tanh)" in report["diagnosis"]["detail"]
    assert [Path(name).read_bytes() for name in FILES] == earlier
    assert [name for name in written() if name != "__pycache__"] == [*FILES, "model.onnx", "wrong.py"]


def test_all_unsupported_ops_are_listed_at_once():
    model("""a (float[2, 3] x) => (y) { a = Relu<volume = 11>(x)  b = local.Twice(a)  c = NonZero(b)  d = STFT(c, c)
        y = Abs(d)  unused = Unique(x) }""")
    failure = json.loads(run(*IMPORT, "--json", code=3).stdout)
    assert [op["op"] for op in failure["unsupported"]] == ["local::Twice", "onnx::NonZero", "onnx::Relu", "onnx::STFT"]
    assert "4 ops cannot be imported" in failure["reason"] and written() == ["model.onnx"]


def test_an_op_that_only_a_plugin_knows_cannot_be_verified():
    model("a (float[2, 3] x) => (float[2, 3] y) { y = local.Twice(x) }")
    Path("mine.py").write_text(PLUGIN)
    assert "--no-verify" in run(*IMPORT, "--plugin", "mine.py", code=4).output and FILES[0] not in written()
    run(*IMPORT, "--plugin", "mine.py", "--no-verify")
    assert onnxport.export("back")(np.ones((2, 3), "f4"))[0].tolist() == [[2] * 3] * 2


def test_without_mxnet_nothing_is_verified_or_written(tmp_path, monkeypatch):
    model()
    monkeypatch.setenv("ONNXPORT_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.delenv("ONNXPORT_MXNET_LIBRARY", raising=False)
    assert "not verified" in run(*IMPORT, "--offline", code=4).stdout and FILES[1] not in written()


def test_scalars_unused_inputs_and_odd_names():
    model("""a (float "arg:x", float[2] unused, bool[2] "maß/\t") => (float y, bool[2] z) {
        y = Exp("arg:x")  z = Not("maß/\t") }""")
    assert "No output needs 'unused'" in run("mxnet", "import", "model.onnx", "-o", "back-symbol.json").stdout
    assert written() == [*FILES, "model.onnx"]


def test_a_named_dimension_is_given_once():
    model("a (float[n, 2] x, float[n] y) => (z) { t = Transpose(x)  z = Add(t, y) }")
    assert "float32[2, 3]" in run(*IMPORT, "--input", "y:3").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx", "-o", "back"], "cannot read"),
        (["text.onnx", "-o", "back"], "not an ONNX model"),
        (["inner/outside.onnx", "-o", "back"], "outside its folder"),
        (["model.onnx", "-o", "inner"], "is a folder"),
        (["model.onnx", "-o", "nowhere/back"], "does not exist"),
        (["model.onnx", "-o", "taken"], "is a folder"),
        (["model.onnx", "-o", "back", "--input", "data:2,3"], "its inputs are: x"),
        (["model.onnx", "-o", "back", "--input", "x:4,3"], "does not fit"),
        (["model.onnx", "-o", "back", "--input", "x:2,3:int32"], "own dtype"),
        (["model.onnx", "-o", "back", "--report", "back-symbol.json"], "both the model and the report"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    model()
    Path("text.onnx").write_text("not a model")
    Path("inner").mkdir()
    Path("taken-0000.params").mkdir()
    outside = parsed("a (float[1] x) => (y) <float[1] w = {1}> { y = Add(x, w) }").model
    outside.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    outside.graph.initializer[0].external_data.add(key="location", value="../text.onnx")
    Path("inner/outside.onnx").write_bytes(outside.SerializeToString())
    before = written()
    assert message in run("mxnet", "import", *arguments, code=2).output and written() == before


def test_a_failed_rename_restores_both_files(monkeypatch):
    for name in FILES:
        Path(name).write_text("earlier")
    replace = Path.replace

    def failing(source, target):
        if source.name == "model-symbol.json":
            raise PermissionError(13, "Permission denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(onnxport.InputError, match="Permission denied"):
        import_model(model(), prefix="back")
    assert [Path(name).read_text() for name in FILES] == ["earlier"] * 2


def test_the_results_of_import_model_can_be_exported():
    original = onnxport.export(DIGITS, {"data": (2, 1, 8, 8)}, optimize=False, verify=False)
    original.save("model.onnx", external_data=True)
    sym, arguments, states = import_model("model.onnx", verify=True)
    assert sym.list_arguments()[0] == "data" and set(sym.list_arguments()[1:]) == arguments.keys()
    assert sym.list_auxiliary_states() == list(states) and len(sym.list_outputs()) == 1
    x = normal(2, 1, 8, 8)
    np.testing.assert_allclose(onnxport.export(sym, params=[arguments, states])(x), original(x), atol=1e-5)
    sym.save("back-symbol.json")
    export_model("back-symbol.json", arguments | states, [x.shape], onnx_file_path="again.onnx")
    assert onnxport.compare("model.onnx", "again.onnx").verified
