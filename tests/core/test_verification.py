import dataclasses
import json

import numpy as np
import onnx_ir as ir
import pytest

import onnxport
from onnxport import translates
from onnxport._commands.verify import replay
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._verify.judging import layers
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.tolerance import Standard
from onnxport.plugin import Check, Pass
from onnxport.testing import assert_parity
from tests.core import toy

rng = np.random.default_rng(0)
WEIGHTS = {name: rng.normal(size=(8, 8)).astype("f") / 3 for name in ("w1", "w2")}
NETWORK = toy.Model(
    ("dense1", "matmul", ["x", "w1"]),
    ("act", "tanh", ["dense1"]),
    ("dense2", "matmul", ["act", "w2"]),
    ("out", "exp", ["dense2"]),
    weights=WEIGHTS,
)
BATCHED = {"x": ("batch", 8)}


def export(model=NETWORK, inputs=BATCHED, path=None, extra=(), **options):
    return onnxport.export(model, inputs, path, plugins=[toy, *extra], **options)


def mismatch(*args, **options):
    with pytest.raises(onnxport.MismatchError) as caught:
        export(*args, **options)
    return caught.value.report


def planted(op, function):
    return [translates(op, override=True)(function)]


def plugin(hook, *things):
    return type("Plugin", (), {hook: staticmethod(onnxport.hookimpl(lambda: things))})()


def test_each_dynamic_dimension_is_tried_at_one_and_at_other_sizes():
    model = toy.Model(("y", "add", ["a", "b"]))
    report = export(model, {"a": ("rows", 1), "b": (1, "columns")}).report
    assert report.verified
    for name in ("rows", "columns"):
        sizes = {probe.sizes[name] for probe in report.probes}
        assert 1 in sizes and len(sizes) >= 3
    assert any(len(set(probe.sizes.values())) == 2 for probe in report.probes)


FAULTS = {
    "slightly scaled": (lambda op, x: op.Tanh(x) * 1.0002, "values differ"),
    "dropped": (lambda op, x: x, "values differ"),
    "NaN": (lambda op, x: op.Where(x > 1, np.nan, op.Tanh(x)), "is nan"),
    "clipped far out": (lambda op, x: op.Tanh(op.Clip(x, -3, 3)), "values differ"),
    "frozen batch": (lambda op, x: op.Reshape(op.Tanh(x), [2, 8]), "does not run"),
    "wrong at batch 1": (lambda op, x: op.Tanh(x) * op.cast(op.tensor(x.dims[0]) > 1, x.dtype), "values differ"),
    "wrong only far out": (lambda op, x: op.Where(x > 15, 0, op.Tanh(x)), "values differ"),
    "half precision": (lambda op, x: op.cast(op.cast(op.Tanh(x), ir.DataType.FLOAT16), x.dtype), "values differ"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_pinned_to_its_layer(fault, tmp_path):
    function, symptom = FAULTS[fault]
    target = tmp_path / "model.onnx"
    target.write_bytes(b"before")
    report = mismatch(path=target, extra=planted("tanh", function))
    assert symptom in report.reason
    found = report.diagnosis
    assert (found.layer, found.op, found.stage, found.plugin) == ("act", "tanh", "translation", "<lambda>")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"] and target.read_bytes() == b"before"


def test_an_inherited_error_is_told_from_a_layers_own(monkeypatch):
    monkeypatch.setattr(layers, "WINDOW_BYTES", 1)
    errors = {each.layer: each for each in mismatch(extra=planted("tanh", lambda op, x: x)).layers}
    assert [name for name, each in errors.items() if each.faulty] == ["act"]
    assert errors["dense2"].own < 1e-5 < 1e-2 < errors["dense2"].total


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda op, x: op.cast(op.Exp(x), ir.DataType.DOUBLE), "its dtype is float64, expected float32"),
        (lambda op, x: op.Unsqueeze(op.Exp(x), [0]), "its shape is (1, 2, 8), expected (2, 8)"),
    ],
)
def test_dtype_and_shape_must_match(function, problem):
    assert problem in mismatch(extra=planted("exp", function)).reason


def test_a_faulty_pass_is_blamed():
    def swap(model):
        next(node for node in model.graph if node.op_type == "Tanh").op_type = "Softsign"

    passes = [Pass("harmless", lambda model: None, 400), Pass("swap", swap, 401), Pass("idle", lambda model: None, 402)]
    found = mismatch(extra=[plugin("onnxport_passes", *passes)]).diagnosis
    assert (found.stage, found.pass_name, found.layer) == ("pass", "swap", "act")


def test_a_faulty_runtime_is_blamed(tmp_path):
    class SoftsignForTanh:
        name = description = "sloppy"

        def load(self, path):
            model = ir.load(path)
            for node in model.graph:
                node.op_type = node.op_type.replace("Tanh", "Softsign")
            ir.save(model, tmp_path / "sloppy.onnx")
            return OnnxRuntime().load(tmp_path / "sloppy.onnx")

    found = mismatch(extra=[plugin("onnxport_runtimes", SoftsignForTanh())], runtimes=["sloppy"]).diagnosis
    assert (found.stage, found.layer) == ("runtime", "act")


def test_a_runtime_that_lacks_an_op_is_not_a_mismatch():
    class Lacking:
        name = description = "small"

        def load(self, path):
            raise onnxport.UnsupportedError("no Tanh")

    with pytest.raises(onnxport.NotVerifiedError, match="small: it lacks an op: no Tanh"):
        export(extra=[plugin("onnxport_runtimes", Lacking())], runtimes=["onnxruntime", "small"])


def test_a_plugins_check_can_reject_the_file():
    report = mismatch(extra=[plugin("onnxport_checks", Check("size limit", lambda path: "too big"))])
    assert report.reason == "size limit rejects the file: too big"


def test_the_reproducer_holds_one_layer_and_replays(tmp_path):
    mismatch(extra=planted("tanh", lambda op, x: op.Softsign(x)), reproducer=tmp_path / "bad")
    assert [node.op_type for node in ir.load(tmp_path / "bad" / "model.onnx").graph] == ["Softsign"]
    with pytest.raises(onnxport.MismatchError, match="values differ"):
        replay(tmp_path / "bad")


def test_cancellation_noise_is_measured_and_not_mistaken_for_a_fault():
    # The two sides add 4,000 terms in different orders, and the result is small beside them.
    model = toy.Model(("big", "add", ["x", "offset"]), ("y", "sum", ["big"], {"axis": 1}))
    offset = rng.normal(size=2000).astype("f") * 300
    model.weights = {"offset": np.concatenate([offset, -offset])}
    result = export(model, {"x": (16, 4000)}).report.probes[0].outputs[0]
    assert result.noise is not None and result.max_error > 1e-3
    mismatch(model, {"x": (16, 4000)}, rtol=1e-6, atol=1e-6)


def test_the_users_tolerance_wins():
    fault = planted("tanh", lambda op, x: op.Tanh(x) * 1.001)
    assert export(extra=fault, rtol=0.1).report.verified
    mismatch(extra=fault)


def near_tie(pick):
    """Scores that are equal but for rounding, which the two sides do differently."""
    model = toy.Model(
        ("wide", "mul", ["x", "ones"]),
        ("scores", "third", ["wide"]),
        ("best", "argmax", ["scores"], {"axis": 1}),
        weights={"ones": np.ones(6, "f")},
        functions={"third": lambda x: x * STEPS / STEPS},
    )
    return model, {"x": (64, 1)}, None, [translates("third")(lambda op, x: x / STEPS * STEPS), *pick]


STEPS = np.float32([3, 7, 11, 13, 17, 19])


def test_a_near_tie_is_accepted_and_reported():
    report = export(*near_tie([]), optimize=False).report
    assert report.verified and "near-tie" in report.probes[0].outputs[0].ties


def test_a_near_tie_does_not_hide_a_fault_in_the_decision():
    wrong = planted("argmax", lambda op, x, axis: op.ArgMin(x, axis=axis, keepdims=0))
    assert mismatch(*near_tie(wrong), optimize=False).diagnosis.layer == "best"


def test_drawn_indices_are_valid_and_spread():
    model = toy.Model(("y", "take", ["table", "ids"]), weights={"table": rng.normal(size=(50, 3)).astype("f")})
    assert export(model, {"ids": ("n", 9)}).report.verified
    clamped = planted("take", lambda op, table, ids: op.Gather(table, op.Min(op.cast(ids, ir.DataType.INT64), 30)))
    mismatch(model, {"ids": ("n", 9)}, extra=clamped)


def test_a_weak_check_is_tried_again_with_other_inputs():
    model = toy.Model(("low", "add", ["x", "shift"]), ("y", "relu", ["low"]), weights={"shift": np.float32([-100])})
    report = export(model, {"x": (4, 4)}).report
    assert report.probes[0].outputs[0].weak == "is 0 everywhere" and not report.weak_outputs
    mismatch(model, {"x": (4, 4)}, extra=planted("relu", lambda op, x: op.Relu(x) * 2))


def test_a_check_that_stays_weak_says_so():
    model = toy.Model(("y", "mul", ["x", "zero"]), weights={"zero": np.float32([0])})
    report = export(model, {"x": (4,)}).report
    assert list(report.weak_outputs) == ["y"] and "but weakly" in str(report)


def test_random_outputs_are_compared_by_distribution():
    model = toy.Model(("y", "noise", ["x"]), functions={"noise": lambda x: rng.normal(size=x.shape).astype("f")})
    right, wide = (translates("noise")(lambda op, x, s=s: op.RandomNormalLike(x, scale=s)) for s in (1.0, 1.3))
    assert "random" in export(model, {"x": (50, 40)}, extra=[right]).report.weak_outputs["y"]
    assert "distribution differs" in mismatch(model, {"x": (50, 40)}, extra=[wide]).reason


def test_a_dimension_that_the_model_fixes_names_the_layer():
    model = toy.Model(("flat", "reshape", ["x"], {"shape": (3, 8)}))
    with pytest.raises(onnxport.InputError, match="layer 'flat' fixes the dimension 'batch' at 3"):
        export(model, verify=False)
    with pytest.raises(onnxport.InputError, match="layer 'flat' fixes the dimension 'batch' at 3"):
        export(model)
    assert "fixes the dimension 'batch' at 3" in export(model, {"x": (None, 8)}).report.notes[0]


def test_probe_sizes_obey_the_models_restrictions():
    model = toy.Model(("pairs", "reshape", ["a"], {"shape": (-1, 5)}), ("y", "concat", ["pairs", "b"], {"axis": 1}))
    sizes = [probe.sizes for probe in export(model, {"a": ("n",), "b": ("m", 2)}).report.probes]
    assert all(each["n"] == 5 * each["m"] for each in sizes) and len({each["n"] for each in sizes}) > 1


@pytest.mark.parametrize("save", [lambda path, x: np.savez(path, x=x), np.savez, np.save])
def test_the_users_data_is_probed(save, tmp_path):
    with (tmp_path / "data").open("wb") as file:
        save(file, np.full((5, 8), 1e7))
    mark = np.floor(np.abs(WEIGHTS["w1"][:, 0].sum()) * 1e3)  # Only these inputs make it, and no probe aims at it.
    rare = planted("tanh", lambda op, x: op.Where(op.Equal(op.Floor(op.Abs(x) / 1e4), mark), 0, op.Tanh(x)))
    export(extra=rare)
    assert mismatch(extra=rare, data=tmp_path / "data").probes[0].sizes == {"batch": 5}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": np.ones((2, 8))}, "no array for the input 'x'; it has: y"),
        ({"x": np.ones((2, 7))}, r"has the shape \(2, 7\), but the input is \[batch, 8\]"),
        ({"x": np.full((2, 8), np.nan)}, "the data for 'x' is all NaN"),
        (__file__, "not a whole .npz or .npy file"),
        ("absent.npz", "cannot read 'absent.npz'"),
    ],
)
def test_unusable_data_is_named(data, message):
    with pytest.raises(onnxport.InputError, match=message):
        export(data=data)


def test_without_a_reference_nothing_is_written(tmp_path):
    class Absent:
        @onnxport.hookimpl
        def onnxport_reference(self):
            raise onnxport.NotVerifiedError("numpy is on holiday")

    with pytest.raises(onnxport.NotVerifiedError, match="not verified: numpy is on holiday"):
        export(path=tmp_path / "model.onnx", extra=[Absent()])
    assert not list(tmp_path.iterdir())


def test_a_recording_stands_in_for_the_framework(tmp_path):
    recording = onnxport.record(NETWORK, BATCHED, tmp_path / "run.npz", plugins=[toy])
    good = export(path=tmp_path / "good.onnx", expected=recording).report
    assert good.reference.startswith("a recording of numpy") and len(good.probes) >= 3
    assert onnxport.verify(None, tmp_path / "good.onnx", expected=recording).verified
    mismatch(extra=planted("tanh", lambda op, x: op.Tanh(x) * 1.001), expected=recording)


def test_a_foreign_file_is_localised_by_its_names(tmp_path):
    model = export(verify=False, optimize=False, extra=planted("tanh", lambda op, x: op.Softsign(x))).model
    model.graph.inputs[0].name = "input"
    for node in model.graph:
        node.metadata_props.clear()
    ir.save(model, tmp_path / "foreign.onnx")
    with pytest.raises(AssertionError, match="first fault layer 'act'") as caught:
        assert_parity(NETWORK, BATCHED, tmp_path / "foreign.onnx", plugins=[toy])
    assert caught.value.report.diagnosis.stage == "file"


def test_a_foreign_file_is_tried_wherever_it_claims_to_be_dynamic(tmp_path):
    export(path=tmp_path / "model.onnx", verify=False, extra=planted("tanh", FAULTS["wrong at batch 1"][0]))
    with pytest.raises(onnxport.MismatchError, match="batch=1"):
        onnxport.verify(NETWORK, tmp_path / "model.onnx", {"x": (4, 8)}, plugins=[toy])


def test_a_report_survives_json():
    report = mismatch(extra=planted("tanh", lambda op, x: x))
    assert json.loads(report.to_json())["format"] == 1
    assert dataclasses.asdict(onnxport.Report.from_json(report.to_json())) == dataclasses.asdict(report)


def ranking(translation, **attributes):
    """An order of scores with many equal ones, where numpy puts the last of them first."""
    functions = {"floor": np.floor, "order": lambda x, **_: np.argsort(x, kind="stable")[:, ::-1].copy()}
    model = toy.Model(("scores", "floor", ["x"]), ("y", "order", ["scores"], attributes), functions=functions)
    floor, order = translates("floor")(lambda op, x: op.Floor(x)), translates("order", ignores=["stable"])(translation)
    return model, {"x": (3, 20)}, None, [floor, order]


def test_equal_scores_may_come_in_any_order_unless_the_sort_is_stable():
    assert export(*ranking(lambda op, x: op.emit("TopK", x, [20])[1])).report.probes[0].outputs[0].ties
    mismatch(*ranking(lambda op, x: op.emit("TopK", x, [20])[1], stable=True))
    mismatch(*ranking(lambda op, x: op.emit("TopK", x, [20], largest=0)[1]))


def test_a_few_quantised_values_may_be_one_level_off_but_not_many():
    def quantised(offset):
        model = toy.Model(
            ("y", "quantise", ["x"]), functions={"quantise": lambda x: np.rint(x * 4).clip(-128, 127).astype("i1")}
        )
        translator = translates("quantise")(lambda op, x: op.QuantizeLinear(x + offset, 0.25, np.int8(0)))
        return model, {"x": (100, 100)}, None, [translator]

    assert export(*quantised(2e-4)).report.probes[0].outputs[0].ties
    mismatch(*quantised(0.02))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([5, -1e9, -1e9]), np.float32([0, -1e9, -1e9])),
        (np.float64([np.nan, 1.6e308]), np.float64([1.7e308, 1.6e308])),
    ],
)
def test_huge_values_do_not_swell_the_tolerance(actual, expected):
    assert compare("y", actual, expected, Standard()).problem


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": "18"}, "the option 'opset' is '18'; give a whole number"),
        ({"verify": "false"}, "give true or false"),
        ({"rtol": "1e-3"}, "give a number"),
        ({"seed": 1.5}, "give a whole number"),
        ({"expected": 5}, "give text"),
        ({"runtimes": [1]}, "give a list of strings"),
        ({"plugins": [5]}, "5 is not a plugin"),
        ({"data": {"x": [[1], [1, 2]]}}, "not an array of numbers"),
        ({"data": {"x": "pixels"}}, "not an array of numbers"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(options, message):
    with pytest.raises(onnxport.InputError, match=message):
        onnxport.export(NETWORK, BATCHED, **{"plugins": [toy], **options})


def test_a_reproducer_replaces_only_an_earlier_one(tmp_path):
    wrong, folder = planted("tanh", lambda op, x: x), tmp_path / "new" / "bad one"
    for _ in range(2):
        assert f"onnxport replay '{folder}'" in str(mismatch(extra=wrong, reproducer=folder))
    with pytest.raises(onnxport.InputError, match="a reproducer would replace"):
        export(path=tmp_path / "model.onnx", extra=wrong, reproducer=tmp_path)
    export(path=tmp_path / "model.onnx")
    with pytest.raises(onnxport.InputError, match="a reproducer would replace"):
        export(extra=wrong, reproducer=tmp_path)
    with pytest.raises(onnxport.InputError, match="a reproducer would replace"):
        onnxport.verify(NETWORK, folder / "model.onnx", plugins=[toy], reproducer=folder)
