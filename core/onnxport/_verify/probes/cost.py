"""Estimates what a probe costs. The estimate, and not a clock, sets the budget, so that a seed gives the same probes on
every machine."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from onnxport._model.graphs import bodies
from onnxport._model.sizes import Dim, Size, dims_of, evaluate, symbols

# The unit is one multiply-accumulate. These are the prices of all else: an element of an inner value, of a weight, of
# an input or output (which is drawn or compared), a node, and a step of a loop.
_ELEMENT, _WEIGHT, _END, _NODE, _STEP = 20, 8, 400, 1e6, 5e6
# Of a model whose graph is not known, for each element of its inputs.
_UNKNOWN = 1e4
# Processors emulate these dtypes.
_HALF_PRECISION, _NARROW = 4, (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_Shape = tuple[Dim, ...]


class Cost:
    def __init__(self, inputs: Sequence[ir.Value], model: ir.Model | None) -> None:
        self._inputs = [dims_of(value.shape or ir.Shape([])) for value in inputs]
        self._shapes: Counter[tuple[_Shape, Dim]] = Counter((dims, _END) for dims in self._inputs)
        self._own_names: dict[str, Dim] = {}
        self._factor = 1
        self._fixed = self._shapeless = 0.0
        self._loops: Counter[int] = Counter()
        self._estimates: dict[frozenset[tuple[str, int]], tuple[float, float]] = {}
        if model is None:
            self._shapeless = _UNKNOWN / _ELEMENT
            return
        graph, ours = model.graph, dict(zip((value.name for value in inputs), self._inputs, strict=True))
        for value in graph.inputs:
            pairs = zip(value.shape or (), ours.get(value.name, ()), strict=False)
            self._own_names |= {str(theirs): dim for theirs, dim in pairs if not isinstance(theirs, int)}
        weights = (value.const_value for value in graph.initializers.values())
        self._factor = _HALF_PRECISION if any(value.dtype in _NARROW for value in graph.initializers.values()) else 1
        nodes = _longest_path(graph)
        self._fixed = _WEIGHT * sum(weight.size for weight in weights if weight is not None) + _NODE * len(nodes)
        self._loops.update(_loops_in(graph, 1))
        for node in nodes:
            result = next((value for value in node.outputs if value.name), None)
            if result is None or result.shape is None:
                self._shapeless += 1
            else:
                self._shapes[_dims(result.shape), _depth(node) + _ELEMENT + _END * result.is_graph_output()] += 1

    def work(self, sizes: Mapping[str, int]) -> float:
        return self._estimate(sizes)[0]

    def bytes(self, sizes: Mapping[str, int]) -> float:
        """Of the largest value."""
        return self._estimate(sizes)[1]

    def _estimate(self, sizes: Mapping[str, int]) -> tuple[float, float]:
        if (key := frozenset(sizes.items())) in self._estimates:
            return self._estimates[key]
        known, named, squared = self._known(sizes), {*sizes, *self._own_names}, _squared(sizes)
        size_of = functools.cache(lambda dim: (max(evaluate(dim, known), 0), symbols(dim) <= named))
        elements = {dims: _elements(list(map(size_of, dims)), squared) for dims, _ in self._shapes}
        longest = max(sizes.values(), default=1)  # How often a loop runs is not known.
        work: float = self._fixed + sum(_STEP * count * longest**depth for depth, count in self._loops.items())
        for (dims, price), count in self._shapes.items():
            work += self._factor * count * elements[dims] * size_of(price)[0]
        # A value of unknown shape may grow with the square of a size, as attention does.
        unknown = squared if self._shapeless else 0
        work += self._shapeless * _ELEMENT * max([unknown, *(elements[dims] for dims in self._inputs)])
        self._estimates[key] = work, 4 * max([unknown, *elements.values()])
        return self._estimates[key]

    def _known(self, sizes: Mapping[str, int]) -> Mapping[str, int]:
        """A size that only the run knows counts as the largest."""
        known = defaultdict(lambda: max(sizes.values(), default=1), sizes)
        known.update({name: evaluate(dim, known) for name, dim in self._own_names.items() if name not in sizes})
        return known


def _elements(dims: Sequence[tuple[int, bool]], most_guessed: int) -> float:
    """`dims` are sizes, each with whether it is more than a guess."""
    sure, guessed = (math.prod(size for size, is_known in dims if is_known == wanted) for wanted in (True, False))
    return sure * min(guessed, most_guessed)


def _longest_path(graph: ir.Graph) -> list[ir.Node]:
    """The nodes, with those of the longer side of each branch and of one pass through each loop."""
    return [each for node in graph for each in (node, *max(map(_longest_path, bodies(node)), key=len, default=()))]


def _loops_in(graph: ir.Graph, depth: int) -> Iterator[int]:
    """How deeply each loop is nested."""
    for node in graph:
        is_loop = node.op_type in ("Loop", "Scan")
        yield from [depth] * is_loop
        for body in bodies(node):
            yield from _loops_in(body, depth + is_loop)


def _squared(sizes: Mapping[str, int]) -> int:
    return math.prod(max(size, 1) for size in sizes.values()) * max(sizes.values(), default=1)


def _dims(shape: ir.Shape) -> _Shape:
    return tuple(dim if isinstance(dim, int | Size) else Size.named(dim.value or "?") for dim in shape)


def _depth(node: ir.Node) -> Dim:
    """About how many products go into one element of the result."""
    weight = node.inputs[1] if len(node.inputs) > 1 else None
    dims = _dims(weight.shape) if weight is not None and weight.shape else ()
    if node.op_type in ("Conv", "ConvInteger", "ConvTranspose", "DeformConv") and dims:
        return math.prod(dim for dim in dims[1:] if isinstance(dim, int))
    if node.op_type in ("MatMul", "MatMulInteger", "Gemm") and dims:
        return dims[-1] if node.attributes.get_int("transB", 0) else dims[-min(len(dims), 2)]
    if node.op_type in ("Attention", "Einsum", "GRU", "LSTM", "RNN") and len(dims) > 1:
        return 2 * dims[-2]
    return 0
