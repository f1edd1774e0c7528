"""Tries the dynamic dimensions: small and large, odd and even, long, empty, and where the capture had doubts."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from onnxport._model.arrays import Sizes
from onnxport._model.errors import InputError
from onnxport._model.sizes import Size
from onnxport._verify.probes.cost import Cost
from onnxport._verify.probes.draws import Recipe
from onnxport._verify.probes.hints import Hints
from onnxport._verify.probes.notebook import LARGEST_VALUE_BYTES, Allowance, Notebook
from onnxport._verify.probes.sizes import SizePlanner

# The work that all long probes may take, one that nothing in the model asks for, and one for a frozen branch.
LONG_WORK, _UNPROMPTED_WORK, _BRANCH_WORK = 3e10, 3e9, 4e11
_LONG, _MANY_ROWS, _UNPROMPTED_GROWTH = 4201, 301, 4
_ROOMY_ROWS, _ROOMY_WORK = (37, 11), 2e7
_MOST_TESTED_FOR_TIES, _MOST_EDGES, _MOST_RETREATS = 8, 4, 8


def described(sizes: Mapping[str, int], start: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items() if size != start.get(name))


@dataclass
class SizeProber:
    notebook: Notebook
    planner: SizePlanner
    cost: Cost
    hints: Hints
    start: Sizes

    def _try(self, sizes: Sizes | None, label: str = "normal", *, wide: bool = False) -> bool:
        if sizes is None or self.notebook.tried(sizes):
            return sizes is not None
        recipe = self.notebook.drawer.ordinary(wide=wide)
        recipe = recipe if label == "normal" else replace(recipe, label=label)
        return self.notebook.draw(recipe, sizes, count_rejection=False) is not None

    def find_ties(self) -> None:
        """Dimensions without a name belong together if their sizes match and the original rejects one moving alone."""
        start, planner = self.start, self.planner
        unnamed = [name for name, each in planner.dimensions.items() if not each.named]
        for total, first, second in itertools.permutations(unnamed[:_MOST_TESTED_FOR_TIES], 3):
            is_sum = first < second and start[total] == start[first] + start[second]
            is_sum = is_sum and len({planner.owners[name] for name in (total, first, second)}) == 3
            if is_sum and self._is_bound(start, total) and self.notebook.accepts(_plus(start, [total, first], 1)):
                planner.tie(Size.named(total) - Size.named(first) - Size.named(second))
        groups: dict[tuple[int, bool], list[str]] = {}
        for name in unnamed:
            groups.setdefault((start[name], planner.is_batch(name)), []).append(name)
        for group in (each for each in groups.values() if len({planner.owners[name] for name in each}) > 1):
            base = next((each for step in (2, 0) if self.notebook.accepts(each := _plus(start, group, step))), start)
            bound = [name for name in group if len(group) > _MOST_TESTED_FOR_TIES or self._is_bound(base, name)]
            for first, second in itertools.combinations(bound, 2):
                if planner.owners[first] != planner.owners[second]:
                    planner.tie(Size.named(first) - Size.named(second))

    def _is_bound(self, sizes: Sizes, name: str) -> bool:
        moved = (_plus(sizes, [name], step) for step in (1, -1) if sizes[name] + step > 0)
        return not all(map(self.notebook.accepts, moved))

    def basic(self, doubtful: Iterable[Mapping[str, int]]) -> list[str]:
        """The sizes that every model is tried at. Returns notes, and raises if a dimension cannot vary as asked."""
        start, planner = self.start, self.planner
        for sizes, wide in zip(planner.variations(start), itertools.cycle([True, False])):
            self._try(sizes, wide=wide)
        for doubt in doubtful:
            self._try_branch({name: doubt.get(name, size) for name, size in start.items()})
        # A requirement is a translator's claim. If the original takes such a size, the verdict must show it.
        refuted = [sizes for sizes in planner.forbidden(start) if self._try(sizes)]
        notes = [] if refuted else planner.restrictions()
        for name, dimension in planner.dimensions.items():
            for wanted in (start[name] + 1, start[name] * 2, start[name] + 32, start[name] // 2):
                if self._is_unvaried(name):
                    self._try(planner.moved(start, name, wanted))
            for other in start:  # It may grow only along with another, as a cache does with its mask.
                if other != name and self._is_unvaried(name) and planner.owners[other] != planner.owners[name]:
                    both = _plus(start, [name, other], 1)
                    self._try(both if planner.allows(both) else None)
            if self.notebook.last_rejection and self._is_unvaried(name) and planner.moved(start, name, start[name] + 1):
                fixed = f"the model itself accepts '{name}' only at {start[name]} ({self.notebook.last_rejection})"
                if not dimension.optional:
                    raise InputError(f"{fixed}; give that size in place of '{name}'")
                notes.append(fixed)
        return notes

    def _is_unvaried(self, name: str) -> bool:
        return len({each.sizes[name] for each in self.notebook.observations}) == 1

    def _try_branch(self, sizes: Sizes) -> None:
        if self.planner.unties(sizes):
            return
        if self.cost.work(sizes) <= _BRANCH_WORK and self.cost.bytes(sizes) <= 4 * LARGEST_VALUE_BYTES:
            self._try(sizes)
        else:
            where = described(sizes, self.start)
            self.notebook.unseen.append(f"{where}, where the model may take another path than the capture did")
            self.notebook.doubts.append(f"may come from a frozen branch, since {where} is too large to try")

    def roomy(self) -> None:
        """Many rows reach more of a table, and more sides of more thresholds. For a small model they cost nothing."""
        batch = next(filter(self.planner.is_batch, self.start), None)
        for rows in _ROOMY_ROWS if batch else ():
            sizes = self.planner.moved(self.start, str(batch), rows) if rows > self.start[str(batch)] else None
            if sizes and self.cost.work(sizes) - self.cost.work(self.start) <= _ROOMY_WORK and self._try(sizes):
                return

    def empty(self) -> None:
        """A cache starts empty. A size of 0 that only empties the outputs is not what a model is for."""
        planner, notebook = self.planner, self.notebook
        for name, dimension in planner.dimensions.items():
            is_cache = dimension.minimum <= 1 and not self.hints.joined.isdisjoint(planner.places[name])
            if not (dimension.may_be_empty or is_cache) or not (sizes := planner.emptied(self.start, name)):
                continue
            recipe = replace(notebook.drawer.ordinary(), label="an empty input", kind="extreme")
            observation = None if notebook.tried(sizes) else notebook.draw(recipe, sizes, count_rejection=False)
            if observation and not dimension.may_be_empty and not all(each.size for each in observation.outputs):
                notebook.forget_last()

    def nearby(self, allowance: Allowance) -> None:
        for sizes in self._nearby():
            if sizes and not self.notebook.tried(sizes) and allowance.affords(sizes) and self._try(sizes):
                allowance.charge(sizes)

    def _nearby(self) -> Iterator[Sizes | None]:
        """Each remainder by 4, each dimension as the largest, and the smallest sizes."""
        start, planner = self.start, self.planner
        lengths = [name for name in start if not planner.is_batch(name)] or list(start)
        yield from (planner.moved(start, name, start[name] + 1) for name in lengths)
        yield from (planner.moved(start, name, max(start.values()) + 5) for name in start if len(start) > 1)
        for step in (2, 3):
            yield from (planner.moved(start, name, start[name] + step) for name in lengths)
        yield from (planner.moved(start, name, size) for name in lengths for size in (2, 3))
        yield from (
            planner.moved(start, name, max(start.values())) for name in start if start[name] < max(start.values())
        )

    def unpadded(self, recipe: Recipe, allowance: Allowance) -> None:
        """Each dimension at its smallest in turn, such as a prompt or one step of a decoder; then the long sizes."""
        start, planner = self.start, self.planner
        corners = [
            planner.emptied(start, name) if dimension.may_be_empty else planner.moved(start, name, 1)
            for name, dimension in planner.dimensions.items()
        ]
        long = [each.sizes for each in self.notebook.observations if each.label == "a long input"]
        for sizes in [*filter(None, corners), *sorted(long, key=self.cost.work)]:
            if allowance.affords(sizes) and self.notebook.draw(recipe, sizes, count_rejection=False):
                allowance.charge(sizes)

    def long(self) -> None:
        names = sorted(self.start, key=self.planner.is_batch)
        lengths, left = [name for name in names if not self.planner.is_batch(name)] or names, LONG_WORK
        for index, name in enumerate(names):
            share = left / max(len(lengths) - index, 1)
            self._longest(name, allowance := Allowance(self.cost, share), name in lengths)
            left -= share - allowance.left
        edges = Allowance(self.cost, _UNPROMPTED_WORK)
        for name, edge in itertools.product(lengths, sorted(self.hints.lengths)[:_MOST_EDGES]):
            for sizes in (self._at(name, edge), self._at(name, edge + 1)):
                if (
                    sizes
                    and not self.notebook.tried(sizes)
                    and edges.affords(sizes)
                    and self._try(sizes, "a long input")
                ):
                    edges.charge(sizes)

    def _at(self, name: str, size: int) -> Sizes | None:
        """With a batch of one, which leaves the most room."""
        base = self.start
        for other in base:
            if other != name and self.planner.is_batch(other) and base[other] > 1:
                fewer = self.planner.moved(base, other, 1)
                base = fewer if fewer and self.notebook.tried(fewer) else base
        return self.planner.moved(base, name, size)

    def _longest(self, name: str, allowance: Allowance, is_length: bool) -> None:
        """The declared largest size, or one past the model's own lengths. The original may accept less."""
        dimension, start = self.planner.dimensions[name], self.start[name]
        edges = [
            edge for edge in sorted(self.hints.lengths) if is_length and start <= edge < (dimension.maximum or edge + 1)
        ]
        asked = dimension.maximum or (edges[-1] + max(edges[-1] // 8, 2) if edges else 0)
        usual_work = max(_UNPROMPTED_WORK, _UNPROMPTED_GROWTH * self.cost.work(self.start) * is_length)
        unprompted = Allowance(self.cost, min(usual_work, allowance.left))
        usual = _MANY_ROWS if self.planner.is_batch(name) and len(self.start) > 1 else _LONG
        size = max(
            self._affordable(name, asked, allowance),
            self._affordable(name, min(dimension.maximum or usual, usual), unprompted),
        )
        was_cut, reached = size < asked, False
        for _ in range(_MOST_RETREATS):
            if size <= max(each.sizes[name] for each in self.notebook.observations):
                break
            sizes = self._at(name, size)
            # Where a translator rules the size out, the original gets the last word.
            tries = [sizes] if sizes and sizes[name] == size else [self.start | {name: size}, sizes]
            tries = [each for each in tries if each and allowance.affords(each) and not self.planner.unties(each)]
            if accepted := next((each for each in tries if each and self._try(each, "a long input")), None):
                allowance.charge(accepted)
                reached = True
                break
            was_cut, size = False, max([size // 2, *(edge for edge in edges if edge < size)])
        longest = size if reached else max(each.sizes[name] for each in self.notebook.observations)
        if was_cut and (dimension.maximum or longest <= edges[-1]):
            why = f"it may be {asked}" if dimension.maximum else f"the model has lengths up to {edges[-1]}"
            self.notebook.unseen.append(f"{name} above {longest}, which would cost too much; {why}")

    def _affordable(self, name: str, wanted: int, allowance: Allowance) -> int:
        """The largest size up to `wanted`, or 0."""

        def is_too_large(size: int) -> bool:
            return not allowance.affords(self._at(name, size) or self.start | {name: size})

        sizes = range(self.start[name] + 1, min(wanted, 1 << 24) + 1)
        if not sizes or not is_too_large(sizes[-1]):
            return sizes[-1] if sizes else 0
        count = bisect.bisect_left(sizes, True, key=is_too_large)
        return sizes[count - 1] if count else 0


def _plus(sizes: Sizes, names: Iterable[str], step: int) -> Sizes:
    return sizes | {name: sizes[name] + step for name in names}
