"""The gradient of a Gluon block, against what Gluon's own users would compute."""

import numpy as np
import pytest

import onnxport

mx = pytest.importorskip("mxnet")
nn = mx.gluon.nn
array = mx.np.array if mx.__version__.startswith("2") else mx.nd.array


def test_gluons_trainable_parameters_get_gluons_gradients():
    block = nn.HybridSequential()
    block.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(center=False, use_global_stats=True), nn.Activation("relu"))
    block.add(nn.MaxPool2D(), nn.Dense(5), nn.LayerNorm(), nn.Dense(2))
    block.initialize(mx.init.Normal(0.5))
    rng = np.random.default_rng(0)
    x, seed = array(rng.standard_normal((3, 2, 6, 6), np.float32)), rng.standard_normal((3, 2), np.float32)
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward(array(seed))
    trained = {name: each.grad() for name, each in block.collect_params().items() if each.grad_req != "null"}
    expected = {"data": x.grad, **trained}

    gradient = onnxport.export(block, {"data": ("batch", 2, 6, 6)}, gradient=True)
    assert gradient.report.verified and sorted(gradient.wrt) == sorted(expected)
    for name, got in zip(gradient.wrt, gradient(x.asnumpy(), seed), strict=True):
        np.testing.assert_allclose(got, expected[name].asnumpy(), rtol=1e-3, atol=1e-4, err_msg=name)
