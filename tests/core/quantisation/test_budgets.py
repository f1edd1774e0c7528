"""What a lossy export may cost, the search that keeps it there, and what the report says."""

import numpy as np
import pytest

import onnxport
from onnxport import translates
from onnxport.plugin import Bundle, Pass, capture, export_bundle
from tests.core import toy
from tests.core.quantisation.models import PLUGINS, error, export, loaded, normal, ops, perceptron
from tests.core.test_lossy import Passes, mismatch

INPUTS, DATA = {"x": ("batch", 64)}, normal(200, 64)


def with_a_delicate_layer():
    """The third layer's large weights meet only zeros, and leave no precision for the weights that count."""
    model = perceptron()
    model.weights["w1"][:, ::16] = 0
    model.weights["w2"][::16] = 30
    return model


@pytest.mark.parametrize("options", [{"budget": "cosine=0.95"}, {"budget": "kl=0.02"}, {"budget": "top1=0.55"}, {}])
def test_the_search_keeps_the_layer_that_costs_most(options, tmp_path):
    model, path = with_a_delicate_layer(), tmp_path / "model.onnx"
    report = export(model, INPUTS, path, quantize="int4", data=DATA, **options).report
    layers = report.narrowing.layers
    assert max(layers, key=lambda each: each.cost).layer == "layer2" and layers[2].kept
    assert sum(each.precision == "int4 weights" for each in layers) >= 2
    assert error(loaded(path)[0], model, {"x": normal(50, 64, seed=1)}) < 0.3
    assert "with no layer kept precise" in str(report) and "more precise: 'layer2'" in str(report)


def test_a_tighter_budget_gives_up_more_size():
    reports = [
        export(perceptron(), INPUTS, quantize="int4", data=DATA, budget={"cosine": limit}).report
        for limit in (0.9, 0.995, 0.9999)
    ]
    sizes = [each.narrowing.bytes_after for each in reports]
    assert sizes[0] < sizes[1] < sizes[2] and reports[2].measures[0].value >= 0.9999


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("budget", ["cosine=1", "kl=0"])
def test_a_budget_that_only_the_float_model_meets_is_refused(budget, verify, tmp_path):
    options = {"quantize": "int8", "budget": budget, "verify": verify}
    report = mismatch(export, perceptron(), INPUTS, tmp_path / "model.onnx", **options)
    assert "the budget holds for no choice" in str(report) and not list(tmp_path.iterdir())


def test_the_default_refuses_a_ruined_output_behind_a_large_offset():
    weight = normal(64, 64, scale=0.01)
    weight[0], weight[1] = 1e4, -1e4
    layers = [
        ("both", "concat", ["x", "x", "rest"], {"axis": 1}),
        ("a", "matmul", ["both", "w"]),
        ("y", "add", ["a", "c"]),
    ]
    model = toy.Model(*layers, weights={"w": weight, "c": np.float32(100)})
    data = {"x": np.zeros((64, 1)), "rest": normal(64, 62)}
    report = mismatch(export, model, {"x": ("batch", 1), "rest": ("batch", 62)}, quantize="int4", data=data)
    assert {each.name for each in report.measures if not each.holds} == {"error"}


def test_a_translation_fault_cannot_hide_in_the_rounding():
    slightly_off = translates("tanh", override=True)(lambda op, x: op.Tanh(x) * (1 + 2.0**-13))
    options = {"quantize": "int4", "budget": "cosine=0.5", "plugins": [toy, slightly_off]}
    assert mismatch(onnxport.export, perceptron(), INPUTS, **options).diagnosis.stage == "translation"


def test_the_cost_is_measured_on_rows_that_calibration_did_not_see(tmp_path):
    model, seen, path = perceptron(), [], tmp_path / "model.onnx"
    spy = Passes(Pass("spy", lambda model, context: seen.extend(each["x"] for each in context.data), lossy=True))
    report = onnxport.export(model, INPUTS, path, quantize="int4", lossy="spy", data=DATA, plugins=[toy, spy]).report
    unseen = {"x": DATA[~np.isin(DATA[:, 0], np.concatenate(seen)[:, 0])]}
    ours, theirs = loaded(path)[0].run(None, unseen)[0], toy.Reference(model).run(unseen)[0]
    cosine = np.mean((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    (measured,) = [each for each in report.measures if each.name == "cosine"]
    assert measured.rows == len(ours) == 100 and measured.value == pytest.approx(cosine, abs=1e-6)
    assert "your data that calibration did not see" in str(report) and "times as fast" in str(report)


def test_drawn_inputs_are_called_so_and_a_recording_serves_as_the_original(tmp_path):
    assert "drawn inputs, not real ones" in str(export(perceptron(), INPUTS, quantize="int8").report)
    onnxport.record(perceptron(), INPUTS, tmp_path / "run.npz", plugins=[toy])
    report = export(perceptron(), INPUTS, quantize="int8", expected=tmp_path / "run.npz").report
    assert report.verified and 0.999 < report.measures[0].value < 1


def test_a_budget_is_measured_without_a_lossy_pass_too():
    report = export(perceptron(), INPUTS, budget="cosine=0.999").report
    assert report.compared and report.narrowing is None and report.measures[0].value > 0.999999
    mismatch(export, perceptron(), INPUTS, budget="error=0")


def test_a_quantised_file_is_a_mismatch_until_there_is_a_budget(tmp_path):
    model, path = perceptron(), tmp_path / "model.onnx"
    export(model, INPUTS, path, quantize="int4", target="onnxruntime")
    for command in (onnxport.verify, onnxport.compare):
        assert "the file is quantised" in str(mismatch(command, model, path, INPUTS, plugins=[toy]))
        assert "within a budget" in str(command(model, path, INPUTS, budget="cosine=0.95", plugins=[toy]))


def test_labels_are_measured_by_their_agreement():
    model = perceptron(depth=1)
    model = toy.Model(*model.layers, ("y", "argmax", ["layer0"], {"axis": 1}), weights=model.weights)
    (measured,) = export(model, INPUTS, quantize="int8", data=DATA).report.measures
    assert measured.name == "top1" and 0.9 <= measured.value <= 1


def test_float16_leaves_out_a_layer_that_overflows():
    weights = {"up": normal(64, 64, scale=2e4), "down": normal(64, 64, seed=1, scale=1e-4), "w": normal(64, 64) / 8}
    weights["up"] = weights["up"].clip(-6e4, 6e4)
    layers = [("large", "matmul", ["x", "up"]), ("small", "matmul", ["large", "down"]), ("y", "matmul", ["small", "w"])]
    program = export(toy.Model(*layers, weights=weights), INPUTS, fp16=True)
    dtypes = [node.outputs[0].dtype.name for node in program.model.graph if node.op_type == "MatMul"]
    assert dtypes == ["FLOAT", "FLOAT", "FLOAT16"] and "overflow float16" in str(program.report)


def test_float16_meets_a_budget_by_keeping_the_layer_that_cancels():
    model = perceptron()
    model.weights["w0"][:32] += 300
    model.weights["w0"][32:] -= 300
    data = np.tile(normal(100, 32), 2)
    report = export(model, INPUTS, fp16=True, data=data, budget="cosine=0.9999").report
    assert [each.precision for each in report.narrowing.layers] == ["float32", "float16", "float16", "float16"]


def test_the_page_plots_the_cost_and_the_stored_report_keeps_it():
    report = export(with_a_delicate_layer(), INPUTS, quantize="int4", data=DATA).report
    page = report.to_html()
    assert "Cost by layer" in page and page.count("<rect") == 4 and 'class="kept"' in page
    stored = onnxport.Report.from_json(report.to_json())
    assert (stored.narrowing, stored.measures, stored.to_html()) == (report.narrowing, report.measures, page)


def test_a_bundle_is_calibrated_and_priced_as_a_whole(tmp_path):
    models = {"front.onnx": with_a_delicate_layer(), "back.onnx": perceptron(depth=2)}

    def sample(rows):
        return lambda call: {"logits": call("back.onnx", {"x": call("front.onnx", {"x": rows})["layer3"]})["layer1"]}

    graphs = {name: capture(model, INPUTS, plugins=PLUGINS) for name, model in models.items()}
    samples = [sample(rows) for rows in np.split(DATA, 4)]
    bundle = Bundle(graphs, scenario=samples[0], samples=lambda: samples, budget={"kl": 0.02})
    report = export_bundle(bundle, tmp_path / "out", quantize="int4", plugins=PLUGINS)
    (measured,) = report.measures
    assert (measured.output, measured.name, measured.rows) == ("logits", "kl", 100) and measured.value <= 0.02
    assert max(report.narrowing.layers, key=lambda each: each.cost).layer == "front.onnx: layer2"
    assert loaded(tmp_path / "out/back.onnx")[1]["MatMulNBits"] == 2
    mismatch(export_bundle, bundle, tmp_path / "other", quantize="int4", budget="kl=0", plugins=PLUGINS)
    assert export_bundle(Bundle(graphs), tmp_path / "bare", quantize="int8", plugins=PLUGINS).verified


def test_a_model_without_weights_says_that_nothing_was_quantised():
    program = export(toy.Model(("y", "tanh", ["x"])), INPUTS, quantize="int8")
    assert ops(program.model) == {"Tanh": 1} and "nothing was quantised" in str(program.report)
