"""Ties torch's symbols for the inputs' sizes to the user's names."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import onnx_ir as ir
import torch

from onnxport import InputError, UnsupportedError
from onnxport.plugin import Dynamic, Size
from onnxport_torch._capture.axes import Axis, Input, bounded
from onnxport_torch._capture.graph import Converter
from onnxport_torch._capture.tracing import users_line_of


def _expression(size: int | torch.SymInt) -> object:
    """The formula of a dynamic size, or None."""
    return None if isinstance(size, int) or size.node.expr.is_number else size.node.expr


def adopt_program_axes(
    program: torch.export.ExportedProgram, examples: Sequence[torch.Tensor], inputs: Sequence[Input]
) -> None:
    """Frees the axes that a ready-made program has free, under the user's names where there are any."""
    sizes = [
        (each, index, size.node.expr)  # type: ignore[attr-defined]
        for each, example in zip(inputs, examples, strict=True)
        for index, size in enumerate(example.shape)
        if isinstance(size, torch.SymInt) and _expression(size) is not None
    ]
    dimensions: dict[object, Dynamic] = {}
    for each, index, formula in sorted(sizes, key=lambda size: (not size[2].is_Symbol, size[1] not in size[0].axes)):
        given = each.axes.get(index)
        for symbol in formula.free_symbols - dimensions.keys():
            name = given.terms[0][0].name if given else each.dimension_name(index)
            found = program.range_constraints.get(symbol)
            # torch starts a range at 2 where it means any size.
            least, most = (found.lower if found.lower > 2 else 1, found.upper) if found else (1, None)
            named, may_be_empty = (given.named, given.terms[0][0].may_be_empty) if given else (False, False)
            dimensions[symbol] = bounded(name, least, most, optional=True, named=named, may_be_empty=may_be_empty)
        scales = formula.as_coefficients_dict()
        offset = int(scales.pop(1, 0))
        if not scales.keys() <= dimensions.keys():
            raise UnsupportedError(
                f"axis {index} of '{each.name}' has the size {formula}, which is not linear; "
                "write it like 2 * dim + 1, or give the axis a name of its own"
            )
        each.axes[index] = Axis(tuple((dimensions[symbol], int(scale)) for symbol, scale in scales.items()), offset)


def refuse_fixed_axes(examples: Sequence[torch.Tensor], inputs: Sequence[Input]) -> None:
    for each, example in zip(inputs, examples, strict=True):
        for index, axis in each.axes.items():
            if _expression(size := example.shape[index]) is None and not axis.optional:
                what = f"the dimension '{axis.size}'" if axis.named else "it"
                raise InputError(
                    f"axis {index} of '{each.name}' cannot be dynamic: the model fixes {what} at {int(size)}"
                    f"{users_line_of(size)}\n  try: leave it fixed, or make that step work for any size"
                )


def declare_inputs(converter: Converter, examples: Sequence[torch.Tensor], inputs: Sequence[Input]) -> list[ir.Value]:
    """The graph's inputs. Afterwards each input's `axes` are those that the model leaves free."""
    known, places = converter.sizes.known, []
    for each, example in zip(inputs, examples, strict=True):
        each.axes = {index: axis for index, axis in each.axes.items() if _expression(example.shape[index]) is not None}
        places += [(each, index, example.shape[index].node.expr) for index in each.axes]  # type: ignore[attr-defined]
    chosen: dict[object, Axis] = {}
    for each, index, formula in sorted(places, key=lambda place: not place[0].axes[place[1]].named):
        axis = each.axes[index]
        if formula.is_Symbol:
            each.axes[index] = chosen.setdefault(formula, axis)
            known[formula] = each.axes[index].size
    for each, index, formula in places:
        if len(missing := formula.free_symbols - known.keys()) == 1:
            # No axis has this symbol alone: the model's size is, say, twice the user's dimension.
            (symbol,), axis = missing, each.axes[index]
            known[symbol] = (axis.size - int(formula.subs(symbol, 0))) // int(formula.coeff(symbol))
    values = [converter.value(each.name, example) for each, example in zip(inputs, examples, strict=True)]

    measured = {axis.size for each in inputs for axis in each.axes.values()}
    for each, value in zip(inputs, values, strict=True):
        for index, axis in each.axes.items():
            dimension, scale = axis.terms[0]
            if len(axis.terms) == 1 and (size := Size.named(dimension.name)) not in measured:
                converter.add("solve_size", [value, index, scale, axis.offset, size], None, dimension.name)
                measured.add(size)
    return values


def dimensions_of(inputs: Sequence[Input], sizes: Mapping[str, int]) -> dict[str, Dynamic]:
    found = [dimension for each in inputs for axis in each.axes.values() for dimension, _ in axis.terms]
    empty = {each.name for each in found if each.may_be_empty or not sizes[each.name]}
    return {
        each.name: dataclasses.replace(each, example=sizes[each.name], may_be_empty=each.name in empty)
        for each in found
    }
