"""Imported models in MXNet's own Python package, version 1.9 or 2.0."""

import numpy as np
import pytest

import onnxport
from onnxport_mxnet import import_model
from tests.mxnet_plugin.importing.models import assert_same, in_runtime, normal, saved
from tests.mxnet_plugin.importing.test_ops import GRAPHS, IMAGE, LAYERS, SHAPES, STATISTICS, VALUES, X, case, weight

mx = pytest.importorskip("mxnet")

MXNET_2 = mx.__version__.startswith("2")
BATCH_NORM = case("BatchNormalization", IMAGE, *STATISTICS)
LSTM = case("LSTM", X, weight(1, 8, 4), weight(1, 8, 2), weight(1, 16), hidden_size=2, outputs=3)


def fed(case, sym, array=mx.nd.array):
    names = sym.list_arguments()
    return {name: array(np.atleast_1d(x), dtype=x.dtype) for name, x in case.inputs.items() if name in names}


def assert_right(outputs, case):
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    assert_same([output.asnumpy() for output in outputs], list(map(np.atleast_1d, in_runtime(case))))


@pytest.mark.parametrize("case", [LSTM, *LAYERS, *VALUES, *SHAPES, *GRAPHS], ids=lambda case: case.model.graph.name)
def test_the_files_load_as_a_checkpoint_and_as_a_block(case, tmp_path):
    prefix = str(tmp_path / "back")
    import_model(saved(case, tmp_path / "model.onnx"), prefix=prefix)
    # MXNet 2 starts in numpy mode, where this function reads no params of version 1.
    with mx.np_array(False), mx.np_shape(False):
        sym, arguments, states = mx.model.load_checkpoint(prefix, 0)
    inputs = fed(case, sym)
    bind = sym._bind if MXNET_2 else sym.bind
    assert_right(bind(mx.cpu(), inputs | arguments, aux_states=states, grad_req="null").forward(), case)
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", list(inputs), f"{prefix}-0000.params")
    assert_right(block(*fed(case, sym, mx.np.array if MXNET_2 else mx.nd.array).values()), case)


def test_import_model_gives_mxnets_own_objects(tmp_path):
    sym, arguments, states = import_model(saved(BATCH_NORM, tmp_path / "model.onnx"), verify=True)
    assert isinstance(sym, mx.sym.Symbol) and sym.list_outputs() == ["y0_output"]
    assert sym.list_arguments() == ["x0", *arguments] and sym.list_auxiliary_states() == list(states) == ["x3", "x4"]
    assert all(isinstance(array, mx.nd.NDArray) for array in (*arguments.values(), *states.values()))
    assert_same(onnxport.export(sym, params=[arguments, states])(IMAGE), in_runtime(BATCH_NORM))


@pytest.mark.skipif(MXNET_2, reason="MXNet 2 has no Module")
def test_a_module_runs_it(tmp_path):
    dense = case("Gemm", normal(2, 3), weight(4, 3), weight(4), transB=1)
    sym, arguments, states = import_model(saved(dense, tmp_path / "model.onnx"))
    module = mx.mod.Module(sym, data_names=["x0"], label_names=None)
    module.bind([("x0", (2, 3))], for_training=False)
    module.set_params(arguments, states)
    module.forward(mx.io.DataBatch(list(fed(dense, sym).values())))
    assert_right(module.get_outputs(), dense)
