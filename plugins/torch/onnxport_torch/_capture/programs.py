"""The parts of an `ExportedProgram`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport import UnsupportedError

# Stands for a size that depends on data.
_GUESSED_SIZE = 5


def weights_of(program: ExportedProgram) -> dict[str, tuple[str, torch.Tensor]]:
    """The path and the data of each parameter, buffer and constant, by the name of its placeholder."""
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    found = {spec.arg.name: (spec.target, stored[spec.target]) for spec in specs if spec.target}
    return {name: (path, data) for name, (path, data) in found.items() if isinstance(data, torch.Tensor)}


def user_inputs(program: ExportedProgram) -> list[fx.Node]:
    pairs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    return [node for spec, node in pairs if spec.kind.name == "USER_INPUT"]


def tensor_inputs(program: ExportedProgram) -> list[fx.Node]:
    nodes = user_inputs(program)
    if numbers := [node.name for node in nodes if isinstance(node.meta.get("val"), torch.SymInt)]:
        raise UnsupportedError(f"the input '{numbers[0]}' is a dynamic Python int; pass it as a tensor")
    return [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]


def arguments_for(
    program: ExportedProgram, inputs: Sequence[Any], weight: Callable[[str, torch.Tensor], Any]
) -> list[Any]:
    """Something for each placeholder, given one of `inputs` for each of the user's tensors."""
    given = {name: weight(path, data) for name, (path, data) in weights_of(program).items()}
    given |= {node.name: each for node, each in zip(tensor_inputs(program), inputs, strict=True)}
    return [given.get(node.name, node.meta.get("val")) for node in program.graph.find_nodes(op="placeholder")]


def example_size(size: int | torch.SymInt, growth: int = 0) -> int:
    """The size in the example that torch traced, or with each symbol larger by `growth`."""
    if isinstance(size, int):
        return size
    known, formula = size.node.shape_env.backed_var_to_val, size.node.expr
    values = {symbol: sympy.Integer(known.get(symbol, _GUESSED_SIZE) + growth) for symbol in formula.free_symbols}
    return int(formula.xreplace(values))
