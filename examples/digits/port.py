"""The digit classifier ported to PyTorch, to try `onnxport compare` on: once faithfully, once with a mistake."""

from pathlib import Path

import torch
from torch import nn

import onnxport


class Digits(nn.Module):
    def __init__(self, second_epsilon):
        super().__init__()
        # MXNet's BatchNorm has an epsilon of 1e-3, where PyTorch's has 1e-5.
        self.conv1, self.bn1 = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8, eps=1e-3)
        self.conv2, self.bn2 = nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16, eps=second_epsilon)
        self.fc1, self.fc2 = nn.Linear(64, 32), nn.Linear(32, 10)

    def forward(self, data):
        data = torch.max_pool2d(self.bn1(self.conv1(data)).relu(), 2)
        data = torch.max_pool2d(self.bn2(self.conv2(data)).relu(), 2)
        return self.fc2(self.fc1(data.flatten(1)).relu()).softmax(1)


def with_trained_weights(network):
    # An unoptimised export holds the checkpoint's weights under their own names, and needs no MXNet.
    exported = onnxport.export(Path(__file__).parent, (1, 1, 8, 8), optimize=False, verify=False)
    saved = {name: value.const_value.numpy() for name, value in exported.model.graph.initializers.items()}
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            layer, role = name.split(".")
            if layer.startswith("bn"):
                # MXNet holds gamma at 1 unless told otherwise, as a new BatchNorm2d has it.
                role = {"bias": "beta", "running_mean": "moving_mean", "running_var": "moving_var"}.get(role)
            if role:
                tensor.copy_(torch.tensor(saved[f"{layer}_{role}"]))
    return network.eval()


def faithful():
    return with_trained_weights(Digits(second_epsilon=1e-3))


def mistaken():
    return with_trained_weights(Digits(second_epsilon=1e-5))
