"""Chooses the sizes at which dynamic dimensions are tried."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from onnxport._model.arrays import Sizes
from onnxport._model.errors import InputError
from onnxport._model.facts import Requirement
from onnxport._model.inputs import Dynamic
from onnxport._model.sizes import Dim, dims_of, symbols

_SEARCHED_SIZES = 2048
_RANDOM_GUESSES = 20_000
_USUAL_LENGTHS = (7, 16, 64, 128, 512, 4096, 16_000)
_USUAL_SIDES = (64, 224, 32, 112, 128, 256, 28, 299, 512)


class SizePlanner:
    """Knows which sizes the model accepts, as far as its translation showed."""

    def __init__(
        self, inputs: Sequence[ir.Value], dynamic: Mapping[str, Dynamic], requirements: Iterable[Requirement]
    ) -> None:
        self.dimensions: dict[str, Dynamic] = {}
        self.places: dict[str, list[tuple[str, int]]] = {}
        """For each dimension, the inputs and axes that have it."""
        self._usual: dict[str, Sequence[int]] = {}
        self._ties: list[Requirement] = []
        for value in inputs:
            dims = dims_of(value.shape or ir.Shape([]))
            for axis, name in ((axis, name) for axis, dim in enumerate(dims) for name in sorted(symbols(dim))):
                self.dimensions[name] = dynamic.get(name, Dynamic(name))
                self.places.setdefault(name, []).append((str(value.name), axis))
                is_batch = axis == 0 or name.lower().startswith("batch")
                self._usual.setdefault(name, (2,) if is_batch else _USUAL_SIDES if len(dims) > 3 else _USUAL_LENGTHS)
        distinct = {(each.excess, each.exact): each for each in reversed(list(requirements))}
        self._requirements = [
            (each, names)
            for each in reversed(distinct.values())
            if (names := symbols(each.excess)) <= self._usual.keys()
        ]

    @property
    def owners(self) -> dict[str, str]:
        """The first input that has each dimension."""
        return {name: places[0][0] for name, places in self.places.items()}

    def is_batch(self, name: str) -> bool:
        return len(self._usual[name]) == 1

    def tie(self, difference: Dim) -> None:
        """From now on, tries only sizes at which `difference` is zero."""
        self._ties.append(Requirement(difference, True, "", ""))
        self._requirements.append((self._ties[-1], symbols(difference)))

    def unties(self, sizes: Sizes) -> bool:
        return not all(tie.holds(sizes) for tie in self._ties)

    def broken(self, sizes: Sizes) -> Requirement | None:
        return next((requirement for requirement, _ in self._requirements if not requirement.holds(sizes)), None)

    def allows(self, sizes: Sizes) -> bool:
        return all(map(self._in_range, sizes, sizes.values())) and not self.broken(sizes)

    def _in_range(self, name: str, size: int) -> bool:
        dimension = self.dimensions[name]
        return dimension.minimum <= size <= (size if dimension.maximum is None else dimension.maximum)

    def starts(self) -> Iterator[Sizes]:
        """Sizes to begin with, likeliest first. Raises if the model accepts none."""
        given = {name: each.example for name, each in self.dimensions.items() if each.example is not None}
        free = [name for name in self.dimensions if name not in given]
        tied = [name for name in free if any(name in names for _, names in self._requirements)]

        def usual(name: str, choice: int) -> int:
            dimension, sizes = self.dimensions[name], self._usual[name]
            size = max(sizes[min(choice, len(sizes) - 1)], dimension.minimum)
            return min(size, dimension.maximum or size)

        def guesses() -> Iterator[Sizes]:
            yield from ({name: usual(name, choice) for name in free} for choice in range(len(_USUAL_SIDES)))
            first = {name: usual(name, 0) for name in free}
            # Settles each dimension that a layer pins by itself, such as the channels, before the joint search.
            for name in tied:
                own = [requirement for requirement, names in self._requirements if names == {name}]
                fitting = (size for size in _nearest(first[name]) if all(each.holds({name: size}) for each in own))
                first[name] = next(fitting, first[name])
            joint = [name for name in tied if any(name in names and len(names) > 1 for _, names in self._requirements)]
            sides = [name for name in joint if len(self._usual[name]) > 1]
            yield first
            for names in (sides, joint):
                yield from (first | dict.fromkeys(names, size) for size in range(1, _SEARCHED_SIZES) if names)
            draw = random.Random(0).uniform
            yield from (first | {name: int(2 ** draw(0, 9)) for name in joint} for _ in range(_RANDOM_GUESSES) if joint)

        seen: list[Sizes] = []
        for guess in guesses():
            sizes = {name: (given | guess)[name] for name in self.dimensions}
            if sizes not in seen and all(map(self._in_range, free, guess.values())) and not self.broken(sizes):
                seen.append(sizes)
                yield sizes
        if not seen:
            sizes = given | {name: usual(name, 0) for name in free}
            requirement = self.broken(sizes)
            assert requirement is not None
            at = ", ".join(f"{name}={sizes[name]}" for name in sorted(symbols(requirement.excess)))
            raise InputError(
                f"layer '{requirement.layer}': {requirement.text}, which fails at {at}; "
                f"give a size that fits, as in {min(symbols(requirement.excess))}=SIZE"
            )

    def moved(self, sizes: Sizes, name: str, wanted: int, avoid: Iterable[int] = ()) -> Sizes | None:
        """`sizes` with `name` changed to the accepted size nearest `wanted`; sizes tied to it may change along."""
        avoid = {sizes[name], *avoid}
        for size in _nearest(min(wanted, self.dimensions[name].maximum or wanted)):
            for change in () if size in avoid else self._changes(sizes, name, size):
                if all(map(self._in_range, change, change.values())) and not self.broken(sizes | change):
                    return sizes | change
        return None

    def emptied(self, sizes: Sizes, name: str) -> Sizes | None:
        """`sizes` with `name` at 0, and with what is tied to it."""
        exact = [each for each, _ in self._requirements if each.exact]
        candidates = (sizes | change for change in self._changes(sizes, name, 0))
        return next(
            (each for each in candidates if min(each.values()) >= 0 and all(r.holds(each) for r in exact)), None
        )

    def _changes(self, sizes: Sizes, name: str, size: int) -> Iterator[Sizes]:
        partners = {other for each, names in self._requirements if each.exact and name in names for other in names}
        yield {name: size}
        equals = {other: size for other in (name, *partners) if sizes[other] == sizes[name]}
        yield equals
        step = size - sizes[name]
        for other in sorted(partners - {name}):
            in_proportion = sizes[other] * size // max(sizes[name], 1)
            yield from ({name: size, other: each} for each in (in_proportion, sizes[other] + step))
            yield equals | {other: sizes[other] + step}

    def variations(self, start: Sizes) -> list[Sizes]:
        """Each dimension at its smallest, alone and with all others, and all of them larger and unlike each other."""
        smallest, larger = dict(start), dict(start)
        for index, name in enumerate(start):
            if smallest[name] == start[name] > 1:
                smallest = self.moved(smallest, name, 1) or smallest
            if larger[name] == start[name]:
                wanted = start[name] + max(start[name] // 8, 1) + 2 * index
                larger = self.moved(larger, name, wanted, [1, *larger.values()]) or larger
        alone = [self.moved(start, name, 1) or start for name in start if start[name] > 1]
        distinct = {tuple(sizes.values()): sizes for sizes in (start, smallest, larger, *alone)}
        return list(distinct.values())[1:]

    def forbidden(self, start: Sizes) -> Iterator[Sizes]:
        """Sizes near `start` that the translation rules out, which the model itself must then reject too."""
        for name in start:
            for sizes in (start | {name: start[name] + 1}, start | {name: 1}):
                if self._in_range(name, sizes[name]) and self.broken(sizes) and not self.unties(sizes):
                    yield sizes

    def restrictions(self) -> list[str]:
        """Notes on the layers that restrict a dimension. Raises if one fixes a dimension that must be dynamic."""
        exact = [
            (requirement, names) for requirement, names in self._requirements if requirement.exact and requirement.layer
        ]
        if not exact:
            return []
        start = next(self.starts())
        notes: dict[Requirement, str] = {}
        for name, dimension in self.dimensions.items():
            own = [requirement for requirement, names in exact if name in names]
            if not own:
                continue
            if self.moved(start, name, start[name] + 1):
                notes.setdefault(own[0], f"layer '{own[0].layer}' accepts only some sizes: {own[0].text}")
                continue
            if any(len(names) > 1 for _, names in exact if name in names) and self._has_other_start(start, name):
                continue
            culprit = next((each for each in own if not each.holds(start | {name: start[name] + 1})), own[0])
            fixed = f"layer '{culprit.layer}' fixes the dimension '{name}' at {start[name]}"
            if not dimension.optional:
                raise InputError(f"{fixed} ({culprit.text}); give that size in place of '{name}'")
            notes[culprit] = fixed
        return list(notes.values())

    def _has_other_start(self, start: Sizes, name: str) -> bool:
        return any(other[name] != start[name] for other in self.starts())


def _nearest(wanted: int) -> Iterator[int]:
    steps = itertools.chain.from_iterable((step, -step) for step in range(1, _SEARCHED_SIZES))
    return (wanted + step for step in itertools.chain([0], steps) if wanted + step > 0)
