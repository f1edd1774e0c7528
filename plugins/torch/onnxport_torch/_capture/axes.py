"""Which axes of the inputs are dynamic: reads `dynamic_shapes` and `dynamic_axes`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim as TorchDim

from onnxport import InputError
from onnxport.plugin import Dim, Dynamic, Size
from onnxport_torch._base.call import Arguments, by_parameter
from onnxport_torch._base.private import tree_leaves
from onnxport_torch._base.trees import leaves


@dataclass(frozen=True)
class Axis:
    """A dynamic size: `offset` plus a multiple of each of some dimensions, usually just one."""

    terms: tuple[tuple[Dynamic, int], ...]
    offset: int = 0
    is_special_at_one: bool = field(default=False, compare=False)
    """Whether a library's own path for a size of 1 belongs in the file, as the step of a recurrent model does."""

    @staticmethod
    def of(dimension: Dynamic) -> Axis:
        return Axis(((dimension, 1),))

    @property
    def named(self) -> bool:
        return all(dimension.named for dimension, _ in self.terms)

    @property
    def plain(self) -> Dynamic | None:
        """The dimension, if the axis is just that."""
        return self.terms[0][0] if len(self.terms) == 1 and (self.terms[0][1], self.offset) == (1, 0) else None

    @property
    def optional(self) -> bool:
        return all(dimension.optional for dimension, _ in self.terms)

    @property
    def size(self) -> Dim:
        return sum((Size.named(dimension.name) * scale for dimension, scale in self.terms), self.offset)

    def at(self, sizes: Mapping[str, int]) -> int:
        return sum((sizes[dimension.name] * scale for dimension, scale in self.terms), self.offset)


@dataclass
class Input:
    name: str
    example: torch.Tensor
    axes: dict[int, Axis] = field(default_factory=dict)

    def free(self, given: Any) -> None:
        """Marks the axes that `given`, a mapping from axes or a list with an entry per axis, calls dynamic."""
        rank = self.example.dim()
        if not isinstance(given, Mapping) and not (isinstance(given, list | tuple) and len(given) == rank):
            raise InputError(f"the dynamic shape of '{self.name}' is {given!r}; write it like {{0: 'batch'}}")
        for index, dim in given.items() if isinstance(given, Mapping) else enumerate(given):
            if not isinstance(index, int) or not -rank <= index < rank:
                raise InputError(f"the input '{self.name}' has {rank} axes, so its axis {index!r} cannot be dynamic")
            if (axis := self._axis(dim, index % rank)) is not None:
                self.axes[index % rank] = axis

    def _axis(self, dim: Any, index: int) -> Axis | None:
        size = self.example.shape[index]
        if dim is None or isinstance(dim, Axis):
            return dim
        if isinstance(dim, int):
            if dim != size:
                raise InputError(
                    f"axis {index} of '{self.name}' is declared as {dim}, but is {size} in the example; "
                    "change one or the other"
                )
            return None
        if isinstance(dim, str | Dynamic):
            return Axis.of(Dynamic(dim) if isinstance(dim, str) else dim)
        if isinstance(dim, TorchDim):
            root, formula = getattr(dim, "root", dim), getattr(dim, "fn", int)
            return Axis(((bounded(root.__name__, root.min, root.max), formula(1) - formula(0)),), formula(0))
        if not isinstance(dim, type(TorchDim.AUTO)):
            raise InputError(f"axis {index} of '{self.name}' is given as {dim!r}; use a name or a torch.export.Dim")
        optional = dim.type.name == "AUTO"
        if dim.type.name == "STATIC" or (optional and size < 2):
            return None
        # Unlike a named Dim, these have no minimum unless the user gives one.
        traits = {"optional": optional, "named": False, "may_be_empty": dim.min == 0}
        return Axis.of(bounded(self.dimension_name(index), dim.min, dim.max, **traits))

    def dimension_name(self, index: int) -> str:
        return re.sub(r"\W", "_", f"{self.name}_dim{index}")


def shape_at(given: Input, sizes: Mapping[str, int]) -> list[int]:
    return [given.axes[index].at(sizes) if index in given.axes else n for index, n in enumerate(given.example.shape)]


def bounded(name: str, least: Any, most: Any, **traits: Any) -> Dynamic:
    maximum = int(most) if most is not None and most < 2**62 else None
    return Dynamic(name, minimum=max(int(least or 0), 1), maximum=maximum, **traits)


def read_dynamic_axes(inputs: Sequence[Input], given: Mapping[str, Any], output_names: Sequence[str]) -> None:
    by_name = {each.name: each for each in inputs}
    for name, axes in given.items():
        if name in by_name:
            by_name[name].free(axes if isinstance(axes, Mapping) else dict.fromkeys(axes, TorchDim.DYNAMIC))
        elif name not in output_names:  # An output's axes follow from the inputs'.
            known = ", ".join([*by_name, *output_names])
            raise InputError(
                f"dynamic_axes names '{name}', which is neither an input nor a named output; the names are: {known}"
            )


def read_dynamic_shapes(inputs: Sequence[Input], given: Any, model: Any, arguments: Arguments) -> None:
    if isinstance(given, torch.export.ShapesCollection):
        shapes = [given[each.example] or None for each in inputs]
    else:
        if isinstance(given, torch.export.AdditionalInputs):
            given = given.dynamic_shapes(model, arguments.args, dict(arguments.kwargs))  # type: ignore[no-untyped-call]
        named = by_parameter(model, arguments)
        if isinstance(given, Mapping):
            # torch.export wants the arguments that `**kwargs` takes under that parameter's name.
            spread = [each for key, each in given.items() if key not in named and _is_by_name(each, named)]
            given = {key: each for key, each in given.items() if not any(each is other for other in spread)}
            shapes = _match(named, given | {key: each for inner in spread for key, each in inner.items()}, "the model")
        else:
            try:
                shapes = _match(list(named.values()), given, "the model")
            except InputError:  # For `*args`, one entry for each argument is as clear.
                shapes = _match([*arguments.args, *arguments.kwargs.values()], given, "the model")
    for each, shape in zip(inputs, shapes, strict=True):
        if shape is not None:
            each.free(shape)


def _is_by_name(given: Any, names: Mapping[str, Any]) -> bool:
    return isinstance(given, Mapping) and bool(given) and given.keys() <= names.keys()


def _is_shape(given: Any) -> bool:
    """Whether `given` describes one tensor."""
    if isinstance(given, Mapping):
        return not any(isinstance(dim, Mapping | list | tuple) for dim in given.values())
    if isinstance(given, list | tuple):
        return any(dim is not None for dim in given) and _is_shape(dict(enumerate(given)))
    return given is None


def _match(value: Any, given: Any, owner: str) -> list[Any]:
    """The part of `given` that belongs to each tensor in `value`."""
    count = len(leaves(value))
    if given is None or (torch.is_tensor(value) and _is_shape(given)):
        return [given] * count
    if torch.is_tensor(value) and isinstance(given, list | tuple) and all(dim is None for dim in given):
        return [None]
    if isinstance(value, int | float) and given != {} and given != TorchDim.STATIC and not isinstance(given, int):
        raise InputError(f"a number among the inputs of {owner} cannot be dynamic; pass it as a tensor")
    if isinstance(value, Mapping) and isinstance(given, Mapping):
        if unknown := [key for key in given if key not in value]:
            known = ", ".join(map(str, value))
            raise InputError(f"dynamic_shapes names '{unknown[0]}', but the inputs of {owner} are: {known}")
        return [shape for key, item in value.items() for shape in _match(item, given.get(key), f"'{key}'")]
    if isinstance(value, list | tuple):
        if isinstance(given, list | tuple) and len(value) == len(given):
            return [shape for item, part in zip(value, given, strict=True) for shape in _match(item, part, owner)]
    elif count == 0:
        return []
    elif not torch.is_tensor(value) and len(shapes := tree_leaves(given, is_leaf=_is_shape)) == count:
        return list(shapes)
    raise InputError(f"dynamic_shapes does not mirror the inputs of {owner}; give an entry, or None, for each")


def example_sizes(inputs: Sequence[Input]) -> dict[str, int]:
    """The size of each dimension in the example, which must agree with itself and with the stated ranges."""
    sizes: dict[str, int] = {}
    axes = [(each, index, axis) for each in inputs for index, axis in each.axes.items()]
    for each, index, axis in sorted(axes, key=lambda entry: (entry[2].plain is None, len(entry[2].terms))):
        actual, (dimension, scale) = each.example.shape[index], axis.terms[0]
        size = sizes.setdefault(dimension.name, (actual - axis.offset) // scale)
        where = f"axis {index} of '{each.name}' is {actual} in the example"
        if axis.at(sizes) != actual:
            raise InputError(
                f"{where}, but {axis.size} is {axis.at(sizes)}; if the sizes may differ, give each its own name"
            )
        if dimension.minimum > max(size, 1) or size > (dimension.maximum or size):
            raise InputError(f"{where}, outside the range of '{dimension.name}'; change one or the other")
    return sizes
