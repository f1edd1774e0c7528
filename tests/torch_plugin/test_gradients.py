"""Each gradient rule against torch's autograd, with a tolerance of its own and apart from the verifier."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import onnxport_torch
from onnxport import InputError, MismatchError, UnsupportedError
from onnxport._commands.gradient.rules import RULES
from tests.torch_plugin.harness import Call

X, ROW, IMAGE = (3, 4), (4,), (2, 4, 7, 6)
INDICES = torch.tensor([[2, 0, 2], [1, 1, 0]])
HIDDEN = torch.tensor([[True, False, True], [False, False, False], [True, True, True]])


def unit(x):
    return x.sigmoid() * 1.8 - 0.9


def whole(x):
    """Equal values, and values on kinks, that still have a gradient."""
    return x - x.detach() + x.detach().round()


def overwritten(x, y):
    x = x.clone()
    x[torch.tensor([2, 0])] = y
    return x


# For each group, functions and the shapes of their inputs. A group is exported as one model.
CASES = {
    "elementwise": [
        *((f, X) for f in (torch.abs, torch.asinh, torch.atan, torch.cos, torch.cosh, torch.erf, torch.exp, torch.neg)),
        *((f, X) for f in (torch.sigmoid, torch.sin, torch.sinh, torch.tanh, F.softplus, F.softsign, F.silu, F.mish)),
        *((lambda x, f=f: f(unit(x)), X) for f in (torch.acos, torch.asin, torch.atanh, torch.tan)),
        *((lambda x, f=f: f(x.exp() + 1.1), X) for f in (torch.acosh, torch.log, torch.reciprocal, torch.sqrt)),
        *((lambda x, f=f: f(x * 3), X) for f in (F.relu, F.leaky_relu, F.elu, F.selu, F.celu, F.gelu, F.hardswish)),
        (lambda x: F.hardsigmoid(x * 3) + F.gelu(x, approximate="tanh") + x.floor() + x.double().float() ** 3, X),
        *((f, (3, 1), (2, 1, 4)) for f in (torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.fmod)),
        (lambda x, y: x.exp() ** y + torch.where(x > 0, x, y) + torch.minimum(x, y), X, ROW),
        (lambda x, y: F.prelu(x, y) + x.clamp(-0.5, 0.5) + x.clamp(min=y) + x**2, X, ROW),
    ],
    "kinks": [
        *((lambda x, f=f: f(whole(x * 3)), (5, 8)) for f in (F.relu, F.relu6, F.hardtanh, F.leaky_relu, torch.abs)),
        (lambda x: whole(x).clamp(-1, 1) + whole(x).amax(1, True) + whole(x).min(0)[0], (5, 8)),
        (lambda x, y: torch.maximum(whole(x), whole(y)), X, X),
        (lambda x: whole(x).clamp_min(0) + whole(x).clamp_max(1) * 2 + whole(x).clip(0, 0) * 4, (5, 8)),
        (lambda x, y, z: whole(x).clamp(whole(y), whole(z)), (30, 8), (30, 1), (8,)),
        (lambda x, y: whole(x).clamp_min(whole(y)) + whole(x).clamp_max(whole(y)) * 2, (9, 4), ROW),
        *((lambda x, y, f=f: f(whole(x * 4), whole(y / 99) - 0.1), X, ROW) for f in (torch.fmod, torch.remainder)),
        (lambda x: F.max_pool2d(whole(x), 3, 2, 1), IMAGE),
        (lambda x: F.adaptive_max_pool2d(whole(x), 1), IMAGE),
        (lambda x: whole(x).prod(1) + (whole(x) * 0).norm(dim=1), (6, 3)),
    ],
    "movement": [
        (lambda x: x.permute(2, 0, 1).flatten(1).unsqueeze(0).expand(2, -1, -1), (2, 3, 4)),
        (lambda x, y: torch.cat([x, y, x], 1).split([3, 2, 5], 1)[::2], X, (3, 2)),
        (lambda x: (x[1:, -3:], x[::2, 1:-1], x.flip(0, 1), x[1], x[:, -1], x.repeat(2, 3), x.tril(1)), X),
        (lambda x: (x[INDICES], x[:, INDICES], x[INDICES, INDICES], x.gather(1, INDICES), x.topk(2)[0]), X),
        *((lambda x, m=m: F.pad(x, (1, 2, 2, 0), m), IMAGE) for m in ("constant", "reflect", "replicate", "circular")),
        (lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)), (1, 4, 2, 4)),
        (lambda x: F.embedding(INDICES, x, padding_idx=1), X),
        (overwritten, X, (2, 4)),
        (lambda x: x.masked_select(x > 0).sum(), X),
        (lambda x, y: x.scatter(1, torch.tensor([[2, 0], [1, 3]]), y), X, (2, 2)),
    ],
    "reductions and products": [
        (lambda x: (x.sum(), x.mean((0, 2)), x.amin(1), x.logsumexp(-1), x.norm(1, 1), x.var(0)), (2, 3, 4)),
        (lambda x: (x.cumsum(1), x.softmax(0), x.log_softmax(1), F.normalize(x)), (2, 3, 4)),
        *((torch.matmul, *shapes) for shapes in [(X, (4, 2)), ((2, 1, *X), (5, 4, 2)), ((2, *X), (4, 5)), (X, ROW)]),
        *((torch.matmul, *shapes) for shapes in [(ROW, (2, 4, 3)), (ROW, ROW)]),
        (lambda x, w, b: (F.linear(x, w, b), torch.addmm(b, x, w.T, alpha=2, beta=3)), X, (5, 4), (5,)),
        (lambda x, y: torch.einsum("bij,bkj->ik", x, y), (2, *X), (2, 5, 4)),
    ],
    "normalisation and attention": [
        (lambda x, w, b: F.layer_norm(x, (7, 6), w, b) + F.rms_norm(x, (7, 6), w), IMAGE, (7, 6), (7, 6)),
        (lambda x, w, b: F.group_norm(x, 2, w, b) + F.instance_norm(x, weight=w, bias=b), IMAGE, ROW, ROW),
        (lambda x, w, b: F.batch_norm(x, torch.arange(4.0), torch.arange(4.0) + 1, w, b), IMAGE, ROW, ROW),
        (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), *[(2, 2, 3, 4)] * 3),
        (lambda *x: F.scaled_dot_product_attention(*x, HIDDEN, enable_gqa=True), (2, 4, 3, 4), *[(2, 2, 3, 4)] * 2),
        (F.scaled_dot_product_attention, *[(2, 2, 3, 4)] * 3, (3, 3)),
    ],
    "windows": [
        (lambda x, w, b: F.conv2d(x, w, b, (2, 3), (1, 2), (2, 1), 2), IMAGE, (6, 2, 3, 2), (6,)),
        (lambda x, w: F.conv2d(x, w, None, 2, groups=4), IMAGE, (8, 1, 1, 1)),
        (lambda x, w: F.conv1d(x, w, padding="same"), (2, 3, 6), (2, 3, 3)),
        (lambda x, w: F.conv3d(x, w, stride=2, padding=3), (1, 2, 4, 5, 4), (3, 2, 2, 2, 2)),
        (lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 3), 1, (1, 2), 2, (2, 1)), IMAGE, (4, 3, 2, 3), (6,)),
        (lambda x: (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, 1, dilation=2)), IMAGE),
        *((lambda x, pads=pads: F.avg_pool2d(x, 3, 2, 1, True, pads), IMAGE) for pads in (False, True)),
        (lambda x: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, 3)), IMAGE),
        (lambda x: F.interpolate(x, scale_factor=2), IMAGE),
        (lambda x: F.interpolate(x, (5, 9), mode="bilinear"), IMAGE),
        (lambda x: F.interpolate(x, (9, 4), mode="bicubic", align_corners=True), IMAGE),
    ],
}


def tensors(tree):
    return list(tree) if isinstance(tree, tuple | list) else [tree]


def assert_gradients(gradient, model, inputs, weights=()):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = tensors(model(*leaves))
    seeds = [torch.randn_like(output) for output in outputs]
    expected = torch.autograd.grad(outputs, [*(x for x in leaves if x.requires_grad), *weights], seeds)
    for name, got, wanted in zip(gradient.wrt, gradient(*inputs, *seeds), expected, strict=True):
        assert got.shape == wanted.shape and wanted.isfinite().all(), name
        np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-5 * max(wanted.abs().max(), 1), err_msg=name)


def export_gradient(model, inputs, **options):
    gradient = onnxport_torch.export(model, tuple(inputs), gradient=True, **options)
    onnx.checker.check_model(ir.to_proto(gradient.model), full_check=True)
    return gradient


@pytest.mark.parametrize("group", CASES)
def test_rules(group):
    def model(*inputs):
        given = iter(inputs)
        return [y for function, *shapes in CASES[group] for y in tensors(function(*(next(given) for _ in shapes)))]

    torch.manual_seed(0)
    shapes = {f"case{i}_{j}": shape for i, (_, *own) in enumerate(CASES[group]) for j, shape in enumerate(own)}
    inputs = list(map(torch.randn, shapes.values()))
    captured = torch.export.export(Call(model).eval(), tuple(inputs))
    for opset in (11, 23):
        gradient = export_gradient(captured, inputs, input_names=list(shapes), opset_version=opset, verify=False)
        assert_gradients(gradient, model, inputs)


def test_windows_at_any_size():
    def model(x):
        weight = torch.arange(48.0).reshape(4, 2, 3, 2).sin()
        x = F.conv_transpose2d(F.conv2d(x, weight, None, (2, 3), 1, groups=2), weight, None, 2)
        x = F.avg_pool2d(F.max_pool2d(x, 3, 2, 1), 3, 2, 1, True, False)
        return F.interpolate(x, scale_factor=2, mode="bilinear")[:, :, 1:, ::2].mean(2)

    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    example = [torch.randn(2, 4, 21, 23)]
    gradient = export_gradient(Call(model), example, input_names=["x"], dynamic_axes=axes, opset_version=13)
    for shape in [(1, 4, 20, 24), (3, 4, 33, 25)]:
        assert_gradients(gradient, model, [torch.randn(shape)])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8, padding_idx=0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(8, 11)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0))


def test_transformer_encoder():
    torch.manual_seed(0)
    model, tokens = Encoder().eval(), torch.tensor([[3, 5, 3, 0], [1, 2, 9, 4]])
    axes = {"tokens": {0: "batch", 1: "length"}}
    gradient = export_gradient(model, [tokens], dynamic_axes=axes)
    assert gradient.report.verified and "autograd of PyTorch" in gradient.report.reference
    assert gradient.wrt == [name for name, _ in model.named_parameters()]
    assert all(each.grad is None for each in model.parameters())
    assert_gradients(gradient, model, [torch.tensor([[7, 7, 1, 2, 0, 0]])], list(model.parameters()))


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.Conv2d(4, 4, 1), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 4), nn.Tanh(), nn.Linear(4, 4)).eval()
    for index in (0, 3, 7):
        nn.init.zeros_(model[index].bias)
    model[9].weight.requires_grad_(False)
    return model, onnxport_torch.export(model, torch.randn(3, 2, 6, 6))


def test_gradients_are_those_of_the_sources_weights_whatever_the_optimiser_did(network):
    model, program = network
    assert "BatchNormalization" not in {node.op_type for node in program.model.graph}
    gradient = program.gradient()
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    assert gradient.wrt == ["input", *trained] and gradient.report.verified
    assert_gradients(gradient, model, [torch.randn(3, 2, 6, 6)], list(trained.values()))

    x, weights = torch.randn(3, 2, 6, 6), {name: torch.randn_like(each) for name, each in trained.items()}
    expected = torch.func.functional_call(model, weights, x).detach()
    np.testing.assert_allclose(gradient.forward(x, **weights)[0], expected, rtol=1e-4, atol=1e-5)
    assert gradient.forward.report.verified


def test_wrt_chooses(network):
    gradient = network[1].gradient(["9.weight", "input"], verify=False)
    assert [each.name for each in gradient.report.inputs] == ["input", "output_grad", "9.weight"]
    assert [each.name for each in gradient.report.outputs] == ["9.weight_grad", "input_grad"]
    with pytest.raises(InputError, match=r"no input or weight named '0\.weigth'; did you mean 0\.weight"):
        network[1].gradient("0.weigth")
    with pytest.raises(InputError, match="only the export of"):
        gradient.gradient()


def test_a_tied_weight_goes_by_either_name():
    program = onnxport_torch.export(Encoder().eval(), torch.tensor([[1, 2]]), verify=False)
    assert program.gradient(["head.weight", "embedding.weight"]).wrt == ["embedding.weight"]
    with pytest.raises(InputError, match="'tokens' does not hold floats"):
        program.gradient("tokens")


@pytest.mark.parametrize(
    ("op_type", "wrong"),
    [
        ("Tanh", lambda op, grad, y, x: grad * (1 - y * y) * 1.001),
        ("Relu", lambda op, grad, y, x: op.Where(y > 0.02, grad, 0)),
        ("Relu", lambda op, grad, y, x: op.Where(y > 0, grad, grad * 0.001)),
    ],
)
def test_a_wrong_rule_is_caught(network, monkeypatch, op_type, wrong):
    monkeypatch.setitem(RULES, op_type, wrong)
    with pytest.raises(MismatchError, match="is the last to have a wrong gradient"):
        network[1].gradient()


def test_a_rule_that_forgets_a_weight_of_ones_is_caught(monkeypatch):
    monkeypatch.setitem(RULES, "Mul", lambda op, grad, y, a, b: [grad, grad * a])
    model = Call(lambda x: x * model.scale)
    model.scale = nn.Parameter(torch.ones(4))
    with pytest.raises(MismatchError, match="other weights"):
        export_gradient(model, [torch.randn(X)])


def test_dead_layers_make_the_check_weak():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    nn.init.constant_(model[0].bias, -1e6)
    weak = export_gradient(model, [torch.randn(X)]).report.weak_outputs
    assert weak.keys() == {"input_grad", "0.weight_grad", "0.bias_grad", "2.weight_grad"}


def test_rounding_may_decide_the_side_of_a_kink(monkeypatch):
    def model(x, y):
        rounding = x.tanh() - (2 * (2 * x).sigmoid() - 1)
        return F.relu(rounding + x.clamp(min=0) + (y - y.detach()))

    torch.manual_seed(0)
    program = onnxport_torch.export(model, (torch.randn(20, 20), torch.randn(20, 20)), verify=False)
    report = program.gradient("y", verify=True).report
    assert report.verified and any(output.ties for probe in report.probes for output in probe.outputs)
    monkeypatch.setitem(RULES, "Relu", lambda op, grad, y, x: op.Where(y > 0, grad * 1.001, 0))
    with pytest.raises(MismatchError):
        program.gradient("y", verify=True)


def test_ops_without_a_rule_are_named_at_once():
    lstm, grid = nn.LSTM(4, 4), torch.zeros(1, 2, 2, 2)

    def model(x, y):
        return F.grid_sample(lstm(x)[0][None, None], grid, align_corners=True), F.embedding(
            INDICES, y, None, None, 2, True
        )

    program = onnxport_torch.export(model, (torch.randn(X), torch.randn(X)), verify=False)
    with pytest.raises(UnsupportedError, match="3 ops cannot be differentiated") as caught:
        program.gradient()
    assert {"GridSample", "LSTM"} < {each.op for each in caught.value.ops} and "scale_grad_by_freq" in str(caught.value)
    with pytest.raises(UnsupportedError, match="1 op cannot"):
        program.gradient("y")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_other_floats(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.GELU(), nn.AvgPool1d(2), nn.LayerNorm(4), nn.Linear(4, 2)).to(dtype)
    assert export_gradient(model, [torch.randn(2, 2, 9, dtype=dtype)]).report.verified


def under(manager):
    def model(x):
        with manager():
            first, second = x.exp().chunk(2, 1)
            with torch.no_grad():
                first = first * x[:, :2]
            scale = first + second * x[:, 2:]
        return x.sin()[:, :2] * scale.clone() + second + x[:, 2:]

    return model


def on_again(x):
    with torch.no_grad():
        fixed = x.cos()
        with torch.enable_grad():
            moving = x.sin() * fixed
    return moving * fixed * torch.no_grad()(torch.tanh)(x) * x


def switched(x):
    torch.set_grad_enabled(False)
    fixed = x.exp()
    torch.set_grad_enabled(True)
    return fixed * x


def with_a_write_through_a_view(x):
    with torch.no_grad():
        fixed = x.exp()
        fixed[0] = x[1]
    return fixed * x * x.detach() * x.data


@pytest.mark.parametrize(
    "model",
    [
        *map(under, (torch.no_grad, torch.inference_mode, lambda: torch.set_grad_enabled(False), torch.enable_grad)),
        *(on_again, switched, with_a_write_through_a_view, lambda x: x * x.data.exp()),
    ],
)
def test_parts_without_autograd(model):
    x = torch.randn(X)
    assert_gradients(export_gradient(model, [x]), model, [x])


def test_a_program_with_a_part_without_autograd():
    model, x = under(torch.no_grad), torch.randn(X)
    assert_gradients(export_gradient(torch.export.export(Call(model), (x,)), [x]), model, [x])


def clamped_unseen(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(0, 1)
    return y


def clamped_through_data(x):
    y = x * 2
    y.data.clamp_(0, 1)
    return y


def restored_by_hand(x):
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    fixed = x.exp()
    torch.set_grad_enabled(before)
    return fixed * x


@pytest.mark.parametrize("model", [clamped_unseen, clamped_through_data, restored_by_hand])
def test_what_autograd_does_not_see_is_refused(model):
    program = onnxport_torch.export(model, torch.randn(X), verify=False)
    with pytest.raises(UnsupportedError, match=r"autograd.*test_gradients\.py:\d+"):
        program.gradient()
