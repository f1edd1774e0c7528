"""From a torch model to the core's graph."""

from __future__ import annotations

from typing import Any

import torch

from onnxport.plugin import Capture, Size
from onnxport_torch._capture.graph import Converter, Names
from onnxport_torch._capture.mutation import written_inputs
from onnxport_torch._capture.sizes import Sizes
from onnxport_torch._options import TorchOptions


def capture(model: Any, inputs: Any, options: TorchOptions) -> Capture:
    program = torch.export.export(model, tuple(inputs), options.kwargs, dynamic_shapes=options.dynamic_shapes)
    if written_inputs(program.graph) is None:
        program = program.run_decompositions({})
    converter = Converter(Sizes(), Names())
    given, arguments = [], []
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        example = node.meta.get("val")
        if spec.target:
            arguments.append(converter.weight(spec.target, {**program.state_dict, **program.constants}[spec.target]))
        elif isinstance(example, torch.Tensor):
            for size in example.shape:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    converter.sizes.known[size.node.expr] = Size.named(str(size))
            given.append(converter.value(converter.names.new(node.name), example))
            arguments.append(given[-1])
        else:
            arguments.append(example)
    pairs = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    wanted = [node for spec, node in pairs if spec.kind.name == "USER_OUTPUT" and node is not None]
    graph = converter.finish(given, converter.run(program.graph_module, arguments, wanted), "main")
    return Capture("torch", graph, output_names=[f"output_{index}" for index in range(len(wanted))])
