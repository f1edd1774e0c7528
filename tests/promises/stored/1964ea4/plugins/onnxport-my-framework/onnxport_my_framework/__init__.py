"""Adds a framework. Its model is a list of numpy functions to apply in turn; put your framework in that place."""

import os

from onnxport import InputError, hookimpl, translates
from onnxport.plugin import Framework, call_factory

ONNXPORT_API = 1


class Steps(list):
    """The stand-in model, such as Steps(["exp", "tanh"])."""


TRANSLATORS = [
    translates("exp")(lambda op, x: op.Exp(x)),
    translates("tanh")(lambda op, x: op.Tanh(x)),
    translates("square")(lambda op, x: x * x),
]


class Reference:
    """Runs the original model. Verification trusts nothing else."""

    description = "numpy"

    def __init__(self, steps):
        self.steps = steps

    def trace(self, inputs, names):
        import numpy as np

        (value,), values = inputs.values(), {}
        for index, step in enumerate(self.steps):
            values[f"{step}{index}"] = value = getattr(np, step)(value)
        return {name: values[name] for name in names}

    def run(self, inputs):
        return list(self.trace(inputs, [f"{self.steps[-1]}{len(self.steps) - 1}"]).values())

    def close(self):
        pass


@hookimpl
def onnxport_frameworks():
    return [Framework("my_framework", "Models of my_framework.", "FILE.py:FACTORY", lambda model: isinstance(model, Steps))]


@hookimpl
def onnxport_capture(framework, model, inputs):
    if framework != "my_framework":
        return None
    # Heavy imports wait until here, so that the command line starts fast.
    import onnx_ir as ir

    from onnxport.plugin import Capture, dynamic_dimensions, input_specs, source_node

    model, _, files = call_factory(os.fspath(model)) if isinstance(model, str | os.PathLike) else (model, None, [])
    specs = input_specs(inputs)
    if len(specs) != 1:
        raise InputError("the model takes one input; describe it, as in --input x:batch,4")
    value = first = ir.val(specs[0].name or "x", specs[0].dtype or ir.DataType.FLOAT, specs[0].shape)
    nodes = []
    for index, step in enumerate(model):
        result = ir.Value(name=f"{step}{index}")
        nodes.append(source_node("my_framework", step, [value], {}, name=result.name, outputs=[result]))
        value = result
    graph = ir.Graph([first], [value], nodes=nodes)
    return Capture("my_framework", graph, source=model, dynamic=dynamic_dimensions(specs), files=files)


@hookimpl
def onnxport_translators(framework):
    return TRANSLATORS if framework == "my_framework" else []


@hookimpl
def onnxport_reference(capture):
    return Reference(capture.source) if capture.framework == "my_framework" else None
