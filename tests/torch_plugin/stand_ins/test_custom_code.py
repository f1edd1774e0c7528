"""Code of the user's that leaves torch's ops."""

import queue
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.onnx import is_in_onnx_export, symbolic_helper

import onnxport
import onnxport_torch
from tests.torch_plugin.stand_ins.models import Using, on_batches, op_types


class RowPeaks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return torch.tensor([[max(row) * factor] for row in x.tolist()])

    @staticmethod
    @symbolic_helper.parse_args("v", "f")
    def symbolic(g, x, factor):
        return g.op("Mul", g.op("ReduceMax", x, axes_i=[1]), g.op("Constant", value_t=torch.tensor(factor)))


row_peaks = RowPeaks.apply


@pytest.mark.parametrize("opset", [13, 20])
def test_a_symbolic_stands_for_a_forward_that_cannot_be_captured(opset):
    model = Using(lambda head, x: head(row_peaks(x, 3.0)) + x, nn.Linear(1, 4))
    program = on_batches(model, 4, opset_version=opset, verify=True)
    assert any("RowPeaks is exported as its symbolic" in note for note in program.report.notes)


def test_a_symbolic_that_differs_from_its_forward_fails_verification():
    class Wrong(RowPeaks):
        @staticmethod
        def symbolic(g, x, factor):
            return g.op("ReduceMin", x, axes_i=[1])

    with pytest.raises(onnxport.MismatchError):
        on_batches(Using(lambda x: Wrong.apply(x, 1.0)), 4, verify=True)


def test_a_symbolic_may_write_an_op_of_another_domain():
    class Gelu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.tensor([[nn.functional.gelu(torch.tensor(each)).item() for each in row] for row in x.tolist()])

        @staticmethod
        def symbolic(g, x):
            return g.op("com.microsoft::Gelu", x)

    assert "Gelu" in op_types(on_batches(Using(Gelu.apply), 2, allow_domains=["com.microsoft"]))


def test_a_forward_that_can_be_captured_is_still_preferred():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        symbolic = staticmethod(lambda g, x: g.op("Neg", x))

    on_batches(Using(Doubled.apply), 2)


@torch.library.custom_op("stand_in_tests::parts", mutates_args=())
def parts(x: torch.Tensor, limit: float) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clamp(max=limit), torch.from_numpy(np.exp(x.numpy()))


parts.register_fake(lambda x, limit: (torch.empty_like(x), torch.empty_like(x)))
torch.library.define("stand_in_tests::shifted", "(Tensor x, int by) -> Tensor")
torch.library.impl("stand_in_tests::shifted", "cpu", lambda x, by: x.roll(by, 1) + x.shape[0])
torch.library.register_fake("stand_in_tests::shifted", lambda x, by: torch.empty_like(x))


@torch.library.custom_op("stand_in_tests::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, factor: float) -> None:
    x.mul_(factor)


def test_a_library_op_is_exported_as_its_body():
    on_batches(Using(lambda x: parts(torch.ops.stand_in_tests.shifted(x, 1), 0.5)), 3, verify=True)


def test_a_library_op_may_write_to_its_argument():
    def run(x):
        y = x + 1
        scale_(y, 3.0)
        return y

    on_batches(Using(run), 3)


def test_numpy_on_weights_runs_as_it_is():
    def run(layer, x):
        basis = np.linalg.svd((layer.weight * 2).detach().cpu().numpy())[0]
        return x @ torch.from_numpy(basis) + float(np.median(np.asarray(layer.bias.data)))

    on_batches(Using(run, nn.Linear(3, 3)), 3, verify=True)


def test_numpy_on_inputs_is_traced():
    offsets = np.linspace(0, 1, 3)

    def run(x):
        array = x.numpy()
        assert isinstance(array, np.ndarray)
        scaled = offsets + array / np.linalg.norm(array, axis=1, keepdims=True)
        scaled[:, 0] *= 2
        joined = np.concatenate([np.where(scaled > 0, np.sqrt(np.abs(scaled)), 0), array.std(1)[:, None]], axis=1)
        return torch.tensor(joined), torch.as_tensor(scaled.astype(np.float32).T), torch.from_numpy(np.argmax(array, 1))

    on_batches(Using(run), 3)


def test_numpy_that_torch_lacks_is_named_with_its_line():
    with pytest.raises(
        onnxport.UnsupportedError, match=r"numpy's unwrap on values that depend on an input\n  at .*np.unwrap"
    ):
        onnxport_torch.export(lambda x: torch.from_numpy(np.unwrap(x.numpy())), (torch.randn(4),))


def derivative(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


def test_second_derivatives_in_forward():
    @torch.enable_grad()
    def residual(net, x):
        x = x.clone().requires_grad_()
        slope = derivative(net(x), x)
        return slope, derivative(slope[:, 0], x)

    net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 4), nn.Softplus(), nn.Linear(4, 1))
    on_batches(Using(residual, net), 2, verify=True)


def test_a_gradient_in_forward_follows_a_custom_backward():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, gradient: -3 * gradient)

    @torch.enable_grad()
    def saliency(net, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(net(Reversed.apply(x)).amax(1).sum(), x)[0]

    net = nn.Sequential(
        nn.Conv2d(1, 2, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 2)
    )
    on_batches(Using(saliency, net), 1, 8, 8)


def by_backward(net, x):
    x = x.detach().requires_grad_()
    net(x).square().sum().backward()
    return x.grad


def by_transforms(net, x):
    return torch.func.grad(lambda rows: net(rows).sum())(x)


@pytest.mark.parametrize("take", [by_backward, by_transforms])
def test_other_ways_to_take_a_gradient(take):
    net = nn.Sequential(nn.Linear(2, 3), nn.GELU()).requires_grad_(False)
    on_batches(Using(take, net), 2, verify=True)


def running_maximum(x):
    return torch.from_numpy(np.maximum.accumulate(x.numpy(), 1))


def test_the_path_for_exporters_is_taken_only_where_the_ordinary_one_fails():
    elsewhere = queue.SimpleQueue()

    def run(x):
        if is_in_onnx_export():
            thread = threading.Thread(target=lambda: elsewhere.put(is_in_onnx_export()))
            thread.start()
            thread.join()
            return x.cummax(1).values
        return running_maximum(x)

    on_batches(Using(run), 2, verify=True)
    assert elsewhere.get_nowait() is False and not is_in_onnx_export()
    on_batches(Using(lambda x: x + is_in_onnx_export()), 2)


def test_the_reference_takes_the_ordinary_path():
    def run(x):
        return x.abs() if is_in_onnx_export() else running_maximum(x)

    with pytest.raises(onnxport.MismatchError):
        on_batches(Using(run), 2, verify=True)


def test_nothing_stays_replaced_after_a_failure():
    owners = torch, nn.LSTM, torch.distributions.Distribution, torch.ScriptMethod, torch.jit.ScriptFunction
    before = [dict(vars(each)) for each in (*owners, *torch.autograd.Function.__mro__)]
    with pytest.raises(onnxport.UnsupportedError):
        onnxport_torch.export(lambda x: torch.from_numpy(np.unwrap(row_peaks(x, 1.0).numpy())), (torch.randn(2, 2),))
    for owner, attributes in zip((*owners, *torch.autograd.Function.__mro__), before, strict=True):
        assert all(vars(owner)[name] is item for name, item in attributes.items())
        assert owner is torch or vars(owner).keys() == attributes.keys()
