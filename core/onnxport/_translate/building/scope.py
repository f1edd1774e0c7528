"""A graph under construction, and how it gets at dynamic sizes."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxport._model.errors import UnsupportedError
from onnxport._model.sizes import Atom, Dim, Size, atom_of, never_negative
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.emitter import Emitter


@dataclass
class Scope:
    """The main graph, or a body of If, Loop or Scan, which also sees what its parents know."""

    parent: Scope | None = None
    nodes: list[ir.Node] = field(default_factory=list)
    measurable: dict[Size, tuple[Value, int]] = field(default_factory=dict)
    """For each size, the first tensor and axis that have it."""
    computed: dict[tuple[Dim, ...], Value] = field(default_factory=dict)
    """1-D tensors of sizes that the graph already holds."""

    def child(self) -> Scope:
        return Scope(self, [], dict(self.measurable), dict(self.computed))

    def knows(self, dim: Dim) -> bool:
        """Whether `dim` can be computed here."""
        if isinstance(dim, int) or dim in self.measurable or (dim,) in self.computed:
            return True
        if atom := atom_of(dim):
            return bool(atom.operands) and all(map(self.knows, atom.operands))
        return all(self.knows(Size({(atom,): 1})) for factors in dim.terms for atom in factors)

    def sizes_tensor(self, op: Emitter, dims: tuple[Dim, ...]) -> Value:
        """A 1-D int64 tensor that holds `dims`."""
        if all(isinstance(dim, int) for dim in dims):
            return op.tensor(dims, ir.DataType.INT64)
        if dims not in self.computed:
            self.computed[dims] = self._compute(op, dims)
            self.computed[dims].contents = dims
        return self.computed[dims]

    def _compute(self, op: Emitter, dims: tuple[Dim, ...]) -> Value:
        first = dims[0]
        if isinstance(first, Size) and first in self.measurable:
            holder, axis = self.measurable[first]
            if holder.dims == dims:
                return op.Shape(holder)
            if holder.dims[axis : axis + len(dims)] == dims:
                return op.Shape(holder, start=axis, end=axis + len(dims))
        if len(dims) > 1:
            runs: list[tuple[Dim, ...]] = []
            for dim in dims:
                if runs and isinstance(dim, int) and isinstance(runs[-1][-1], int):
                    runs[-1] += (dim,)
                else:
                    runs.append((dim,))
            return op.Concat(*(self.sizes_tensor(op, run) for run in runs), axis=0)
        assert isinstance(first, Size)
        if atom := atom_of(first):
            return self._compute_atom(op, atom)
        terms = []
        for factors, coefficient in sorted(first.terms.items()):
            dims = (*(Size({(atom,): 1}) for atom in factors), *([coefficient] * (coefficient != 1 or not factors)))
            terms.append(functools.reduce(operator.mul, (self.sizes_tensor(op, (dim,)) for dim in dims)))
        total: Value = functools.reduce(operator.add, terms)
        return total

    def _compute_atom(self, op: Emitter, atom: Atom) -> Value:
        if not atom.operands:
            raise UnsupportedError(f"no tensor at this point of the graph has the size '{atom.text}'")
        first, second = (self.sizes_tensor(op, (operand,)) for operand in atom.operands)
        if atom.kind != "//":
            return op.Max(first, second) if atom.kind == "max" else op.Min(first, second)
        # Div truncates, which rounds down only if nothing is negative.
        return first / second if all(map(never_negative, atom.operands)) else (first - op.Mod(first, second)) / second
