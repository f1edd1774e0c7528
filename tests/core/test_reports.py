import os
import re
import shutil
import subprocess

import pytest

import onnxport
from tests.core import toy

MARKUP = '<img src=x onerror="document.title=1">\x1b[31m[bold]'


@pytest.fixture(scope="module")
def report():
    model = toy.Model(("first", "exp", ["x"]), (MARKUP, "tanh", ["first"]), ("last", "log", [MARKUP]))
    wrong = onnxport.translates("tanh", override=True)(lambda op, x: op.Sigmoid(x))
    with pytest.raises(onnxport.MismatchError) as caught:
        onnxport.export(model, {"x": (3, 4)}, plugins=[toy, wrong])
    return caught.value.report


def test_a_layers_name_cannot_drive_the_terminal(report):
    assert "\x1b" not in str(report) and r"\x1b[31m[bold]" in str(report)


def test_the_page_fetches_nothing_and_runs_nothing(report):
    tags = set(re.findall(r"<(\w+)", report.to_html()))
    assert {"svg", "circle", "table"} <= tags and not tags & {"script", "img", "link", "iframe"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_chromium_shows_names_as_text(report, tmp_path):
    (page := tmp_path / "report.html").write_text(report.to_html(), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>onnxport: mismatch</title>" in dom and "<img" not in dom and "layer '&lt;img src=x" in dom
    assert dom.count("<circle") == 3 and len(re.findall(r'<circle[^>]*"faulty"', dom)) == 1


def test_a_passing_export_gives_errors_by_layer_on_request():
    model = toy.Model(("first", "exp", ["x"]), ("last", "tanh", ["first"]))
    layers = onnxport.export(model, {"x": (3,)}, plugins=[toy], per_layer=True).report.layers
    assert [(each.layer, each.faulty) for each in layers] == [("first", False), ("last", False)]


def test_the_pytest_plugin_shows_the_report_and_keeps_the_page(pytester):
    pytester.makepyfile("""
        import onnxport
        from tests.core import toy

        MODEL = toy.Model(("layer", "tanh", ["x"]))

        def test_right(assert_parity):
            assert assert_parity(MODEL, {"x": (3,)}, plugins=[toy]).verified

        def test_wrong(assert_parity):
            wrong = onnxport.translates("tanh", override=True)(lambda op, x: x)
            assert_parity(MODEL, {"x": (3,)}, plugins=[toy, wrong])
    """)
    result = pytester.runpytest_inprocess("--onnxport-reports=kept")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([">*assert_parity(MODEL*", "E*first fault layer 'layer': tanh", "E*report*.html"])
    assert "_pipeline.py" not in result.stdout.str()
    assert sorted(path.suffix for path in (pytester.path / "kept").rglob("*.*")) == [".html", ".npz", ".onnx"]
