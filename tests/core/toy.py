"""A small framework for the core's tests: a model is a list of numpy calls, and numpy is its reference."""

import numpy as np
import onnx_ir as ir

import onnxport
from onnxport.plugin import Capture, Framework, dynamic_dimensions, input_specs, source_node

NUMPY = {
    "add": np.add,
    "mul": np.multiply,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "matmul": np.matmul,
    "relu": lambda x: np.maximum(x, 0),
    "take": lambda table, index: table[index.astype(np.int64)],
    "reshape": lambda x, shape: x.reshape(shape),
    "sum": lambda x, axis: x.sum(axis),
    "argmax": lambda x, axis: x.argmax(axis),
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
}
TRANSLATORS = [
    onnxport.translates("add")(lambda op, a, b: a + b),
    onnxport.translates("mul")(lambda op, a, b: a * b),
    onnxport.translates("exp")(lambda op, x: op.Exp(x)),
    onnxport.translates("log")(lambda op, x: op.Log(x)),
    onnxport.translates("tanh")(lambda op, x: op.Tanh(x)),
    onnxport.translates("matmul")(lambda op, a, b: op.MatMul(a, b)),
    onnxport.translates("relu")(lambda op, x: op.Relu(x)),
    onnxport.translates("take")(lambda op, table, index: op.Gather(table, op.cast(index, ir.DataType.INT64))),
    onnxport.translates("reshape")(lambda op, x, *, shape: op.reshape(x, shape)),
    onnxport.translates("sum")(lambda op, x, *, axis: op.ReduceSum(x, [axis], keepdims=0)),
    onnxport.translates("argmax")(lambda op, x, *, axis: op.ArgMax(x, axis=axis, keepdims=0)),
    onnxport.translates("concat")(lambda op, *parts, axis: op.Concat(*parts, axis=axis)),
]


class Model:
    """Each layer is (name, op, input names[, attributes]). The output is the last layer unless `outputs` says."""

    def __init__(self, *layers, weights=None, outputs=None, functions=None):
        self.layers = [(*layer, {})[:4] for layer in layers]
        self.weights = weights or {}
        self.outputs = outputs or [layers[-1][0]]
        self.functions = NUMPY | (functions or {})


class Reference:
    description = f"numpy {np.__version__}"

    def __init__(self, model):
        self.model = model

    def trace(self, inputs, names):
        values = {**self.model.weights, **inputs}
        for name, op, arguments, attributes in self.model.layers:
            try:
                with np.errstate(all="ignore"):
                    values[name] = np.asarray(self.model.functions[op](*map(values.get, arguments), **attributes))
            except (ValueError, IndexError) as error:
                raise onnxport.RejectedInputError(f"layer '{name}': {error}") from None
        return {name: values[name] for name in names}

    def run(self, inputs):
        values = self.trace(inputs, self.model.outputs)
        return [values[name] for name in self.model.outputs]

    def close(self):
        pass


@onnxport.hookimpl
def onnxport_frameworks():
    return [Framework("toy", "Lists of numpy calls.", "A model.", lambda model: isinstance(model, Model))]


@onnxport.hookimpl
def onnxport_capture(framework, model, inputs):
    if framework != "toy":
        return None
    specs = input_specs(inputs)
    if not specs:
        raise onnxport.InputError("describe the inputs")
    given = [ir.val(spec.name, spec.dtype or ir.DataType.FLOAT, spec.shape) for spec in specs]
    weights = [ir.val(name, const_value=ir.tensor(array)) for name, array in model.weights.items()]
    values, nodes = {value.name: value for value in (*given, *weights)}, []
    for name, op, arguments, attributes in model.layers:
        arguments, values[name] = [values[argument] for argument in arguments], ir.Value(name=name)
        nodes.append(source_node("toy", op, arguments, attributes, name=name, outputs=[values[name]]))
    graph = ir.Graph(given, [values[name] for name in model.outputs], nodes=nodes, initializers=weights)
    example = {spec.name: spec.example for spec in specs if spec.example is not None}
    return Capture("toy", graph, model, dynamic=dynamic_dimensions(specs), example=example)


@onnxport.hookimpl
def onnxport_translators(framework):
    return TRANSLATORS if framework == "toy" else []


@onnxport.hookimpl
def onnxport_reference(capture):
    return Reference(capture.source) if capture.framework == "toy" else None
