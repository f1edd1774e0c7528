"""The tables of rewrites, and the loop that applies one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx_ir as ir

from onnxport import Builder, UnsupportedError, Value, passes

Release = tuple[int, ...]
FIVE, EVER = (5, 0), (99, 0)
Rewrite = Callable[..., Value | Sequence[Value] | None]
Function = TypeVar("Function", bound=Rewrite)


class Expand(Exception):
    """Raised by a rewrite that leaves the node to the core's own expansion."""


@dataclass
class Table:
    """A rewrite is `rewrite(op, node, *inputs, **attributes)`, and gives None for a node that may stay.

    It gets the attributes of the file's opset, and writes ops in the newest form, as any translator does.
    """

    _rewrites: dict[str, list[tuple[Release, Release, Rewrite]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, op_types: str, since: Release = (4, 0), below: Release = FIVE) -> Callable[[Function], Function]:
        def register(rewrite: Function) -> Function:
            for op_type in op_types.split():
                self._rewrites[op_type].append((since, below, rewrite))
            return rewrite

        return register

    def apply(self, model: ir.Model, release: Release) -> tuple[bool, dict[ir.Node, str]]:
        """One round. Returns whether anything changed, and why some nodes that need a rewrite cannot get it."""
        changed, refused = False, {}
        for node in [node for node in model.graph if not node.domain]:
            rewrites = [each for since, below, each in self._rewrites.get(node.op_type, ()) if since <= release < below]
            try:
                changed |= any(_rewrite(model, node, each) for each in rewrites)
            except UnsupportedError as error:
                refused[node] = str(error)
        return changed, refused


def _rewrite(model: ir.Model, node: ir.Node, rewrite: Rewrite) -> bool:
    attributes = passes.attributes_of(node)
    try:
        return (
            passes.replace_node(model, node, lambda op, *inputs: rewrite(op, node, *inputs, **attributes)) is not None
        )
    except Expand:
        if passes.expand_node(model, node) is None:
            raise UnsupportedError("it lacks this form of the op, or gets it wrong") from None
        return True


OPS = Table()
"""For ops, and forms of ops, that a release lacks or gets wrong."""


def fixed(dims: Sequence[object]) -> list[int]:
    if not all(isinstance(dim, int) for dim in dims):
        raise UnsupportedError("its rewrite needs sizes that are fixed before the run")
    return [dim for dim in dims if isinstance(dim, int)]


def constant(value: Value | None, what: str) -> list[int]:
    if value is None or value.array is None:
        raise UnsupportedError(f"{what} must be known before the run")
    return [int(each) for each in value.array.ravel()]


def again(op: Builder, node: ir.Node, inputs: Sequence[Value | None], **changes: Any) -> Value:
    """The node's op on other inputs."""
    attributes = passes.attributes_of(node) | changes
    if node.op_type.startswith("Reduce") and "axes" in attributes:  # The newest form takes them as an input.
        inputs = [inputs[0], op.tensor(list(attributes.pop("axes")))]
    return op.emit(node.op_type, *inputs, **attributes)[0]
