"""Sparse matrices, as lists of their entries. A product with one costs as much as it has entries."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from onnxport import UnsupportedError
from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.intercepting import SHAPE_QUERIES, Interceptor, tensors_in
from onnxport_torch._stand_ins.tools.known import Known
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

_DENSE = "make it dense first, with .to_dense()"
_PRODUCTS = {"mm", "spmm", "dsmm", "_sparse_mm", "matmul", "__matmul__", "mv"}
_SUMS = {"sum", "_sparse_sum"}
_LAYOUTS = {"to_sparse": torch.sparse_coo, "to_sparse_coo": torch.sparse_coo, "to_sparse_csr": torch.sparse_csr}
# They do to the matrix what they do to its values, given no second tensor with axes.
_OF_VALUES = {"to", "float", "double", "half", "cpu", "detach", "clone", "neg", "mul", "__mul__", "__rmul__", "div"}


@dataclasses.dataclass(frozen=True)
class _Matrix:
    rows: Tensor
    columns: Tensor
    values: Tensor
    """Those at the same place add up."""
    shape: Sequence[int]
    layout: torch.layout
    is_ordered: bool = False
    """Whether the entries are sorted, and each place has one at most."""

    def transposed(self) -> _Matrix:
        layout = {torch.sparse_csr: torch.sparse_csc, torch.sparse_csc: torch.sparse_csr}.get(self.layout, self.layout)
        return _Matrix(self.columns, self.rows, self.values, self.shape[::-1], layout)

    def ordered(self) -> _Matrix:
        if self.is_ordered:
            return self
        places, positions = torch.unique(self.rows * self.shape[1] + self.columns, return_inverse=True)
        values = self.values.new_zeros(places.shape[0]).scatter_add(0, positions, self.values)
        return _Matrix(places // self.shape[1], places % self.shape[1], values, self.shape, self.layout, True)

    def dense(self) -> Tensor:
        places = self.rows * self.shape[1] + self.columns
        return self.values.new_zeros(math.prod(self.shape)).scatter_add(0, places, self.values).view(*self.shape)

    def times(self, x: Tensor) -> Tensor:
        x = x.movedim(-2, 0) if x.dim() > 2 else x
        terms = x.index_select(0, self.columns) * self.values[(..., *[None] * (x.dim() - 1))]
        product = terms.new_zeros(self.shape[0], *x.shape[1:]).index_add(0, self.rows, terms)
        return product.movedim(0, -2) if x.dim() > 2 else product


class SparseMatrices(Interceptor[_Matrix]):
    def __init__(self, known: Known) -> None:
        super().__init__()
        self._known = known

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name == "sparse_coo_tensor":
            return self._from_entries(*args, **kwargs)
        given = tensors_in([*args, *kwargs.values()])
        if name in SHAPE_QUERIES or not (name in _LAYOUTS or any(map(self._is_sparse, given))):
            return function(*args, **kwargs)
        result = self._apply(name, function, [self._matrix(each) or each for each in args], kwargs)
        if result is NotImplemented:
            raise NoStandInError(f"it uses {name} on a sparse tensor", _DENSE)
        return self._placeholder(result) if isinstance(result, _Matrix) else result

    def check_outputs(self, outputs: Sequence[Any]) -> None:
        if any(map(self._is_sparse, outputs)):
            raise UnsupportedError(f"the model returns a sparse tensor, which ONNX cannot hold; {_DENSE}")

    def _is_sparse(self, item: object) -> bool:
        return isinstance(item, Tensor) and (self.note_on(item) is not None or item.layout != torch.strided)

    def _placeholder(self, matrix: _Matrix) -> Tensor:
        return self.noted(matrix.values.new_zeros(()).expand(*matrix.shape), matrix)

    def _matrix(self, item: Any) -> _Matrix | None:
        if not self._is_sparse(item) or self.note_on(item) is not None:
            return self.note_on(item)
        data: Any = self._known.value(item)
        with private.outside_the_capture():
            if data is None or data.dim() != 2 or data.dense_dim():
                raise NoStandInError("it uses a sparse tensor that is not a matrix", _DENSE)
            entries = data.detach().to_sparse_coo().coalesce()
            rows, columns = (each.clone() for each in entries.indices())
            is_ordered = data.is_sparse and data.is_coalesced()
            return _Matrix(rows, columns, entries.values().clone(), tuple(data.shape), data.layout, is_ordered)

    def _from_entries(self, indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **_: Any) -> Tensor:
        indices, values = torch.as_tensor(indices, dtype=torch.int64), torch.as_tensor(values, dtype=dtype)
        if size is None or len(size) != 2 or values.dim() != 1:
            raise NoStandInError("it builds a sparse tensor that is not a matrix of a given size", "give it two sizes")
        return self._placeholder(_Matrix(indices[0], indices[1], values, tuple(size), torch.sparse_coo))

    def _apply(self, name: str, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        match args:
            case [_Matrix() as matrix, Tensor() as x] if name in _PRODUCTS and not kwargs:
                return matrix.times(x)
            case [Tensor() as x, _Matrix() as matrix] if name in _PRODUCTS and not kwargs:
                return matrix.transposed().times(x.movedim(-1, 0).reshape(x.shape[-1], -1)).T.view(*x.shape[:-1], -1)
            case [Tensor() as x, _Matrix() as weight, *bias] if name == "linear" and not kwargs:
                product = self._apply("matmul", function, [x, weight.transposed()], {})
                return product + bias[0] if bias and bias[0] is not None else product
            case [Tensor() as start, _Matrix() as matrix, Tensor() as x] if name in ("addmm", "_sparse_addmm"):
                product, beta = matrix.times(x) * kwargs.get("alpha", 1), kwargs.get("beta", 1)
                return product + beta * start if beta else product
            case [_Matrix() as matrix, *rest] if name in _OF_VALUES:
                others = [*rest, *kwargs.values()]
                if not any(isinstance(each, _Matrix) or (torch.is_tensor(each) and each.dim()) for each in others):
                    return dataclasses.replace(matrix, values=function(matrix.values, *rest, **kwargs))
            case [_Matrix() as matrix, *rest] if name in _SUMS and kwargs.keys() <= {"dim"}:
                axes = {each % 2 for each in private.tree_leaves((rest, kwargs))} or {0, 1}
                if len(axes) == 2:
                    return matrix.values.sum()
                summed = matrix if axes == {1} else matrix.transposed()
                return summed.times(matrix.values.new_ones(summed.shape[1]))
            case [_Matrix() as matrix, int(first), int(second)] if name == "transpose":
                return matrix if first % 2 == second % 2 else matrix.transposed()
            case [_Matrix() as matrix] if all(each is None for each in kwargs.values()):
                return _ask(name, matrix)
            case [Tensor() as x] if name in _LAYOUTS and x.dim() == 2 and not kwargs:
                rows, columns = x.nonzero(as_tuple=True)
                return _Matrix(rows, columns, x[rows, columns], tuple(x.shape), _LAYOUTS[name], is_ordered=True)
        return NotImplemented


def _ask(name: str, matrix: _Matrix) -> Any:
    """A method without arguments, or a property."""
    answers: dict[str, Callable[[], Any]] = {
        "t": matrix.transposed,
        "T": matrix.transposed,
        "to_dense": matrix.dense,
        "coalesce": matrix.ordered,
        "dtype": lambda: matrix.values.dtype,
        "is_floating_point": matrix.values.is_floating_point,
        "layout": lambda: matrix.layout,
        "is_sparse": lambda: matrix.layout == torch.sparse_coo,
    }
    if name in _LAYOUTS:
        return dataclasses.replace(matrix, layout=_LAYOUTS[name])
    if matrix.is_ordered and name in private.SPARSE_PARTS:
        return matrix.values if name.endswith("values") else torch.stack([matrix.rows, matrix.columns])
    return answers[name]() if name in answers else NotImplemented
