"""Whole networks from torch, through its own exporter and ours, back to MXNet."""

import itertools
import warnings

import numpy as np
import onnx
import pytest

import onnxport
from onnxport_mxnet import backend, import_model

torch = pytest.importorskip("torch")
nn = torch.nn


class Residual(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.body = nn.Sequential(*unit(before, after, 3, stride), nn.ReLU(), *unit(after, after, 3, 1))
        self.skip = nn.Sequential(*unit(before, after, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def unit(before, after, kernel, stride):
    norm = nn.BatchNorm2d(after)
    norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.3, 1), norm.weight.data.uniform_(0.5, 1.5)
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False), norm


def resnet_18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(before, after, after // before) for before, after in itertools.pairwise(widths)]
    stem = *unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 6)
        self.lstm = nn.LSTM(6, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.gru, self.rnn = nn.GRU(10, 4), nn.RNN(4, 3, nonlinearity="relu")

    def forward(self, tokens):
        states = self.lstm(self.embedding(tokens))[0].transpose(0, 1)
        return self.rnn(self.gru(states)[0])[0].view(-1, tokens.shape[0] * 3).log_softmax(-1)


class Encoder(nn.Module):
    """As in BERT."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(20, 16), nn.Embedding(12, 16), nn.LayerNorm(16)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True) for _ in range(2)
        )

    def forward(self, tokens):
        x = self.norm(self.words(tokens) + self.places(torch.arange(tokens.shape[1])))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=tokens == 0)
        return torch.tanh(x[:, 0])


def test_resnet_18_survives_the_round_trip(tmp_path):
    torch.manual_seed(0)
    network, x = resnet_18().eval(), torch.randn(1, 3, 64, 64)
    onnxport.export(network, (x,), tmp_path / "model.onnx", verify=False)
    import_model(tmp_path / "model.onnx", prefix=tmp_path / "back", verify=True)
    (result,) = backend.run_model(onnx.load(tmp_path / "model.onnx"), [x.numpy()])
    np.testing.assert_allclose(result, network(x).detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("make", "opset"), [(Recurrent, 9), (Encoder, 14), (Encoder, 20)])
def test_files_of_torchs_exporter(make, opset, tmp_path):
    torch.manual_seed(0)
    network, path, tokens = make().eval(), tmp_path / "model.onnx", torch.randint(1, 20, (3, 7))
    tokens[0, 5:] = 0
    with warnings.catch_warnings(action="ignore"):
        shapes = {"input_names": ["tokens"], "dynamic_axes": {"tokens": {0: "batch"}}}
        torch.onnx.export(network, (tokens,), path, opset_version=opset, dynamo=False, **shapes)
    sym, arguments, states = import_model(path, {"tokens": tokens.numpy()}, verify=True)
    (result,) = onnxport.export(sym, params=[arguments, states], verify=False)(tokens.numpy())
    np.testing.assert_allclose(result, network(tokens).detach(), rtol=1e-4, atol=1e-5)
