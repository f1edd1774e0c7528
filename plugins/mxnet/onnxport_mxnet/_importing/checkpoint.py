"""Turns an imported graph into a symbol and params, in the formats of MXNet 1.9."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport import UnsupportedError
from onnxport.plugin import Array, InputSpec
from onnxport_mxnet._formats.ndarray import write_ndarray_list
from onnxport_mxnet._importing.nodes import DOMAIN, held_shape, why_not_held
from onnxport_mxnet._symbols.dtypes import CODES_BY_DTYPE
from onnxport_mxnet._symbols.names import UniqueNames

_MXNET_VERSION = 10901
_AUXILIARY_POSITIONS = {"BatchNorm": (3, 4)}


@dataclass
class Checkpoint:
    nodes: list[dict[str, Any]] = field(default_factory=list)
    heads: list[list[int]] = field(default_factory=list)
    arguments: dict[str, Array] = field(default_factory=dict)
    auxiliary_states: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, InputSpec] = field(default_factory=dict)
    """What each of the graph's inputs is to MXNet. Those that nothing reads are left out."""

    @classmethod
    def of(cls, graph: ir.Graph) -> Checkpoint:
        return _Writer(graph).checkpoint

    @property
    def symbol_json(self) -> str:
        nodes = ",\n    ".join(json.dumps(node, ensure_ascii=False) for node in self.nodes)
        variables = [index for index, node in enumerate(self.nodes) if node["op"] == "null"]
        rest = {"arg_nodes": variables, "heads": self.heads, "attrs": {"mxnet_version": ["int", _MXNET_VERSION]}}
        lines = "".join(f',\n  "{key}": {json.dumps(value)}' for key, value in rest.items())
        return f'{{\n  "nodes": [\n    {nodes}\n  ]{lines}\n}}\n'

    def save(self, symbol: Path, params: Path) -> None:
        symbol.write_text(self.symbol_json, encoding="utf-8")
        kinds = {"arg": self.arguments, "aux": self.auxiliary_states}
        write_ndarray_list(params, {f"{kind}:{name}": each for kind in kinds for name, each in kinds[kind].items()})


def _loadable(name: str | None) -> str:
    """MXNet's JSON parser knows few escapes, and Gluon takes a leading `arg:` for the params file's own."""
    text = "".join(char if char.isprintable() else "_" for char in name or "unnamed")
    return text.replace(":", "_", 1) if text.startswith(("arg:", "aux:")) else text


class _Writer:
    def __init__(self, graph: ir.Graph) -> None:
        self.checkpoint = Checkpoint()
        self._names = UniqueNames()
        self._input_names = {value: self._names.claim(_loadable(value.name)) for value in graph.inputs}
        self._entries: dict[ir.Value, list[int]] = {}
        ends = [node for node in graph if node.domain != DOMAIN]
        results = [value for end in ends for value in end.inputs if value is not None]
        for output in graph.outputs:
            if reason := why_not_held(output):
                raise UnsupportedError(f"the output '{output.name}' cannot be imported: {reason}")
        # The layer that gives an output takes its name, so that MXNet lists it as NAME_output.
        named: dict[ir.Node | None, ir.Value] = {}
        for result, output in zip(results, graph.outputs, strict=True):
            if (layer := result.producer()) is not None and len(layer.outputs) == 1:
                named.setdefault(layer, output)
        output_names = {output: self._names.claim(_loadable(output.name)) for output in dict.fromkeys(graph.outputs)}
        for node in (node for node in graph if node.domain == DOMAIN):
            self._add_layer(node, output_names[named[node]] if node in named else None)
        for result, output in zip(results, graph.outputs, strict=True):
            entry = self._entry(result)
            if named.get(result.producer()) is not output:
                entry = [self._add("_copy", output_names[output], {}, [entry]), 0, 0]
            self.checkpoint.heads.append(entry)

    def _add(self, op: str, name: str, attributes: Mapping[str, str], inputs: list[list[int]]) -> int:
        self.checkpoint.nodes.append({"op": op, "name": name, "attrs": attributes, "inputs": inputs})
        return len(self.checkpoint.nodes) - 1

    def _add_layer(self, node: ir.Node, name: str | None) -> None:
        auxiliary = _AUXILIARY_POSITIONS.get(node.op_type, ())
        # Training writes to a state, so each use gets its own.
        inputs = [
            self._variable(value, self.checkpoint.auxiliary_states) if position in auxiliary else self._entry(value)
            for position, value in enumerate(node.inputs)
            if value is not None
        ]
        attributes = {key: attribute.as_string() for key, attribute in node.attributes.items()}
        index = self._add(node.op_type, name or self._names.claim(_loadable(node.name)), attributes, inputs)
        self._entries.update({value: [index, position, 0] for position, value in enumerate(node.outputs)})

    def _entry(self, value: ir.Value) -> list[int]:
        if value not in self._entries:
            self._entries[value] = self._variable(value, self.checkpoint.arguments)
        return self._entries[value]

    def _variable(self, value: ir.Value, params: dict[str, Array]) -> list[int]:
        assert value.shape is not None and value.dtype is not None
        shape = held_shape(value.shape.numpy())
        if value.const_value is None:
            name = self._input_names[value]
            self.checkpoint.inputs[str(value.name)] = InputSpec(name, shape, value.dtype)
        else:
            name = self._names.claim(_loadable(value.name).lstrip("/"))
            params[name] = value.const_value.numpy().reshape(shape)
        return [
            self._add("null", name, {"__shape__": str(shape), "__dtype__": str(CODES_BY_DTYPE[value.dtype])}, []),
            0,
            0,
        ]
