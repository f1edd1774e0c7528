"""Edits to the ends of torch models."""

import numpy as np
import torch
from torch import nn

import onnxport_torch


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(inplace=True)), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        return nn.functional.interpolate(self.head(self.stem(x)), size=x.shape[-1:] * 2)


def test_a_file_starts_after_a_submodule():
    model, x = Segmenter().eval(), torch.randn(2, 3, 8, 8)
    program = onnxport_torch.export(model, (x,), dynamic_shapes=({0: "batch"},), start_after="stem")
    assert list(map(str, program.report.inputs)) == ["stem: float32[batch, 4, 4, 4]"] and program.report.verified
    with torch.no_grad():
        np.testing.assert_allclose(program(model.stem(x).numpy())[0], model(x), atol=1e-5)


def test_an_input_stays_if_a_later_layer_needs_its_size():
    inputs, shapes = (torch.randn(1, 3, 8, 8),), ({3: "width"},)
    program = onnxport_torch.export(Segmenter().eval(), inputs, dynamic_shapes=shapes, start_after="stem", verify=False)
    assert [each.name for each in program.report.inputs] == ["stem", "x"]


def test_the_first_state_of_an_lstm_is_fixed():
    model, x, state = nn.LSTM(4, 6, batch_first=True), torch.randn(3, 5, 4), torch.randn(1, 3, 6)
    program = onnxport_torch.export(
        model,
        (x, (state, state.clone())),
        input_names=["x", "h", "c"],
        dynamic_axes={"x": {0: "batch"}, "h": {1: "batch"}, "c": {1: "batch"}},
        fix={"h": 0, "c": torch.zeros(1, 1, 6)},
    )
    with torch.no_grad():
        np.testing.assert_allclose(program(x[:2].numpy())[0], model(x[:2])[0], atol=1e-5)
