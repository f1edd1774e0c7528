"""Follows a converted model as it runs. A quantised tensor goes through its Python as the floats that it stands for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from onnxport import UnsupportedError
from onnxport_torch._base import private
from onnxport_torch._stand_ins.quantised.rules import AVERAGING, BY_ELEMENT, MOVING, RULES, averaged, by_table
from onnxport_torch._stand_ins.quantised.tensors import Grid, Quantised
from onnxport_torch._stand_ins.tools.intercepting import SHAPE_QUERIES, Interceptor, tensors_in
from onnxport_torch._stand_ins.tools.known import Known
from onnxport_torch._stand_ins.tools.swapping import NoStandInError, replaced

_NUMBERS = ("__float__", "__int__", "item")


@dataclass(frozen=True)
class _Hidden:
    """Packed weights, which torch.export would try to copy."""

    packed: Any


@dataclass(frozen=True)
class _Note:
    grid: Grid
    levels: Tensor | None = None
    version: int = -1
    """That of the floats when `levels` was theirs."""


@contextlib.contextmanager
def hidden_packed_weights(model: nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            for name, item in list(vars(module).items()):
                if type(item) is torch.ScriptObject:
                    stack.enter_context(replaced(module, name, _Hidden(item)))
        yield


class QuantisedTensors(Interceptor[_Note]):
    def __init__(self, known: Known) -> None:
        super().__init__()
        self._known = known

    def check_outputs(self, outputs: Sequence[Any]) -> None:
        if any(map(self.note_on, outputs)):
            raise UnsupportedError(
                "the model returns a quantised tensor, which ONNX cannot hold; end it with a DeQuantStub"
            )

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_ours = any(map(self.note_on, tensors_in([*args, *kwargs.values()])))
        if name in _NUMBERS and not is_ours and (data := self._known.value(args[0])) is not None:
            with private.outside_the_capture():
                return function(data)
        if (
            name in SHAPE_QUERIES
            or not (is_ours or name.startswith(("quantize", "fake_quantize_per")))
            or name.startswith("quantized_decomposed")
        ):
            return function(*args, **kwargs)
        if name in RULES:
            if name.startswith("quantize"):
                args = [*args[:1], *map(self._number, _with_plain_grid(args[1:]))]
                kwargs = {key: self._number(each) for key, each in kwargs.items()}
            given, keywords = fx.node.map_aggregate((tuple(args), kwargs), self._unwrapped)
            result = RULES[name](*given, **keywords)
            return self._floats(result) if isinstance(result, Quantised) else result
        if args and (note := self.note_on(args[0])):
            if name in MOVING or (name == "interpolate" and kwargs.get("mode", "").startswith("nearest")):
                moved = function(*args, **kwargs)
                if not kwargs.get("return_indices"):
                    for each in tensors_in([moved]):
                        self.noted(each, self.note_on(each) or _Note(note.grid))
                    return moved
            elif "dropout" in name and not _drops(args, kwargs):
                return args[0]
            elif name in AVERAGING:
                return self._floats(averaged(function, self._unwrapped(args[0]), *args[1:], **kwargs))
            elif name.removesuffix("_") in BY_ELEMENT:
                return self._by_element(function, args, kwargs)
        raise NoStandInError(
            f"it uses {name} on quantised tensors", "leave that layer unquantised, with qconfig = None"
        )

    def _number(self, item: Any) -> Any:
        """Modules pass the buffers that hold a grid where ops take numbers."""
        if not isinstance(item, Tensor) or item.dim() or self.note_on(item):
            return item
        if (data := self._known.value(item)) is None:
            raise NoStandInError("a quantised tensor's scale or zero point depends on an input", "use quantize_dynamic")
        with private.outside_the_capture():
            return data.item()

    def _by_element(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        x, is_in_place = args[0], False

        def run(levels: Tensor, *rest: Any, **keywords: Any) -> Any:
            nonlocal is_in_place
            result = function(levels, *rest, **keywords)
            is_in_place = result.data_ptr() == levels.data_ptr()
            return result

        rest, keywords = fx.node.map_aggregate((tuple(args[1:]), kwargs), self._number)
        result = by_table(run, self._unwrapped(x), *rest, **keywords)
        return self._floats(result, x if is_in_place else None)

    def _floats(self, x: Quantised, target: Tensor | None = None) -> Tensor:
        floats = x.values() if target is None else target.copy_(x.values())
        return self.noted(floats, _Note(x.grid, x.levels, private.writes_so_far(floats)))

    def _unwrapped(self, item: Any) -> Any:
        if (note := self.note_on(item)) is None:
            return item.packed if isinstance(item, _Hidden) else item
        if note.levels is None or note.version != private.writes_so_far(item):
            return note.grid.nearest(item)
        return Quantised(note.levels, note.grid)


def _with_plain_grid(args: Sequence[Any]) -> Sequence[Any]:
    """Some modules keep the scale and the zero point of their result, an op's last arguments, with an axis."""
    grid = args[-2:]
    is_grid = [getattr(each, "shape", None) for each in grid] == [(1,), (1,)] and not grid[1].is_floating_point()
    return [*args[:-2], grid[0][0], grid[1][0]] if is_grid else args


def _drops(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return bool(kwargs.get("training", kwargs.get("train", args[-1] is True)))
