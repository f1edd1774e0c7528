"""The tensors that translators handle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.sizes import Dim, dims_of

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

# Constants up to this size are shapes, axes and scalars, whose values shape inference may read.
SMALL_CONSTANT = 64


def _operator(op_type: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        return self.builder.emit(op_type, *((other, self) if reflected else (self, other)))[0]

    return apply


class Value(ir.Value):
    """A tensor of the ONNX graph being built.

    `+ - * / < <= > >= & | ~` add the matching ONNX node; `/` on integers truncates, as ONNX's Div does.
    `==` is identity: use `op.Equal`.
    """

    # Makes numpy leave `array * value` to the reflected operators below.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, name: str | None = None) -> None:
        super().__init__(name=name)
        self.builder = builder
        self.contents: tuple[Dim, ...] | None = None
        """The elements, for a small integer tensor that holds sizes."""

    @property
    def dtype(self) -> ir.DataType:
        assert self.type is not None and self.type.dtype is not None
        return self.type.dtype

    @dtype.setter
    def dtype(self, dtype: ir.DataType) -> None:
        self.type = ir.TensorType(dtype)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape: an int for each fixed dimension and a `Size` for each dynamic one."""
        if self.shape is None:
            raise UnsupportedError(f"the rank of '{self.name}' is only known at run time")
        return dims_of(self.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def array(self) -> Array | None:
        """The data of a weight or constant, else None."""
        return None if self.const_value is None else self.const_value.numpy()

    def axis(self, axis: int, *, extra: int = 0) -> int:
        """`axis` counted from the front. `extra` is the number of axes that the op adds."""
        rank = max(self.rank + extra, 1)
        if not -rank <= axis < rank:
            raise InputError(f"axis {axis} does not exist in a tensor of shape {self.shape}")
        return axis % rank

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __neg__(self) -> Value:
        return self.builder.Neg(self)

    def __invert__(self) -> Value:
        return self.builder.Not(self)


Operand: TypeAlias = Value | Dim | float | Array | np.generic | Sequence[Dim | float]
