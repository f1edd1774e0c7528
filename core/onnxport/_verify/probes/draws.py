"""Seeded inputs. Each input is drawn as what it seems to be: floats, whole numbers, indices or a mask."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, Inputs, Sizes, is_float, is_whole
from onnxport._model.facts import IndexRange
from onnxport._model.recording import Kind
from onnxport._model.sizes import Dim, dims_of, evaluate, symbols
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.probes import floats, integers, masks
from onnxport._verify.probes.hints import Hints
from onnxport._verify.probes.styles import Draw, Style

MOST_ELEMENTS = 2**30
# An example of whole floats with fewer distinct values than this holds labels or counts, and not measurements.
_FEW_VALUES = 16
_MOST_SINGLED_OUT, _MIXTURES = 4, 4
Role = Literal["floats", "numbers", "indices", "mask"]
_ORDINARY: dict[Role, Style] = {
    "floats": floats.like_the_example,
    "numbers": integers.like_the_example,
    "indices": integers.like_the_example,
    "mask": masks.padded,
}


@dataclass(frozen=True)
class Recipe:
    """A probe to draw. The inputs that `styles` does not name get ordinary values."""

    label: str
    styles: Mapping[str, Style]
    kind: Kind = "extreme"


@dataclass(frozen=True)
class _Slot:
    name: str
    dtype: np.dtype[np.generic]
    dims: Sequence[Dim]
    example: Array | None
    ranges: Sequence[IndexRange]

    @property
    def role(self) -> Role:
        example, floating = self.example, is_float(self.dtype)
        levels = masks.levels_of(example)
        is_constant = example is None or example.min() == example.max()
        if self.dtype.kind == "b" or (levels and "mask" in self.name.lower() and not (floating and example is None)):
            return "mask"
        if self.ranges:
            return "indices"
        if levels and example is not None and example.size > 1 and not (floating and is_constant):
            return "numbers" if is_constant and example.ndim < 2 else "mask"
        if not floating:
            return "numbers"
        if example is None or (is_constant and example.size > 1) or not is_whole(example):
            return "floats"
        return "numbers" if np.isfinite(example).all() and np.unique(example).size < _FEW_VALUES else "floats"


class Drawer:
    def __init__(
        self,
        inputs: Sequence[ir.Value],
        ranges: Sequence[IndexRange],
        example: Mapping[str, Array],
        example_sizes: Sizes,
        hints: Hints,
        seed: int,
    ) -> None:
        self._hints, self._example_sizes, self._turns = hints, example_sizes, itertools.count()
        self.rng = np.random.default_rng(seed)
        names = {name for value in inputs for dim in dims_of(value.shape or ir.Shape([])) for name in symbols(dim)}
        self._slots = []
        for value in inputs:
            assert value.name is not None and value.shape is not None and value.dtype is not None
            given = example[value.name] if value.name in example and example[value.name].size else None
            claims = [each for each in ranges if each.name == value.name and symbols(each.high + each.low) <= names]
            claims = [each for each in claims if given is None or self._holds(each, given)]
            self._slots.append(_Slot(value.name, value.dtype.numpy(), dims_of(value.shape), given, claims))
        self._roles = {slot.name: slot.role for slot in self._slots}

    def _holds(self, claim: IndexRange, example: Array) -> bool:
        if not is_whole(example):
            return False
        if not symbols(claim.high) <= self._example_sizes.keys():
            return True
        return bool(example.max() <= evaluate(claim.high, self._example_sizes))

    @property
    def floats(self) -> list[str]:
        """The inputs that may take any floats."""
        free = (slot for slot in self._slots if is_float(slot.dtype) and slot.name not in self._hints.sizing)
        return [slot.name for slot in free if self._roles[slot.name] in ("floats", "numbers")]

    @property
    def integers(self) -> list[str]:
        """The inputs that may take any integers."""
        free = (slot for slot in self._slots if slot.dtype.kind in "iu" and slot.name not in self._hints.sizing)
        return [slot.name for slot in free if self._roles[slot.name] == "numbers"]

    def ordinary(self, *, wide: bool = False) -> Recipe:
        widened = [name for name, role in self._roles.items() if role == "floats" and wide]
        return Recipe("wide normal" if wide else "normal", dict.fromkeys(widened, floats.wider), "ordinary")

    def near_the_example(self) -> Iterator[Recipe]:
        names = [slot.name for slot in self._slots if self._roles[slot.name] == "floats" and slot.example is not None]
        if formed := [slot.name for slot in self._slots if slot.name in names and floats.forms_of(slot.example)]:
            yield Recipe("of the example's form", dict.fromkeys(formed, floats.of_the_same_form))
        for step in (0.3, 0.02) if names else ():
            yield Recipe("near the example", dict.fromkeys(names, floats.near_the_example(step)))

    def filling(self) -> Iterator[Recipe]:
        for label in ("large values", "negative values") if self.floats else ():
            yield Recipe(f"a long input of {label}", dict.fromkeys(self.floats, floats.EXTREME[label]))

    def unpadded(self) -> Iterator[Recipe]:
        """All masks full of one value, and then of the other."""
        names = [name for name, role in self._roles.items() if role == "mask"]
        for label in ("a mask of ones", "a mask of zeros") if names else ():
            yield Recipe(label, dict.fromkeys(names, masks.EXTREME[label]))

    def levels(self) -> Iterator[Recipe]:
        """For a model that is alive only in a narrow range, such as one of temperatures in kelvin."""
        for level in (sign * 1.5**power for sign in (1, -1) for power in range(-6, 20) if self.floats):
            yield Recipe("another level", dict.fromkeys(self.floats, floats.around(level)))

    def extremes(self, *, narrow: bool, large_integers: bool) -> list[Recipe]:
        """The most telling first. The inputs take turns, so that a small budget reaches each."""
        narrow = narrow or any(slot.dtype.itemsize < 4 for slot in self._slots if is_float(slot.dtype))
        others = [slot for slot in self._slots if self._roles[slot.name] != "floats"]
        queues = [self._of_floats(narrow), *(self._of_one(slot, large_integers) for slot in others)]
        return [recipe for turn in itertools.zip_longest(*queues) for recipe in turn if recipe]

    def _of_floats(self, narrow: bool) -> Iterator[Recipe]:
        if not (names := self.floats):
            return
        styles = floats.EXTREME | ({} if narrow else floats.BEYOND_HALF_PRECISION)
        yield from (Recipe(label, dict.fromkeys(names, style)) for label, style in styles.items())
        if self._hints.thresholds:
            yield Recipe("the model's own thresholds", dict.fromkeys(names, floats.on_thresholds), "exact")
        if self._hints.expects_nan:
            yield Recipe("missing values", dict.fromkeys(names, floats.missing_values))
        if len(names) > 1:
            yield Recipe("equal inputs", dict.fromkeys(names, floats.as_the_others))
        for name in names[:_MOST_SINGLED_OUT] if len(names) > 1 else ():
            rest = dict.fromkeys(names, floats.small_and_positive)
            yield Recipe(f"'{name}' above the others", rest | {name: floats.above_the_others})
            for label in ("all zeros", "large values", "small values"):
                yield Recipe(f"{label} in '{name}'", {name: styles[label]})
        choices = list(floats.EXTREME.values())
        for _ in range(_MIXTURES if len(names) > 1 else 0):
            yield Recipe("mixed scales", {name: choices[self.rng.integers(len(choices))] for name in names})

    def _of_one(self, slot: _Slot, large_integers: bool) -> Iterator[Recipe]:
        role, is_constant = self._roles[slot.name], slot.example is not None and np.ptp(slot.example * 1.0) == 0
        styles = dict(masks.EXTREME if role == "mask" else integers.OF_INDICES if role == "indices" else {})
        # A placeholder of all ones may stand for ids or counts as well as for a mask.
        if role == "numbers" or (
            role == "mask" and is_constant and slot.dtype.kind in "iu" and "mask" not in slot.name
        ):
            is_large = large_integers and slot.dtype.kind in "iu" and slot.dtype.itemsize > 2
            unbounded = integers.OF_NUMBERS | (integers.LARGE if is_large else {})
            styles |= integers.SMALL if slot.name in self._hints.sizing else unbounded
        if role != "mask" and slot.name not in self._hints.sizing:
            styles |= integers.on_each_constant(self._hints.thresholds)
        several = sum(each != "floats" for each in self._roles.values()) > 1
        yield from (Recipe(label + f" in '{slot.name}'" * several, {slot.name: each}) for label, each in styles.items())

    def attempts(self, recipe: Recipe, sizes: Sizes) -> Iterator[Inputs]:
        """The probe, and then versions that keep to the example wherever the recipe allows, should it be rejected."""
        turn = next(self._turns)
        draws = {slot.name: self._draw(slot, sizes, turn) for slot in self._slots}
        styles = {name: _ORDINARY[role] for name, role in self._roles.items()} | dict(recipe.styles)
        with np.errstate(all="ignore"):
            inputs = {name: _in_dtype(styles[name](draw), draw) for name, draw in draws.items()}
        yield inputs
        for roles in (("numbers", "mask"), ("indices", "floats") if recipe.kind == "ordinary" else ()):
            kept = {
                name: _in_dtype(draw.usual, draw)
                for name, draw in draws.items()
                if draw.usual is not None
                and self._roles[name] in roles
                and (name not in recipe.styles or recipe.kind == "ordinary")
            }
            if any(not np.array_equal(array, inputs[name]) for name, array in kept.items()):
                yield (inputs := inputs | kept)
        yield from self._with_factors_following(inputs, sizes)

    def _with_factors_following(self, inputs: Inputs, sizes: Sizes) -> Iterator[Inputs]:
        """An input may hold the factors of another's size, as the rows and columns of a grid of patches are."""
        for slot in (each for each in self._slots if self._roles[each.name] == "numbers"):
            if slot.example is None or not slot.example.ndim or slot.example.shape != inputs[slot.name].shape:
                continue
            total = slot.example.astype(np.float64).prod(-1).sum()
            for name, before in self._example_sizes.items():
                if before == total and sizes[name] > before > 0 and sizes[name] % before == 0:
                    factors = slot.example.copy()
                    factors[..., -1] *= sizes[name] // before
                    yield inputs | {slot.name: factors}

    def _draw(self, slot: _Slot, sizes: Sizes, turn: int) -> Draw:
        shape = tuple(evaluate(dim, sizes) for dim in slot.dims)
        if math.prod(shape) > MOST_ELEMENTS:
            raise NotVerifiedError(f"the input '{slot.name}' of shape {shape} is too large to try")
        bounds = None
        if slot.ranges:
            low = max(evaluate(each.low, sizes) for each in slot.ranges)
            bounds = low, max(low, min(evaluate(each.high, sizes) for each in slot.ranges))
        usual = slot.example
        for axis, size in enumerate(shape) if usual is not None else ():
            assert usual is not None
            usual = usual.take(np.arange(size) * usual.shape[axis] // max(size, 1), axis)
        if usual is not None and self._roles[slot.name] == "numbers":
            followed = self._following(usual, sizes)
            # A count of repeats that grew with a long input would make the work grow with its square.
            is_costly = slot.name in self._hints.sizing and followed.size > _FEW_VALUES and followed.max() > _FEW_VALUES
            usual = np.minimum(followed, usual.max()) if is_costly else followed
        return Draw(self.rng, shape, slot.dtype, slot.example, usual, bounds, sorted(self._hints.thresholds), turn)

    def _following(self, values: Array, sizes: Sizes) -> Array:
        """Numbers that equal a size in the example, as lengths do, follow that size. Smaller ones stay within it."""
        followed, top = values.astype(np.int64), values.max(initial=0)
        leading = {str(slot.dims[0]) for slot in self._slots if len(slot.dims) > 1}
        # Where two dimensions have the same size, a length is more likely meant than the batch.
        for name in sorted(self._example_sizes, key=lambda name: name not in leading):
            before, now = self._example_sizes[name], sizes[name]
            if now != before and before > 1 and (name not in leading or top == before):
                followed = np.minimum(followed, now) if now < top <= before else followed
                followed = np.where(values == before, now, followed)
        return followed


def _in_dtype(values: Array, draw: Draw) -> Array:
    values = np.broadcast_to(values, draw.shape)
    if is_float(draw.dtype):
        largest = float(ml_dtypes.finfo(draw.dtype).max)
        values = (
            np.where(np.isfinite(values), np.clip(values, -largest, largest), values)
            if draw.dtype.itemsize < 4
            else values
        )
    elif draw.dtype.kind != "b" and values.dtype != draw.dtype:
        values = np.clip(values.astype(np.int64), *integers.limits_of(draw.dtype))
    return np.array(values, draw.dtype, order="C")
