"""What a pass may change, what it may cost, and who is blamed."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx_ir import DataType

import onnxport
from onnxport import passes, translates
from onnxport.plugin import Pass
from tests.core import toy

RANDOM = np.random.default_rng(0)
INPUTS = {"x": ("batch", 16)}


def network():
    weights = {name: (RANDOM.normal(size=(16, 16)) / 4).astype(np.float32) for name in ("w1", "w2", "w3")}
    layers = [("first", "matmul", ["x", "w1"]), ("act", "tanh", ["first"]), ("second", "matmul", ["act", "w2"])]
    return toy.Model(*layers, ("rect", "relu", ["second"]), ("y", "matmul", ["rect", "w3"]), weights=weights)


class Passes:
    def __init__(self, *passes):
        self.passes = passes

    @onnxport.hookimpl
    def onnxport_passes(self):
        return self.passes


def export(model, *extra, inputs=INPUTS, path=None, **options):
    return onnxport.export(model, inputs, path, plugins=[toy, *extra], **options)


def mismatch(function, *arguments, **options):
    with pytest.raises(onnxport.MismatchError) as caught:
        function(*arguments, **options)
    return caught.value.report


def layer(model, name):
    return next(node for node in model.graph if node.name == name)


def scale_weight(model, name="second", factor=1.1):
    node = layer(model, name)
    array = node.inputs[1].const_value.numpy()
    passes.set_input(node, 1, passes.new_constant(model, "scaled", array * array.dtype.type(factor)))


def round_through(dtype):
    def run(model):
        model.meta["precision"] = model.metadata_props["precision"] = dtype.numpy().name
        passes.replace_node(model, layer(model, "act"), lambda op, x: op.cast(op.cast(op.Tanh(x), dtype), x.dtype))

    return run


def test_an_exact_pass_that_narrows_is_held_to_the_full_precision():
    diagnosis = mismatch(export, network(), Passes(Pass("sly", round_through(DataType.FLOAT16)))).diagnosis
    assert (diagnosis.pass_name, diagnosis.layer) == ("sly", "act")


@pytest.mark.parametrize("activation", ["Tanh", "Softsign"])
def test_a_cast_from_a_pass_does_not_earn_a_float64_model_the_tolerance_of_float32(activation):
    """ONNX Runtime has no float64 kernel for Softsign, but the core writes it out exactly."""
    functions = {"f": np.tanh if activation == "Tanh" else lambda x: x / (1 + np.abs(x))}
    model = toy.Model(("f", "f", ["x"]), ("y", "add", ["f", "f"]), functions=functions)
    translator = translates("f")(lambda op, x: op.emit(activation, x)[0])

    def narrow(model):
        def build(op, a, b):
            return op.cast(op.cast(a + b, DataType.FLOAT) * (1 + 2e-6), DataType.DOUBLE)

        passes.replace_node(model, layer(model, "y"), build)

    inputs = {"x": ((8, 8), "float64")}
    assert not any("Precision" in note for note in export(model, translator, inputs=inputs).report.notes)
    assert mismatch(export, model, translator, Passes(Pass("sly", narrow)), inputs=inputs).diagnosis.pass_name == "sly"


def test_a_pass_cannot_change_the_original_or_the_data_that_it_is_judged_by():
    def prune(model):
        layer(model, "second").inputs[1].const_value.numpy()[:8] = 0

    model = network()
    with pytest.raises(onnxport.PluginError, match=r"the pass 'prune' failed.*read-only"):
        export(model, Passes(Pass("prune", prune)))
    assert model.weights["w2"].all()

    def calibrate(model, context):
        (inputs,) = context.data
        inputs["x"][:] = 0
        return f"calibrated on {inputs['x'].dtype}"

    data = RANDOM.normal(size=(4, 16))
    report = export(model, Passes(Pass("calibrate", calibrate)), data=data).report
    assert data.all() and "calibrated on float32" in report.notes and not report.probes[0].outputs[0].weak


def test_a_lossy_pass_runs_only_when_it_is_named():
    plugin = Passes(Pass("spoil", scale_weight, lossy=True, required=True))
    for options in ({}, {"optimize": False}, {"fp16": True}, {"budget": "cosine=0.5"}):
        assert export(network(), plugin, **options).report.verified
    mismatch(export, network(), plugin, lossy="spoil")


@pytest.mark.parametrize("options", [{"fp16": True}, {"lossy": ["float16"], "budget": "cosine=0.9"}])
def test_a_translation_fault_cannot_hide_in_what_a_lossy_pass_loses(options, tmp_path):
    slightly_off = translates("tanh", override=True)(lambda op, x: op.Tanh(x) * (1 + 2.0**-13))
    diagnosis = mismatch(export, network(), slightly_off, path=tmp_path / "model.onnx", **options).diagnosis
    assert (diagnosis.stage, diagnosis.layer) == ("translation", "act") and not list(tmp_path.iterdir())


@pytest.mark.parametrize("order", [700, 900], ids=["before float16", "after float16"])
@pytest.mark.parametrize("name", ["first", "second", "y"])
def test_a_faulty_lossy_pass_is_blamed_at_its_layer(name, order):
    plugin = Passes(Pass("spoil", lambda model: scale_weight(model, name), order, lossy=True))
    diagnosis = mismatch(export, network(), plugin, fp16=True, lossy=["spoil"]).diagnosis
    assert (diagnosis.stage, diagnosis.pass_name, diagnosis.layer) == ("pass", "spoil", name)


@pytest.mark.parametrize("name", ["first", "second", "y"])
def test_the_wrong_layer_of_a_float16_file_is_found_behind_the_casts(name, tmp_path):
    model, path = network(), tmp_path / "half.onnx"
    program = export(model, fp16=True, path=path)
    assert onnxport.verify(model, path, fp16=True, plugins=[toy]).verified
    mismatch(onnxport.verify, model, path, plugins=[toy])
    scale_weight(program.model, name)
    ir.save(program.model, path)
    assert mismatch(onnxport.verify, model, path, fp16=True, plugins=[toy]).diagnosis.layer == name


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A model, a file whose last weight is a little off, real inputs, and each measure as numpy computes it."""
    model, folder = network(), tmp_path_factory.mktemp("noisy")
    other = network()
    other.weights = model.weights | {"w3": model.weights["w3"] + other.weights["w3"] / 5}
    export(other, path=folder / "model.onnx")
    data = {"x": RANDOM.normal(size=(200, 16)).astype(np.float32)}
    theirs, ours = (toy.Reference(each).run(data)[0].astype(np.float64) for each in (model, other))
    p, q = (np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in (theirs, ours))
    measures = {
        "cosine": np.mean([a @ b / np.sqrt((a @ a) * (b @ b)) for a, b in zip(ours, theirs, strict=True)]),
        "top1": np.mean(ours.argmax(1) == theirs.argmax(1)),
        "kl": np.mean((p * np.log(p / q)).sum(1)),
    }
    return model, other, folder / "model.onnx", data, measures


@pytest.mark.parametrize("measure", ["cosine", "top1", "kl"])
@pytest.mark.parametrize("command", ["export", "verify", "compare with a file", "compare with a model"])
def test_a_budget_holds_to_its_limit(command, measure, noisy):
    model, other, path, data, measures = noisy

    def swap(graph):
        passes.set_input(layer(graph, "y"), 1, passes.new_constant(graph, "noisy", other.weights["w3"]))

    def run(limit):
        options = {"data": data, "budget": {measure: limit}, "plugins": [toy, Passes(Pass("noise", swap, lossy=True))]}
        if command == "export":
            return onnxport.export(model, INPUTS, lossy=["noise"], **options).report
        if command == "verify":
            return onnxport.verify(model, path, INPUTS, **options)
        return onnxport.compare(model, path if "file" in command else other, INPUTS, input_map={"x": "x"}, **options)

    margin = measures[measure] * (1e-3 if measure == "kl" else -1e-3)
    assert any(f"{measure} is" in note and "200 rows" in note for note in run(measures[measure] + margin).notes)
    report = mismatch(run, measures[measure] - margin)
    assert str(report).startswith("Mismatch: the outputs differ") and f"{measure} is" in str(report)
    assert report.diagnosis is None


def test_a_budget_is_not_met_by_nans_or_by_outputs_that_it_cannot_measure():
    plugin = Passes(Pass("spoil", lambda model: scale_weight(model, "y", np.nan), lossy=True))
    for budget in ("cosine=0", "top1=0.01", "kl=1000"):
        mismatch(export, network(), plugin, lossy=["spoil"], budget=budget)
    labels = toy.Model(("y", "argmax", ["x"], {"axis": 1}))
    with pytest.raises(onnxport.NotVerifiedError, match="no output has rows of floats to measure kl on"):
        export(labels, fp16=True, budget="kl=0.9")


@pytest.mark.parametrize("budget", [0.99, "cosine", "cosine=2", "cosine=nan", "psnr=30", {"kl": -1}, [1], True, ""])
def test_a_bad_budget_is_named(budget):
    with pytest.raises(onnxport.InputError, match="is not a budget; write one such as"):
        export(network(), budget=budget)
