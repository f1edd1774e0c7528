"""The thinc layer."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxport
from onnxport import InputError, UnsupportedError
from tests.mxnet_plugin.harness import Case, export, node, run_mxnet, tensor, weight

thinc = pytest.importorskip("thinc.api")
import srsly  # noqa: E402

from onnxport_thinc import ProgramWrapper  # noqa: E402

TESTS = Path(__file__).parent
X = np.random.default_rng(0).standard_normal((2, 16), np.float32)
A, B = X[:, :3].copy(), X[:, 3:6].copy()

TRAINING = """
import sys

sys.modules.update(mxnet=None, onnxport_mxnet=None, torch=None)  # Importing any of them now fails.
import numpy as np
from thinc.api import Adam

from onnxport_thinc import ProgramWrapper

model, optimizer = ProgramWrapper().from_disk("new.bin"), Adam()
x = np.linspace(-1, 1, 16, dtype="float32")[None]
answer = model.predict(x).argmin()
truth = np.eye(10, dtype="float32")[[answer]]
first_loss = ((model.predict(x) - truth) ** 2).sum()
for _ in range(200):
    guess, backprop = model.begin_update(x)
    backprop(guess - truth)
    model.finish_update(optimizer)
assert model.predict(x).argmax() == answer and ((model.predict(x) - truth) ** 2).sum() < first_loss / 10
model.to_disk("trained.bin")
assert np.array_equal(ProgramWrapper().from_disk("trained.bin").predict(x), model.predict(x))
"""


@pytest.fixture(scope="module")
def gluon():
    """Dense and LayerNorm layers, as Gluon saved them."""
    return onnxport.export(TESTS / "mxnet_plugin" / "fixtures" / "normalised", ["data:batch,16"])


@pytest.fixture(scope="module")
def saved(gluon):
    return ProgramWrapper(gluon).to_bytes()


@pytest.fixture
def model(saved):
    return ProgramWrapper().from_bytes(saved)


@pytest.fixture(scope="module")
def product():
    return export(Case(node("elemwise_mul", "a", "b"), {"a": (2, 3), "b": (2, 3)}))


def train(model, optimizer=None):
    guess, backprop = model.begin_update(X)
    backprop(guess)
    model.finish_update(optimizer or thinc.Adam())


def test_a_gluon_network_overfits_without_mxnet(saved, tmp_path):
    (tmp_path / "new.bin").write_bytes(saved)
    subprocess.run([sys.executable, "-c", TRAINING], cwd=tmp_path, check=True)


def test_it_computes_what_the_programs_do(gluon, model):
    gradient = gluon.gradient(verify=False)
    guess, backprop = model.begin_update(X)
    np.testing.assert_allclose(guess, gluon(X)[0], rtol=1e-5)
    of_input, *of_weights = gradient(X, guess)
    np.testing.assert_allclose(backprop(guess), of_input, rtol=1e-5)
    backprop(guess)
    assert list(model.param_names) == list(gradient.weights) and len(of_weights) == 10
    for name, once in zip(gradient.weights, of_weights, strict=True):
        np.testing.assert_allclose(model.get_grad(name), once * 2, rtol=1e-5)


def test_training_changes_only_the_layer(gluon):
    model = ProgramWrapper(gluon.gradient(verify=False))
    before, twins = gluon(X)[0], [model.copy(), copy.deepcopy(model)]
    first = {(model.id, name): model.get_param(name).copy() for name in model.param_names}
    train(model)
    assert not np.allclose(model.predict(X), before)
    with model.use_params(first):
        np.testing.assert_allclose(model.predict(X), before, rtol=1e-5)
    for unchanged in (*(twin.predict(X) for twin in twins), gluon(X)[0]):
        np.testing.assert_allclose(unchanged, before, rtol=1e-5)


def test_inside_a_chain(model):
    network = thinc.chain(thinc.Linear(16, 16), model).initialize(X=X)
    before = network.layers[0].get_param("W").copy()
    train(network)
    assert not np.array_equal(network.layers[0].get_param("W"), before)
    loaded = thinc.chain(thinc.Linear(16, 16), ProgramWrapper()).from_bytes(network.to_bytes())
    np.testing.assert_array_equal(loaded.predict(X), network.predict(X))
    assert loaded.to_bytes() == network.to_bytes()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([A, B], (B, A)),
        ((A, B), (B, A)),
        ({"b": B, "a": A}, {"b": A, "a": B}),
        (thinc.ArgsKwargs((A,), {"b": B}), thinc.ArgsKwargs((B,), {"b": A})),
    ],
)
def test_the_gradient_has_the_form_of_the_inputs(product, given, expected):
    result, backprop = ProgramWrapper(product).begin_update(given)
    np.testing.assert_array_equal(result, A * B)
    gradient = backprop(np.ones_like(result))
    assert type(gradient) is type(expected)
    np.testing.assert_equal(*(getattr(each, "__dict__", each) for each in (gradient, expected)))


def test_several_outputs_integers_and_a_scalar_weight():
    scaled = node("_npi_multiply", node("take", "x", "rows"), "scale")
    inputs = {"x": (2, 3), "rows": tensor((2,), "int32", 0, 2), "scale": weight(np.float32(2))}
    model = ProgramWrapper(export(Case([scaled, node("_copy", "rows"), node("relu", "x")], inputs)))
    (result, _, _), backprop = model.begin_update([A, np.array([1, 1])])
    of_x, of_rows = backprop((np.ones_like(result), None, None))
    np.testing.assert_array_equal(of_x, [[0] * 3, [4] * 3])
    assert not of_rows.any()
    model.finish_update(thinc.SGD(0.01, grad_clip=0))
    np.testing.assert_allclose(model.get_param("scale"), 2 - 0.02 * A[1].sum(), rtol=1e-5)


def test_converters_class_and_name(product):
    def square(model, x, is_train):
        return thinc.ArgsKwargs((x, x), {}), lambda gradient: sum(gradient.args)

    def negate(model, pair, is_train):
        return -pair[1], lambda gradient: thinc.ArgsKwargs(((pair[1],),), {"head_grads": -gradient})

    class Custom(thinc.Model):
        def width(self):
            return 3

    model = ProgramWrapper(product, square, negate, model_class=Custom, model_name="mine").copy()
    assert isinstance(model, Custom) and (model.width(), model.name) == (3, "mine")
    result, backprop = model.from_bytes(model.to_bytes()).begin_update(A)
    np.testing.assert_array_equal([result, backprop(np.ones_like(A))], [-A * A, -2 * A])


def test_devices(model):
    before = model.predict(X)
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        model.to_gpu(0)
        np.testing.assert_allclose(thinc.to_numpy(model.predict(X)), before, rtol=1e-4)
    else:
        with pytest.raises(InputError, match="no CUDA provider"):
            model.copy().to_gpu(0)
    model.to_cpu()
    np.testing.assert_array_equal(model.predict(X), before)


def test_a_model_without_a_gradient_predicts(tmp_path):
    case = Case("BilinearSampler", [(1, 2, 3, 3), (1, 2, 2, 2)])
    program = export(case, path=tmp_path / "model.onnx")
    config = f'[model]\n@layers = "onnxport.ProgramWrapper.v1"\nprogram = "{tmp_path / "model.onnx"}"'
    from_file = thinc.registry.resolve(thinc.Config().from_str(config))["model"]
    for model, reason in ((ProgramWrapper(program), "GridSample"), (from_file, "an ONNX file has no gradient")):
        result, backprop = model.begin_update(case.arrays())
        np.testing.assert_allclose(result, run_mxnet(case)[0], atol=1e-5)
        with pytest.raises(UnsupportedError, match=f"(?s)can only predict.*{reason}"):
            backprop(result)


def test_bad_input(model, tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    for action, message in [
        (lambda: model.predict([X, X]), "takes 1 inputs: data; give each once"),
        (lambda: model.predict(A), "does not take these inputs.*Got: 3 Expected: 16"),
        (lambda: model.predict(X.astype(complex)), "holds complex128"),
        (lambda: model.begin_update(X)[1](X), r"shape \(2, 10\), but its gradient has \(2, 16\)"),
        (lambda: ProgramWrapper().predict(X), "the layer is empty"),
        (lambda: ProgramWrapper(thinc.Linear()), "cannot wrap a Model"),
        (lambda: ProgramWrapper(tmp_path / "text.onnx"), "cannot read"),
        (lambda: model.shims[0].from_bytes(b"other"), "not that of a ProgramWrapper"),
        (lambda: model.shims[0].from_bytes(srsly.msgpack_dumps({"format": 2})), "format 2; upgrade"),
    ]:
        with pytest.raises(InputError, match=message):
            action()


def test_a_stored_layer_reads_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = export(Case("dot", [(2, 16), weight((16, 32))]), path="model.onnx", external_data=True)
    model = ProgramWrapper("model.onnx")
    np.testing.assert_allclose(model.predict(X), program(X)[0], rtol=1e-5)
    pointing = onnx.load("model.onnx", load_external_data=False).SerializeToString()
    model.shims[0].from_bytes(
        srsly.msgpack_dumps(srsly.msgpack_loads(model.shims[0].to_bytes()) | {"forward": pointing})
    )
    with pytest.raises(InputError, match="cannot load"):
        model.predict(X)


def test_format_1_still_predicts_and_trains(gluon):
    model = ProgramWrapper().from_disk(TESTS / "promises" / "stored" / "thinc-1.bin")
    np.testing.assert_allclose(model.predict(X), gluon(X)[0], rtol=1e-5)
    train(model)
    assert model.predict(X).sum() < gluon(X)[0].sum()
