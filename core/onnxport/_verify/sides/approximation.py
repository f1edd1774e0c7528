"""Shows what the outputs owe to functions that runtimes only approximate, by making those a little worse."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime, Session
from onnxport._verify.sides.surgery import load, with_all_shapes_open

# What the error of each is in proportion to: nothing, the result, or the input.
_ABSOLUTE = frozenset({"Sigmoid", "Softplus", "Elu", "Selu", "Celu", "LSTM", "GRU", "RNN"})
_OF_RESULT = frozenset({"Tanh", "Erf"})
_OF_INPUT = frozenset({"Gelu", "Mish", "Swish"})
APPROXIMATED = _ABSOLUTE | _OF_RESULT | _OF_INPUT
ERROR = 2.0**-23

# The error is a bias plus a ripple that changes quickly with the input. Each row is one run: bias, ripple, frequency.
_SETTINGS = ((1, 0, 0), (0, 1, 977), (0, 1, 3541))
_KNOBS = ("approximation bias", "approximation ripple", "approximation frequency")


class Approximations:
    def __init__(self, model: ir.Model, runtime: Runtime) -> None:
        self._model, self._runtime = model, runtime

    @property
    def are_at_hand(self) -> bool:
        """Whether an earlier probe has paid for the second session."""
        return vars(self).get("_session") is not None

    def runs(self, inputs: Mapping[str, Array]) -> list[list[Array]]:
        """The outputs under a few such errors, or none if the model approximates nothing."""
        if self._session is None:
            return []
        knobs = (
            {name: np.array(number, np.float32) for name, number in zip(_KNOBS, row, strict=True)} for row in _SETTINGS
        )
        names = [str(value.name) for value in self._model.graph.inputs if value.name in inputs]
        return [self._session({name: inputs[name] for name in names} | each) for each in knobs]

    @functools.cached_property
    def _session(self) -> Session | None:
        if not any(node.op_type in APPROXIMATED for node in self._model.graph.all_nodes()):
            return None
        model = with_all_shapes_open(self._model.clone())
        knobs = [ir.val(name, ir.DataType.FLOAT, ir.Shape([])) for name in _KNOBS]
        model.graph.inputs.extend(knobs)
        for node in [node for node in model.graph.all_nodes() if node.op_type in APPROXIMATED]:
            for value in node.outputs:
                if value.name and value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
                    _spoil(node, value, *knobs)
        return load(model, self._runtime)


def _spoil(node: ir.Node, result: ir.Value, bias: ir.Value, ripple: ir.Value, frequency: ir.Value) -> None:
    uses, graph, added = list(result.uses()), node.graph, []
    assert graph is not None and result.dtype is not None

    def add(op_type: str, *inputs: ir.Value | None, **attributes: object) -> ir.Value:
        added.append(ir.node(op_type, inputs, attributes))  # type: ignore[arg-type]
        added[-1].outputs[0].name = f"{result.name} (spoilt {len(added)})"
        return added[-1].outputs[0]

    def constant(number: float) -> ir.Value:
        return add("Constant", value=ir.tensor(np.float32(number)))

    y = add("Cast", result, to=int(ir.DataType.FLOAT))
    x = y if node.op_type in ("LSTM", "GRU", "RNN") else add("Cast", node.inputs[0], to=int(ir.DataType.FLOAT))
    wave = add("Sin", add("Add", add("Mul", x, frequency), constant(1)))
    wave = add("Where", add("IsNaN", wave), constant(1), wave)
    error = add("Mul", add("Add", bias, add("Mul", ripple, wave)), constant(ERROR))
    if node.op_type not in _ABSOLUTE:
        error = add("Mul", error, y if node.op_type in _OF_RESULT else x)
    spoilt = add("Cast", add("Add", y, error), to=int(result.dtype))
    spoilt.type = result.type
    node.append(added)
    for user, index in uses:
        user.replace_input_with(index, spoilt)
    for index, output in enumerate(graph.outputs):
        if output is result:
            graph.outputs[index] = spoilt
