"""Models of torch.ao.quantization. The comparison is far tighter than one level, so both sides must round alike."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization import quantize_fx

import onnxport
import onnxport_torch
from onnxport_torch._base.watching import Watching
from onnxport_torch._capture.preconditions import check_preconditions
from tests.torch_plugin import torchscript
from tests.torch_plugin.stand_ins.models import Using, exported, on_batches, op_types

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def calibrated(layers, shape, config=None, prepare=quantization.prepare):
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    model.qconfig = config or quantization.get_default_qconfig("x86")
    model = prepare(model)
    model(torch.randn(16, *shape))
    return model.eval()


def whole(model):
    return Using(lambda run, x: run(x), model)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = quantization.fuse_modules(
            nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU()).eval(), ["0", "1", "2"]
        )
        self.add, self.mul, self.cat = FloatFunctional(), FloatFunctional(), FloatFunctional()

    def forward(self, x):
        y = self.add.add_relu(self.body(x), x)
        return self.cat.cat([self.mul.mul(y, x.sigmoid()), self.add.mul_scalar(y, 0.5)[:, :2]], 1)


STATIC = {
    "residual": (lambda: [nn.Conv2d(2, 4, 3, 2), nn.ReLU6(inplace=True), Residual()], (2, 9, 9)),
    "pools": (lambda: [nn.Conv2d(2, 9, 1), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)], (2, 8, 8)),
    "pooled input": (lambda: [nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)], (2, 8, 8)),
    "head": (lambda: [nn.Flatten(), nn.Linear(6, 8), nn.Hardswish(), nn.Dropout(), nn.Linear(8, 3), nn.Tanh()], (2, 3)),
    "one axis": (lambda: [nn.Conv1d(2, 3, 2, dilation=2), nn.LeakyReLU(0.1), nn.LayerNorm(4), nn.ELU()], (2, 6)),
    "volume": (lambda: [nn.Conv3d(1, 2, 2), nn.BatchNorm3d(2), nn.Upsample(scale_factor=2)], (1, 3, 3, 3)),
}


@pytest.mark.parametrize("name", STATIC)
def test_a_converted_model(name):
    layers, shape = STATIC[name]
    model = whole(quantization.convert(calibrated(layers(), shape)))
    example, wide = torch.randn(2, *shape), torch.randn(5, *shape) * 2
    try:
        with Watching(check_preconditions):
            model(wide)
    except onnxport.RejectedInputError:  # Beyond the calibrated range, torch's own sums overflow on some processors.
        wide /= 4
    assert "QuantizeLinear" in op_types(exported(model, (example,), (wide,), free=[[0]]))


def test_a_converted_model_runs_on_integers_and_is_verified():
    layers = [nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(12, 2)]
    model = quantization.convert(calibrated(layers, (2, 4, 4), quantization.default_qconfig))
    assert {"ConvInteger", "MatMulInteger"} <= set(op_types(on_batches(whole(model), 2, 4, 4, verify=True)))


@pytest.mark.parametrize("channels", [(4, 4), (3, 2)])
def test_a_transposed_convolution_matches_or_is_refused(channels):
    model = quantization.convert(
        calibrated([nn.ConvTranspose2d(*channels, 2, 2)], (channels[0], 3, 3), quantization.default_qconfig)
    )
    try:
        on_batches(whole(model), channels[0], 3, 3)
    except onnxport.UnsupportedError as error:  # It depends on the processor which kernel torch runs.
        assert "miscalculates" in str(error) and channels[0] != channels[1]


def test_the_qnnpack_engine_rounds_its_biases(monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    layers = [nn.Conv2d(2, 8, 3), nn.Flatten(), nn.Linear(72, 16)]
    on_batches(
        whole(quantization.convert(calibrated(layers, (2, 5, 5), quantization.get_default_qconfig("qnnpack")))), 2, 5, 5
    )


def test_a_model_converted_in_graph_mode_and_then_traced():
    x, model = torch.randn(8, 2, 5, 5), nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(27, 2))
    prepared = quantize_fx.prepare_fx(model.eval(), quantization.get_default_qconfig_mapping("x86"), (x,))
    prepared(x)
    converted = quantize_fx.convert_fx(prepared)
    for each in (converted, torchscript.trace(converted, x)):
        on_batches(whole(each), 2, 5, 5)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamic_linear_layers(dtype):
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 9), nn.GELU(), nn.Linear(9, 2)), dtype=dtype)
    x = torch.randn(5, 3, 4)
    exported(whole(model), (x[:2],), (x,), (x.abs(),), (x * 0,), (x * 1e-4,), free=[[0]])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dynamic_recurrent_layers(kind):
    model = quantization.quantize_dynamic(whole(kind(3, 4, bidirectional=True, batch_first=True)))
    exported(model, (torch.randn(2, 3, 3),), (torch.randn(3, 6, 3),), free=[[0, 1]])


def test_a_quantised_embedding():
    config = {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    exported(quantization.quantize_dynamic(whole(nn.Embedding(9, 4)), config), (torch.randint(9, (2, 3)),))


@pytest.mark.parametrize("version", [0, 1], ids=["plain", "fused"])
def test_quantisation_aware_training(version):
    config = quantization.get_default_qat_qconfig("x86", version)
    layers = [nn.Conv2d(2, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.Flatten(), nn.Linear(128, 32)]
    model = whole(calibrated(layers, (2, 6, 6), config, quantization.prepare_qat))
    with pytest.raises(onnxport.UnsupportedError, match="disable_observer"):
        on_batches(model, 2, 6, 6)
    program = on_batches(model.apply(quantization.disable_observer), 2, 6, 6, verify=True)
    assert {"QuantizeLinear", "DequantizeLinear"} <= set(op_types(program))


def test_fake_quantisation_with_a_grid_in_tensors_or_of_many_levels():
    def run(x):
        fine = torch.fake_quantize_per_tensor_affine(x, 0.001, 3, -1000, 1000)
        return fine, torch.fake_quantize_per_tensor_affine(x, x.abs().max() / 5.3, torch.tensor(1).int(), -8, 7)

    on_batches(Using(run), 4)


def test_decomposed_ops():
    ops, scales = torch.ops.quantized_decomposed, torch.rand(16) / 50 + 0.001
    weight, bias = torch.randint(-127, 128, (16, 4, 1, 1), dtype=torch.int8), torch.randn(16)

    def rounded(x, *grid):
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)

    def run(x):
        kernel = ops.dequantize_per_channel(weight, scales, None, 0, -127, 127, torch.int8)
        y = rounded(
            nn.functional.conv2d(rounded(x, 0.05, 128, 0, 255, torch.uint8), kernel, bias),
            0.07,
            100,
            0,
            255,
            torch.uint8,
        )
        grid = *ops.choose_qparams_symmetric.tensor(x, -100, 101, 1e-6, torch.int8), -100, 101, torch.int8
        return (
            y,
            ops.quantize_per_tensor.tensor(x.relu() / 3, *grid),
            ops.choose_qparams.tensor(x, 0, 255, 1e-6, torch.uint8),
        )

    on_batches(Using(run), 4, 6, 6)


@pytest.mark.parametrize(
    ("use", "message"),
    [(lambda q: q.sort()[0].dequantize(), r"sort on quantised tensors\n  at .*q.sort"), (lambda q: q, "DeQuantStub")],
)
def test_what_has_no_rule_is_refused(use, message):
    with pytest.raises(onnxport.UnsupportedError, match=message):
        onnxport_torch.export(
            lambda x: use(torch.quantize_per_tensor(x, 0.1, 5, torch.quint8)), (torch.randn(4),), verify=False
        )
