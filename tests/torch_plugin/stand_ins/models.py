"""Exports a function of some layers, and compares it with eager torch at other sizes."""

import torch
from torch import nn

import onnxport_torch
from tests.torch_plugin.harness import assert_matches


class Using(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.eval()

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def exported(model, *calls, free=(), verify=False, **options):
    """Exports with the first of `calls`, and checks all. `free` lists the dynamic axes of each argument."""
    shapes = (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free),) if free else None
    program = onnxport_torch.export(model, calls[0], dynamic_shapes=shapes, verify=verify, **options)
    for inputs in calls:
        assert_matches(program, model, inputs)
    return program


def on_batches(model, *shape, **options):
    return exported(model, (torch.randn(2, *shape),), (torch.randn(5, *shape) * 2,), free=[[0]], **options)


def op_types(program):
    return [node.op_type for node in program.model.graph.all_nodes()]
