"""Files that earlier versions wrote. They are never regenerated: a new format adds files."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import onnxport
from tests.promises.running import EVERY_HOOK, RELEASE, STORED, command_line, load

FILES = RELEASE / "files"
DIGITS = "examples/digits"
tiny = load(EVERY_HOOK)


def assert_holds(loaded, stored, where="report"):
    """Each value of the JSON `stored` is in `loaded`, under the same names."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(loaded[key] if isinstance(loaded, dict) else getattr(loaded, key), value, f"{where}.{key}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(loaded, stored, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert loaded == stored, where


def opened_whole(stored):
    report = onnxport.Report.from_json(json.dumps(stored))
    contents = {key: value for key, value in stored.items() if key != "format"}
    assert_holds(report, contents)
    assert_holds(onnxport.Report.from_json(report.to_json()), contents)
    return report


def test_a_verified_report():
    report = opened_whole(json.loads((FILES / "verified.json").read_text()))
    assert report.verified and report.reference in str(report) and report.reference in report.to_html()


@pytest.mark.parametrize("path", [STORED / "report-1.json", FILES / "mismatch.json"], ids=lambda path: path.name)
def test_a_report_of_a_mismatch(path):
    report = opened_whole(json.loads(path.read_text()))
    assert (report.status, report.diagnosis.layer, len(report.layers)) == ("mismatch", "relu1", 13)
    assert report.probes[0].outputs[0].problem in str(report) and "relu1" in report.to_html()


def test_a_page_is_made_again_with_its_layers():
    """Only a browser reads a page, but the same report must still give one with as much on it."""
    report = onnxport.Report.from_json((FILES / "mismatch.json").read_text())
    stored, today = (FILES / "mismatch.html").read_text(), report.to_html()
    for page in (stored, today):
        assert re.search(r'<meta name="onnxport-format" content="\d+"', page) and "<script" not in page
        assert all(layer.layer in page and layer.op in page for layer in report.layers)


def test_a_recording_verifies_todays_export():
    report = onnxport.export(DIGITS, ["data:batch,1,8,8"], expected=STORED / "recording-1.npz").report
    assert report.verified and [probe.sizes["batch"] for probe in report.probes] == [2, 1, 3]


@pytest.mark.parametrize("name", ["cancelling", "float16", "bfloat16", "random"])
def test_every_probe_of_a_recording_is_used(name):
    with np.load(FILES / f"{name}.npz") as archive:
        header = json.loads(archive["header"].tobytes())
    report = onnxport.verify(None, FILES / f"{name}.onnx", expected=FILES / f"{name}.npz")
    assert report.verified and header["reference"] in report.reference
    assert_holds(report.probes, [{"label": each["label"], "sizes": each["sizes"]} for each in header["probes"]])
    assert name != "random" or report.weak_outputs


@pytest.mark.parametrize("name", ["cancelling", "float16", "bfloat16"])
def test_a_recording_still_fails_a_wrong_file(name):
    model = onnx.load(FILES / f"{name}.onnx")
    weight = model.graph.initializer[0]
    array = onnx.numpy_helper.to_array(weight)
    weight.CopyFrom(onnx.numpy_helper.from_array((array * 1.5).astype(array.dtype), weight.name))
    onnx.save(model, "wrong.onnx")
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(None, "wrong.onnx", expected=FILES / f"{name}.npz")


def test_the_noise_runs_of_a_recording_count():
    """The stored file passes with them, in a test above, and must fail once they are taken out."""
    with np.load(FILES / "cancelling.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    header["probes"] = [probe | {"noisy": [], "shaken": []} for probe in header["probes"]]
    np.savez("quiet.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(None, FILES / "cancelling.onnx", expected="quiet.npz")


def test_a_reproducer_fails_until_its_layer_is_put_right():
    folder = Path(shutil.copytree(FILES / "reproducer", "reproducer"))
    command_line("replay", folder, code=1)
    model = onnx.load(folder / "model.onnx")
    (node,) = model.graph.node
    node.op_type = "Relu"
    onnx.save(model, folder / "model.onnx")
    command_line("replay", folder)


@pytest.mark.parametrize("name", ["digits", "external"])
def test_an_exported_file_verifies_layer_by_layer(name):
    report = onnxport.verify(DIGITS, FILES / f"{name}.onnx", per_layer=True)
    nodes = onnx.load(FILES / f"{name}.onnx").graph.node
    layers = {each.value for node in nodes for each in node.metadata_props if each.key == "onnxport.layer"}
    assert report.verified and {"relu1", "fc1"} <= layers & {each.layer for each in report.layers}


def test_a_wrong_exported_file_is_traced_to_its_layer():
    with pytest.raises(onnxport.MismatchError) as raised:
        onnxport.verify(DIGITS, FILES / "leaky.onnx")
    assert raised.value.report.diagnosis.layer == "relu1"


def test_todays_export_has_the_same_metadata():
    def metadata(path):
        model = onnx.load(path)
        entries = [each for holder in (model, *model.graph.node) for each in holder.metadata_props]
        return {(each.key, each.value) for each in entries if each.key != "onnxport.format"}

    onnxport.export(DIGITS, ["data:batch,1,8,8"], "today.onnx", verify=False)
    assert metadata(FILES / "digits.onnx") <= metadata("today.onnx")


def test_an_export_replaces_a_stored_one_with_external_data():
    for path in FILES.glob("external.onnx*"):
        shutil.copy(path, ".")
    onnxport.export(tiny.PLAIN, path="external.onnx", external_data=True, plugins=[tiny])
    assert onnxport.verify(tiny.PLAIN, "external.onnx", plugins=[tiny]).verified


def test_the_reports_in_a_batchs_results():
    models = json.loads((FILES / "batch" / "batch.json").read_text())["models"]
    assert [opened_whole(each["report"]).status for each in models] == ["verified", "mismatch"]


def test_a_batch_goes_on_from_its_manifest_and_journal():
    def run():
        command_line("batch", "store.toml", "-o", "batch", "--jobs", "1", code=1)
        return json.loads(Path("batch/batch.json").read_text())["models"]

    def junit(folder):
        elements = ElementTree.parse(folder / "batch.xml").iterfind(".//testcase")
        return [(case.get("name"), [child.tag for child in case]) for case in elements]

    shutil.copytree(FILES / "batch", "batch")
    shutil.copy(FILES / "store.toml", ".")
    shutil.copy(RELEASE / "plugins" / "docs" / "verification" / "leaky.py", ".")
    stored = json.loads(Path("batch/batch.json").read_text())["models"]
    # The journal knows files by their time stamps, so its entry must not be believed of these copies.
    first = run()
    assert_holds(first, [{key: each[key] for key in ("name", "status", "exit_code", "unchanged")} for each in stored])
    assert stored[0].keys() <= first[0].keys() and junit(Path("batch")) == junit(FILES / "batch")
    assert first[0]["report"]["opset"] == 18 and first[0]["report"]["outputs"] == stored[0]["report"]["outputs"]
    assert [each["unchanged"] for each in run()] == [True, False]


def test_a_thinc_layer_predicts_and_trains():
    thinc = pytest.importorskip("thinc.api")
    from onnxport_thinc import ProgramWrapper

    layer, x = ProgramWrapper().from_disk(FILES / "thinc.bin"), np.float32([[1, -2, 3, -0.5]])
    a, b = np.float32([tiny.PLAIN["a"], tiny.PLAIN["b"]])
    y, backprop = layer.begin_update(x)
    np.testing.assert_allclose(y, np.maximum(x * (a - b), 0))
    np.testing.assert_allclose(backprop(np.ones_like(y)), (y > 0) * (a - b))
    layer.finish_update(thinc.SGD(0.1))
    assert ProgramWrapper().from_bytes(layer.to_bytes()).predict(x).sum() < y.sum()
