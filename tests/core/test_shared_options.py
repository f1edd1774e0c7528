"""`--strict`, and the frameworks whose own options have the names of newer shared ones."""

import dataclasses
import json

import pytest
from typer.testing import CliRunner

import onnxport
from onnxport._cli.app import build_app
from onnxport._cli.framework_commands import framework_app
from onnxport.plugin import Framework
from onnxport.testing import assert_parity
from tests.core import toy

# A plugin file whose models have names. Nothing that is fed to `silent` shows in its output.
NAMED_MODELS = """
import numpy as np
import onnxport
from onnxport.plugin import Framework
from tests.core import toy
from tests.core.toy import onnxport_reference, onnxport_translators

MODELS = {
    "lively": toy.Model(("y", "tanh", ["x"])),
    "silent": toy.Model(("y", "mul", ["x", "zero"]), weights={"zero": np.zeros(4, np.float32)}),
}

@onnxport.hookimpl
def onnxport_frameworks():
    return [Framework("toy", "Toys.", "A name.", MODELS.__contains__)]

@onnxport.hookimpl
def onnxport_capture(framework, model):
    return toy.onnxport_capture(framework, MODELS[model], {"x": (3, 4)})
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
    (tmp_path / "models.py").write_text(NAMED_MODELS)
    return "models.py"


def test_strict_refuses_a_weak_check_on_the_command_line(plugin, tmp_path):
    def run(line):
        app = framework_app(toy.onnxport_frameworks()[0])
        return CliRunner().invoke(app, [*line.split(), "--plugin", plugin])

    refused = run("export silent -o model.onnx --strict")
    assert refused.exit_code == 4 and not (tmp_path / "model.onnx").exists()
    assert "the check of the output 'y' is weak" in refused.stdout
    assert "Nothing was written. Give real inputs with --data, or leave out --strict" in refused.stderr
    assert run("export lively -o lively.onnx --strict").exit_code == 0
    assert "but weakly" in run("export silent -o model.onnx").stdout
    assert [run(f"verify silent model.onnx {flag}").exit_code for flag in ("", "--strict")] == [0, 4]
    compare = ["compare", "silent", "model.onnx", "--plugin", plugin]
    assert [CliRunner().invoke(build_app(), compare + flag).exit_code for flag in ([], ["--strict"])] == [0, 4]


def test_strict_refuses_a_weak_check_in_assert_parity(plugin):
    program = onnxport.export("silent", plugins=[plugin])
    for exported in (None, program):
        assert assert_parity("silent", exported=exported, plugins=[plugin]).weak_outputs
        with pytest.raises(onnxport.NotVerifiedError, match="is weak"):
            assert_parity("silent", exported=exported, plugins=[plugin], strict=True)


def test_strict_refuses_a_weak_check_in_a_batch(plugin, tmp_path):
    tables = ['source = "lively"', 'source = "silent"', 'source = "silent"\nname = "marked"\nstrict = true']
    (tmp_path / "store.toml").write_text("".join(f"[[model]]\n{table}\n" for table in tables))

    def statuses(*flags):
        line = ["batch", "store.toml", "-o", "out", "-j", "1", "--json", "--plugin", plugin, *flags]
        result = CliRunner().invoke(build_app(), line)
        assert result.exit_code == 4
        return [each["status"] for each in json.loads(result.stdout)["models"]]

    assert statuses() == ["verified", "verified", "not verified"]
    assert not (tmp_path / "out/marked.onnx").exists()
    assert statuses("--strict") == ["verified", "not verified", "not verified"]


def test_strict_refuses_a_weak_check_of_an_import(plugin, tmp_path):
    onnxport.export("silent", path="silent.onnx", plugins=[plugin])
    result = CliRunner().invoke(build_app(), ["mxnet", "import", "silent.onnx", "-o", "imported", "--strict"])
    assert result.exit_code == 4 and "leave out --strict" in result.stderr and not list(tmp_path.glob("imported*"))


OWN_OPTIONS = """
import dataclasses
import onnxport
from onnxport.plugin import Framework, flag

field = dataclasses.field(default="unset", metadata=flag(str, "--{flag}", "The painter's own."))
FRAMEWORK = Framework("paint", "", "", "sky".__eq__, dataclasses.make_dataclass("Options", [("{name}", str, field)]))

@onnxport.hookimpl
def onnxport_frameworks():
    return [FRAMEWORK]

@onnxport.hookimpl
def onnxport_capture(options):
    raise onnxport.InputError("got " + options.{name})
"""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shared", ["strict", "target", "budget", "lossy", "quantize"])
@pytest.mark.parametrize("name", [None, "colour"], ids=["same keyword", "same flag only"])
def test_a_frameworks_own_option_goes_before_a_newer_shared_one(shared, name, plugin, tmp_path):
    name = name or shared
    onnxport.export("lively", path="some.onnx", verify=False, plugins=[plugin])
    (tmp_path / "paint.py").write_text(code := OWN_OPTIONS.format(name=name, flag=shared))
    own = {name: "blue"}
    for call in (
        lambda: onnxport.export("sky", plugins=["paint.py"], **own),
        lambda: onnxport.verify("sky", "some.onnx", plugins=["paint.py"], **own),
        lambda: onnxport.record("sky", None, "some.npz", plugins=["paint.py"], **own),
        lambda: onnxport.compare("sky", "some.onnx", first_options=own, strict=True, plugins=["paint.py"]),
    ):
        with pytest.raises(onnxport.InputError, match="got blue"):
            call()
    exec(code, module := {})
    for line in ("export sky -o out.onnx", "verify sky some.onnx", "record sky -o some.npz", "inspect sky"):
        arguments = [*line.split(), f"--{shared}", "blue", "--plugin", "paint.py"]
        assert "got blue" in CliRunner().invoke(framework_app(module["FRAMEWORK"]), arguments).stderr


def test_a_shared_flag_never_lands_in_an_option_that_has_no_flag():
    options = dataclasses.make_dataclass("Options", [("strict", bool, False)])
    app = framework_app(Framework("paint", "", "", bool, options))
    result = CliRunner().invoke(app, ["export", "sky", "-o", "out.onnx", "--strict"])
    assert result.exit_code == 2 and "No such option" in result.stderr
