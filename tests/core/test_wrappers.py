"""pluggy's wrappers, in both styles, work on every hook."""

import types

import pytest
import typer
from typer.testing import CliRunner

import onnxport
from onnxport._cli.app import build_app
from onnxport._plugins import hookspecs
from onnxport._plugins.manager import Plugins
from onnxport.plugin import Check, Finding
from tests.core import toy

HOOKS = [name for name in vars(hookspecs) if name.startswith("onnxport_")]
MODEL, INPUTS = toy.Model(("y", "tanh", ["x"])), {"x": (3,)}


def new_style(change):
    @onnxport.hookimpl(wrapper=True)
    def wrapper():
        return change((yield))

    return wrapper


def old_style(change):
    @onnxport.hookimpl(hookwrapper=True)
    def wrapper():
        outcome = yield
        if outcome.exception is None:
            outcome.force_result(change(outcome.get_result()))

    return wrapper


def plugin_of(**hooks):
    module = types.ModuleType("wrappers")
    vars(module).update(hooks)
    return module


class Uncapturable:
    @onnxport.hookimpl
    def onnxport_capture(self):
        raise onnxport.UnsupportedError("it is too dynamic")


both_styles = pytest.mark.parametrize("style", [new_style, old_style])


@both_styles
def test_every_hook_passes_through_a_wrapper(style, tmp_path):
    seen = set()

    def noting(hook):
        return style(lambda results: seen.add(hook) or results)

    wrappers, path = plugin_of(**{hook: noting(hook) for hook in HOOKS}), tmp_path / "model.onnx"
    assert onnxport.export(MODEL, INPUTS, path, target="onnxruntime", plugins=[toy, wrappers]).report.verified
    with pytest.raises(onnxport.UnsupportedError, match="too dynamic"):
        onnxport.verify(MODEL, path, plugins=[toy, Uncapturable(), wrappers])
    # Only installed plugins reach these from the command line.
    assert Plugins([wrappers]).libraries().keys() == Plugins().libraries().keys()
    assert Plugins([wrappers]).all("onnxport_components") == Plugins().all("onnxport_components")
    Plugins([wrappers]).all("onnxport_commands", app=typer.Typer())
    assert seen == set(HOOKS)


@both_styles
@pytest.mark.parametrize(
    ("hook", "change", "error", "message"),
    [
        ("frameworks", lambda results: [], onnxport.InputError, "no plugin recognises"),
        ("capture", lambda capture: None, onnxport.PluginError, "no plugin captures"),
        ("translators", lambda results: [], onnxport.UnsupportedError, "tanh .* no translator"),
        ("reference", lambda _: toy.Reference(toy.Model(("y", "exp", ["x"]))), onnxport.MismatchError, "output 'y'"),
        ("runtimes", lambda results: [], onnxport.InputError, "no runtime 'onnxruntime'"),
        ("checks", lambda results: [[Check("taste", lambda _: "ugly")]], onnxport.MismatchError, "taste rejects"),
        ("judge", lambda results: [[Finding("y", "differs", "on a whim")]], onnxport.MismatchError, "on a whim"),
        ("judge", lambda results: [Finding("y", "agrees")], onnxport.PluginError, "did not return a list of lists"),
        ("judge", lambda results: [[Finding("z", "agrees")]], onnxport.PluginError, "the outputs are: y"),
        ("judge", lambda results: [[True]], onnxport.PluginError, "it must give Findings"),
        ("probes", lambda results: [[{"x": 1}]], onnxport.PluginError, "does not fit"),
    ],
)
def test_what_a_wrapper_returns_counts(style, hook, change, error, message):
    with pytest.raises(error, match=message):
        onnxport.export(MODEL, INPUTS, plugins=[toy, plugin_of(**{f"onnxport_{hook}": style(change)})])


def test_what_a_wrapper_adds_is_listed(tmp_path):
    file = tmp_path / "wrappers.py"
    file.write_text(
        "import onnxport.plugin\n"
        "@onnxport.hookimpl(wrapper=True)\n"
        "def onnxport_checks():\n"
        "    return [*(yield), [onnxport.plugin.Check('taste', print)]]\n"
    )
    result = CliRunner().invoke(build_app(), ["plugins", "--plugin", str(file)])
    assert result.exit_code == 0 and "a hook wrapper\n  check taste" in result.stdout
