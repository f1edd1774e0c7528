"""Builds new nodes into a finished graph with the translators' builder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from onnxport._fuse.base.dialect import MICROSOFT
from onnxport._model.sizes import Dim, dims_of
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport._translate.replace import add_initializer

T = TypeVar("T")


class Splice:
    """Edits of one graph or body, made from its top to its bottom.

    Nothing is removed meanwhile, so whatever was found beforehand stays valid. Dead code must be removed afterwards.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.op = Builder(model.opset_imports[""], [MICROSOFT])
        self._stand_ins: dict[ir.Value, Value] = {}
        self._successors: dict[ir.Value, ir.Value] = {}
        self._made: dict[Hashable, Any] = {}

    def begin(self, origin: ir.Node) -> None:
        """The next nodes belong to the layer of `origin`."""
        self.op._layer, self.op._provenance = f"{origin.name}/fused", dict(origin.metadata_props)

    def use(self, value: ir.Value) -> Value:
        """A value of the graph, for the builder. A size is measured on the first value that has it."""
        value = self._successors.get(value, value)
        if value not in self._stand_ins:
            if value.const_value is not None:
                stand_in = self.op._initializer(value.const_value, value.name)
                self.op._initializers.pop()
            else:
                assert value.shape is not None
                stand_in = self.op.declare(self.op._new_value(value.name), dims_of(value.shape))
                stand_in.type = value.type
            self._stand_ins[value] = stand_in
        return self._stand_ins[value]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What all layers share. The first call must not be inside a branch."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def own_op(
        self, op_type: str, inputs: Sequence[Value | None], shapes: Sequence[Sequence[Dim]], **attributes: Any
    ) -> list[Value]:
        """One of ONNX Runtime's own ops. Its results have the dtype of its first input."""
        inputs = list(inputs)
        while inputs[-1] is None:
            inputs.pop()
        assert inputs[0] is not None
        self.model.opset_imports[MICROSOFT] = 1
        results = [(inputs[0].dtype, dims) for dims in shapes]
        given = {name: value for name, value in attributes.items() if value is not None}
        return self.op.custom(MICROSOFT, op_type, inputs, results, **given)

    def insert_before(self, anchor: ir.Node) -> None:
        """Moves what was built into the graph."""
        assert anchor.graph is not None
        nodes, constants = self.op._scope.nodes, self.op._initializers
        for value, stand_in in self._stand_ins.items():
            if stand_in.uses():
                stand_in.replace_all_uses_with(self._successors.get(value, value))
        for constant in constants:
            add_initializer(self.model, constant)
        anchor.graph.insert_before(anchor, nodes)
        nodes.clear()
        constants.clear()

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """`new`, which must be a result of an inserted node, takes the users and the name of `old`."""
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, old.name = old.name, f"{old.name}/replaced:0"
        new.shape = old.shape
        self._successors[old] = new
