"""Symbols and blocks in memory. These need MXNet's Python package, version 1.9 or 2.0."""

import numpy as np
import onnxruntime
import pytest

import onnxport
from onnxport import InputError
from onnxport_mxnet import export_model, get_model_metadata
from tests.mxnet_plugin.checkpoints import old_params

mx = pytest.importorskip("mxnet")
nn = mx.gluon.nn

MXNET_2 = mx.__version__.startswith("2")
array = mx.np.array if MXNET_2 else mx.nd.array
X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


def run(path, *inputs):
    session = onnxruntime.InferenceSession(str(path))
    return session.run(None, {value.name: x for value, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected.asnumpy(), rtol=1e-4, atol=1e-6)


def block_of(function):
    method = {"forward": lambda self, *x: function(*x)}
    if not MXNET_2:
        method = {"hybrid_forward": lambda self, F, *x: function(*x)}
    return type("Function", (mx.gluon.HybridBlock,), method)()


def network():
    block = nn.HybridSequential()
    block.add(nn.Dense(5, activation="relu"), nn.BatchNorm(), nn.Dense(2))
    block.initialize(mx.init.Normal(1))
    return block


@pytest.mark.parametrize("hybridized", [False, True])
def test_block_is_exported_and_unchanged(hybridized):
    block = network()
    block.hybridize(hybridized)
    expected = block(array(X))
    before = dict(vars(block))
    program = onnxport.export(block, {"features": ("batch", 3)}, verify=False)
    assert_close(program(features=X)[0], expected)
    again = onnxport.export(block, {"features": ("batch", 3)}, verify=False)
    assert again.model.graph.outputs[0].name == program.model.graph.outputs[0].name
    assert vars(block).keys() == before.keys()
    assert all(vars(block)[name] is value for name, value in before.items())
    assert_close(block(array(X)).asnumpy(), expected)


def test_block_takes_inputs_in_its_own_order():
    program = onnxport.export(block_of(lambda a, b: b - a), [array(X[:1]), array(X[1:2])], verify=False)
    np.testing.assert_array_equal(program(X[:1], X[1:2])[0], X[1:2] - X[:1])


def test_block_verifies():
    block = network()
    block(array(X))
    assert onnxport.export(block, array(X)).report.status == "verified"


def test_imported_block(tmp_path):
    block = network()
    block.hybridize()
    expected = block(array(X))
    block.export(str(tmp_path / "net"))
    files = str(tmp_path / "net-symbol.json"), str(tmp_path / "net-0000.params")
    for model, params in (files, (mx.gluon.SymbolBlock.imports(files[0], ["data"], files[1]), None)):
        assert_close(run(export_model(model, params, [X.shape], np.float32, tmp_path / "a.onnx"), X)[0], expected)


@pytest.mark.parametrize(
    "pack", [lambda a, b: a | b, lambda a, b: [a, b], lambda a, b: {f"arg:{k}": v for k, v in (a | b).items()}]
)
def test_symbol_with_params(tmp_path, pack):
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
    params = pack({"fc_weight": mx.nd.array(X).tostype("row_sparse")}, {"fc_bias": mx.nd.array(X[:, 0])})
    expected = mx.nd.FullyConnected(mx.nd.array(X), mx.nd.array(X), mx.nd.array(X[:, 0]), num_hidden=4)
    assert_close(run(export_model(symbol, params, [X.shape], np.float32, tmp_path / "a.onnx"), X)[0], expected)


def test_outputs_have_the_names_that_mxnet_lists(tmp_path):
    data = mx.sym.var("data")
    outputs = mx.sym.Group(
        [mx.sym.split(data, 3, name="part"), mx.sym.sort(data, name="up"), mx.sym.Dropout(data, name="drop")]
    )
    path = export_model(outputs, {}, [X.shape], np.float32, tmp_path / "a.onnx")
    names = [name for name, _ in get_model_metadata(path)["output_tensor_data"]]
    assert names == [name.replace("_output", "") for name in outputs.list_outputs()]


@pytest.mark.parametrize(("block", "message"), [(network, "has no value yet"), (nn.Sequential, "only a HybridBlock")])
def test_block_that_cannot_be_exported(block, message):
    with pytest.raises(InputError, match=message):
        onnxport.export(block(), [X.shape], verify=False)


@pytest.mark.skipif(not MXNET_2, reason="only MXNet 2 lets a block read shapes")
def test_size_built_into_the_graph_is_not_called_dynamic():
    block = block_of(lambda x: x / x.shape[0])
    np.testing.assert_allclose(onnxport.export(block, [X.shape], verify=False)(X)[0], X / 4)
    with pytest.raises(InputError, match="changes with the size of its input"):
        onnxport.export(block, [("batch", 3)], verify=False)


@pytest.mark.skipif(MXNET_2, reason="MXNet 2 refuses them under NumPy semantics")
@pytest.mark.parametrize("encoding", ["legacy", "v1"])
def test_mxnet_reads_the_old_encodings_that_our_tests_write(tmp_path, encoding):
    (tmp_path / "a.params").write_bytes(old_params({"w": X}, encoding))
    np.testing.assert_array_equal(mx.nd.load(str(tmp_path / "a.params"))["w"].asnumpy(), X)
