import dataclasses
import importlib

import numpy as np
import pytest
from typer.testing import CliRunner

import onnxport
from onnxport import translates
from onnxport._cli.framework_commands import framework_app
from onnxport._plugins.manager import Plugins
from onnxport.plugin import Framework, flag, refuses
from tests.core import toy

INPUTS = {"x": (2,)}


def export(*layers, extra=(), **options):
    return onnxport.export(toy.Model(*layers), INPUTS, verify=False, plugins=[toy, *extra], **options)


def test_every_unsupported_op_is_listed_at_once():
    layers = [("a", "fft", ["x"]), ("b", "exp", ["a"], {"base": 2}), ("c", "fft", ["b"]), ("d", "svd", ["c"])]
    with pytest.raises(onnxport.UnsupportedError) as caught:
        export(*layers, extra=[refuses("svd", reason="it iterates")])
    assert str(caught.value).splitlines() == [
        "3 ops cannot be exported:",
        "  exp (1 node: b): its attribute 'base' is not supported",
        "  fft (2 nodes: a, c): no translator; you can supply one with --plugin",
        "  svd (1 node: d): it iterates",
    ]


def test_replacing_a_translator_is_explicit():
    with pytest.raises(
        onnxport.PluginError, match=r"both 'tests.core.toy' and '<lambda>' translate exp.*override=True"
    ):
        export(("y", "exp", ["x"]), extra=[translates("exp")(lambda op, x: -x)])
    program = export(("y", "exp", ["x"]), extra=[translates("toy::exp", override=True)(lambda op, x: -x)])
    assert program(np.float32([1, 2]))[0].tolist() == [-1, -2]


def test_a_file_of_translators_is_a_plugin(tmp_path):
    file = tmp_path / "mes opérations.py"
    file.write_text(
        "import onnxport\n@onnxport.translates('twice', ignores=['hint'])\ndef twice(op, x): return x + x\n"
    )
    program = export(("y", "twice", ["x"], {"hint": 1}), extra=[file])
    assert program(x=np.float32([1, 2]))[0].tolist() == [2, 4]
    assert [(route.op, route.plugin) for route in program.report.routes] == [("twice", file.name)]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent", "failed to load: ModuleNotFoundError"),
        ("import onnxport\n@onnxport.hookimpl\ndef onnxport_typo(): pass", "unknown hook 'onnxport_typo'"),
        (
            "import onnxport\n@onnxport.translates('exp', override=True)\ndef exp(op, x): return 1 / 0",
            r"layer 'y' \(exp\): the translator from 'bad.py' failed: ZeroDivisionError",
        ),
    ],
)
def test_a_bad_plugin_file_is_named(code, message, tmp_path):
    (tmp_path / "bad.py").write_text(code)
    with pytest.raises(onnxport.PluginError, match=message):
        export(("y", "exp", ["x"]), extra=[tmp_path / "bad.py"])


def test_a_broken_installed_plugin_is_reported_and_the_rest_load(tmp_path, monkeypatch, caplog):
    info = tmp_path / "broken-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnxport]\nbroken = no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    plugins = Plugins()
    assert "no_such_module" in plugins.broken["broken"] and "'broken' is broken" in caplog.text
    assert "mxnet" in plugins.frameworks()


def test_nodes_keep_their_layers_names_and_provenance():
    graph = export(("first", "exp", ["x"]), ("second", "log", ["first"]), optimize=False).model.graph
    assert [(node.name, node.outputs[0].name, dict(node.metadata_props)) for node in graph] == [
        (name, name, {"onnxport.layer": name, "onnxport.op": op}) for name, op in (("first", "exp"), ("second", "log"))
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": 7}, "opset 7 is not supported"),
        ({"opst": 17}, "unknown option 'opst'"),
        ({"runtimes": ["abacus"]}, "there is no runtime 'abacus'"),
        ({"framework": "caffe"}, "no plugin provides the framework 'caffe'"),
        ({"rtol": float("nan")}, "rtol is nan"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(("y", "exp", ["x"]), **options)


def test_a_plugin_for_a_newer_hook_api_is_refused(tmp_path):
    (tmp_path / "future.py").write_text("ONNXPORT_API = 3")
    with pytest.raises(onnxport.PluginError, match="needs hook API 3, but this onnxport has API 2"):
        Plugins([tmp_path / "future.py"])


def test_a_framework_keeps_its_own_option_beside_a_shared_one_of_that_name():
    @dataclasses.dataclass
    class Options:
        gradient: str = dataclasses.field(default="none", metadata=flag(str, "--gradient", "Of colours."))

    class Painter:
        @onnxport.hookimpl
        def onnxport_frameworks(self):
            return [framework]

        @onnxport.hookimpl
        def onnxport_capture(self, options):
            raise onnxport.InputError(f"got {options.gradient}")

    framework = Framework("paint", "Paintings.", "A painting.", lambda model: False, Options)
    with pytest.raises(onnxport.InputError, match="got blue"):
        onnxport.export("sky", framework="paint", gradient="blue", plugins=[Painter()])
    assert "Of colours." in CliRunner().invoke(framework_app(framework), ["export", "--help"]).output
