"""Exports a torch model with the fusions, and compares the file with torch on chosen inputs."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch

import onnxport


class Exported:
    def __init__(self, model, *example, dynamic=None, **options):
        self.original = model.eval()
        options = {"target": "onnxruntime", "verify": False} | options
        self.model = onnxport.export(model, example, dynamic_shapes=dynamic, **options).model
        self.proto = ir.to_proto(self.model)
        onnx.checker.check_model(self.proto, full_check=True)
        self.ops = Counter(node.op_type for node in self.model.graph.all_nodes())
        self.outer_ops = Counter(node.op_type for node in self.model.graph)
        self.session = session_of(self.proto)

    def feeds(self, inputs):
        return {slot.name: each.numpy() for slot, each in zip(self.session.get_inputs(), inputs, strict=True)}

    def agrees(self, *inputs):
        with torch.no_grad():
            expected = self.original(*inputs)
        expected = expected if isinstance(expected, tuple) else (expected,)
        for got, wanted in zip(self.session.run(None, self.feeds(inputs)), expected, strict=True):
            np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-4, atol=2e-5)


def session_of(proto, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def masks(batch, length):
    """Whole, padded on each side, with holes, and with a sample that is all padding."""
    places = torch.arange(length)
    for first in (places >= 0, places < length // 2 + 1, places >= length // 2, places % 3 != 1, places < 0):
        yield torch.stack([first, *[places >= 0] * (batch - 1)])
