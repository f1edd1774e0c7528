"""What a translator builds its ONNX nodes with."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import UNKNOWN_PREFIX, Dim, Size, dims_of, symbols
from onnxport._translate.building.emitter import Emitter
from onnxport._translate.building.shape_rules import complete_shape
from onnxport._translate.building.value import Operand, Value

_END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Step:
    """What one pass through the body of a loop or scan gives."""

    state: Sequence[Value]
    collected: Sequence[Value] = ()
    """Stacked along a new first axis over all passes."""
    keep_going: Value | None = None


class Builder(Emitter):
    """The `op` of a translator: `op.Name(...)` for any ONNX operator, and helpers that take dynamic sizes."""

    source: ir.Node
    """The framework's node that is being translated."""
    inline: Callable[[ir.Graph, Sequence[Any]], list[Any]]
    """Translates a graph of the framework's nodes, such as a loop's body, on the given inputs."""

    def __init__(self, opset: int, domains: Collection[str] = ()) -> None:
        super().__init__(opset)
        self._allowed_domains = domains
        self._imports = {"": opset}

    def reshape(self, x: Value, dims: Sequence[Dim]) -> Value:
        """`x` in the shape `dims`, where one -1 stands for the rest and 0 means 0."""
        dims = complete_shape(self, x.dims, dims)
        if tuple(dims) == x.dims:
            return x
        # ONNX's codes 0 (keep) and -1 (the rest) often spare the graph all arithmetic on shapes.
        codes = [0 if isinstance(dim, Size) and x.dims[axis:][:1] == (dim,) else dim for axis, dim in enumerate(dims)]
        dynamic = [axis for axis, code in enumerate(codes) if isinstance(code, Size)]
        others = [dim for axis, dim in enumerate(dims) if axis not in dynamic]
        may_be_empty = any(name.startswith(UNKNOWN_PREFIX) for dim in others for name in symbols(dim))
        if 0 in dims or len(dynamic) > 1 or (dynamic and may_be_empty):
            result = self.Reshape(x, dims, allowzero=1)
        else:
            result = self.Reshape(x, [-1 if axis in dynamic else code for axis, code in enumerate(codes)])
        return self.declare(result, dims)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """`x` with its axes in this order, with no node if they already are."""
        order = [x.axis(axis) for axis in order]
        return x if order == list(range(x.rank)) else self.Transpose(x, perm=order)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(x.axis(destination), order.pop(x.axis(source)))
        return self.transpose(x, order)

    def slice(
        self, x: Value, axis: int, start: Dim | None = None, stop: Dim | None = None, step: Dim | None = None
    ) -> Value:
        """`x[start:stop:step]` along `axis`, as in Python."""
        if start in (None, 0) and stop in (None, x.dims[axis]) and step in (None, 1):
            return x
        backward = isinstance(step, int) and step < 0
        size = x.dims[axis]
        if backward and isinstance(start, int) and isinstance(size, int) and start < -size:
            start = stop = 0  # ONNX would clamp the start to the first element.
        elif backward and isinstance(start, int) and start < -1 and isinstance(size, Size):
            # The same may happen at run time, so what lies after the start is cut off first.
            stop = min(stop - start - 1, -1) if isinstance(stop, int) and stop < 0 else stop
            return self.slice(self.slice(x, axis, None, start + 1), axis, None, stop, step)
        start = (-1 if backward else 0) if start is None else start
        stop = (-_END if backward else _END) if stop is None else stop
        return self.Slice(x, [start], [stop], [x.axis(axis)], None if step in (None, 1) else [step])

    def full(self, dims: Sequence[Dim], fill: Operand, dtype: DataType) -> Value:
        """A tensor of shape `dims` that holds the scalar `fill` everywhere."""
        scalar = self.tensor(fill, dtype)
        return self.Expand(scalar, list(dims)) if len(dims) else scalar

    def arange(self, count: Dim, dtype: DataType = DataType.INT64) -> Value:
        """0, 1, ..., count - 1."""
        return self.cast(self.declare(self.Range(0, count, 1), [count]), dtype)

    def size_from(self, scalar: Value, size: Size | None = None) -> Dim:
        """The integer that a one-element tensor holds, for use in shapes. `size` is the capture's name for it."""
        if size is None:
            if scalar.contents is not None:
                return scalar.contents[0]
            size = Size.unknown(signed=True)
        self._scope.computed[size,] = holder = self.Reshape(self.cast(scalar, DataType.INT64), [1])
        holder.contents = (size,)
        return size

    def if_else(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """An If node. Only the branch that `condition`, a single bool, picks is run."""
        branches = []
        for branch in (then, otherwise):
            with self._nested():
                branches.append(self._close([], branch()))
        attributes = [ir.AttrGraph("then_branch", branches[0]), ir.AttrGraph("else_branch", branches[1])]
        results = self._append("If", [condition], attributes, len(branches[0].outputs))
        for result, first, second in zip(results, branches[0].outputs, branches[1].outputs, strict=True):
            result.type = first.type
            if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
                pairs = zip(self._visible_dims(first), self._visible_dims(second), strict=True)
                self.declare(result, [one if one == other else None for one, other in pairs])
        return results

    def loop(
        self,
        body: Callable[[Value, list[Value]], Step],
        state: Sequence[Value],
        *,
        count: Dim | Value | None = None,
        condition: Value | None = None,
        reshapes_state: bool = False,
    ) -> list[Value]:
        """A Loop node: `body(index, state)` runs at most `count` times, while `condition` and `keep_going` hold.

        Returns the last state, then what was collected. State keeps its shape unless `reshapes_state`.
        """
        limit = None if count is None else self.tensor(count, DataType.INT64)
        start = self.tensor(True) if condition is None else self.reshape(condition, [])
        shapes: list[Sequence[Dim | None]] = [[None] * value.rank if reshapes_state else value.dims for value in state]
        with self._nested():
            index, running = self._parameter(DataType.INT64, []), self._parameter(DataType.BOOL, [])
            carried = [self._parameter(value.dtype, dims) for value, dims in zip(state, shapes, strict=True)]
            step = body(index, list(carried))
            keep_going = running if step.keep_going is None else self.reshape(step.keep_going, [])
            graph = self._close([index, running, *carried], [keep_going, *step.state, *step.collected])
        exact = condition is None and step.keep_going is None and not isinstance(count, Value)
        shapes += [[count if exact else None, *self._visible_dims(value)] for value in step.collected]  # type: ignore[list-item]
        results = self._append("Loop", [limit, start, *state], [ir.AttrGraph("body", graph)], len(shapes))
        return self._typed(results, graph.outputs[1:], shapes)

    def scan(
        self, body: Callable[[list[Value], list[Value]], Step], state: Sequence[Value], sequences: Sequence[Value]
    ) -> list[Value]:
        """A Scan node: `body(state, items)` runs along the first axis of `sequences`. Returns as `loop` does."""
        with self._nested():
            carried = [self._parameter(value.dtype, value.dims) for value in state]
            items = [self._parameter(value.dtype, value.dims[1:]) for value in sequences]
            step = body(list(carried), list(items))
            graph = self._close([*carried, *items], [*step.state, *step.collected])
        shapes: list[Sequence[Dim | None]] = [value.dims for value in state]
        shapes += [[sequences[0].dims[0], *self._visible_dims(value)] for value in step.collected]
        attributes = [ir.AttrGraph("body", graph), ir.AttrInt64("num_scan_inputs", len(sequences))]
        return self._typed(self._append("Scan", [*state, *sequences], attributes, len(shapes)), graph.outputs, shapes)

    def custom(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value | None],
        results: Sequence[tuple[DataType, Sequence[Dim | None]]],
        /,
        **attributes: Any,
    ) -> list[Value]:
        """A node outside the ONNX standard, with the dtype and shape of each result. The user must allow `domain`."""
        self._import(domain, 1)
        values = self._append(op_type, inputs, ir.convenience.convert_attributes(attributes), len(results), domain)
        for value, (dtype, dims) in zip(values, results, strict=True):
            value.dtype = dtype
            self.declare(value, dims)
        return values

    def embed(self, graph: ir.Graph, inputs: Sequence[Value]) -> list[Value]:
        """Copies a finished ONNX graph of the target opset, with typed outputs, into this one."""
        graph = graph.clone()
        prefix = self._new_name("embedded")
        for node in graph.all_nodes():
            self._import(node.domain, graph.opset_imports.get(node.domain, 1))
            node.name = f"{prefix}/{node.name}"
            node.metadata_props.clear()
            node.metadata_props.update(self._provenance)
            for value in node.outputs:
                value.name = value.name and f"{prefix}/{value.name}"
                if value.shape is not None:  # Its names for sizes mean nothing here.
                    value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in value.shape])
        given: dict[ir.Value, Value] = dict(zip(graph.inputs, inputs, strict=True))
        given |= {value: self.tensor(value.const_value) for value in graph.initializers.values() if value.const_value}
        nodes, outputs = list(graph), [given.get(value, value) for value in graph.outputs]
        graph.outputs.clear()
        for old, new in given.items():
            old.replace_all_uses_with(new)
        graph.remove(nodes)
        self._scope.nodes += nodes
        results = [self._append("Identity", [value], [], 1)[0] for value in outputs]
        return self._typed(
            results, outputs, [None if value.shape is None else dims_of(value.shape) for value in outputs]
        )

    def _import(self, domain: str, version: int) -> None:
        if domain and domain not in self._allowed_domains:
            raise UnsupportedError(
                f"it needs the non-standard domain '{domain}'; allow it with --allow-domain {domain}"
            )
        self._imports.setdefault(domain, version)

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        outer = self._scope
        self._scope = outer.child()
        try:
            yield
        finally:
            self._scope = outer

    def _parameter(self, dtype: DataType, dims: Sequence[Dim | None], name: str | None = None) -> Value:
        value = self._new_value(name or self._new_name("parameter"))
        value.dtype = dtype
        return self.declare(value, dims)

    def _close(self, inputs: Sequence[Value], results: Sequence[Value]) -> ir.Graph:
        """The current scope as a body, whose outputs must be distinct and made inside it."""
        made_here = set(self._scope.nodes)
        outputs: list[Value] = []
        for result in results:
            outputs.append(
                result if result.producer() in made_here and result not in outputs else self.Identity(result)
            )
        return ir.Graph(inputs, outputs, nodes=self._scope.nodes, name=self._new_name("body"))

    def _visible_dims(self, inner: ir.Value) -> list[Dim | None]:
        assert inner.shape is not None
        return [dim if self._scope.knows(dim) else None for dim in dims_of(inner.shape)]

    def _typed(
        self, results: list[Value], models: Sequence[ir.Value], shapes: Sequence[Sequence[Dim | None] | None]
    ) -> list[Value]:
        for result, model, dims in zip(results, models, shapes, strict=True):
            result.type = model.type
            if dims is not None:
                self.declare(result, dims)
        return results
