"""Branches and loops on conditions that are only known at run time."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxport_torch._base import private
from onnxport_torch._base.memory import Memory
from onnxport_torch._flow.places.refusal import RefusalError, Site
from onnxport_torch._flow.places.source import is_installed
from onnxport_torch._flow.recording import markers
from onnxport_torch._flow.recording.facts import Facts, formula_of
from onnxport_torch._flow.recording.heap import Heap
from onnxport_torch._flow.recording.joining import ConflictError, Join, Slot, is_free
from onnxport_torch._flow.recording.lists import as_tensor, dtype_of_number

# ONNX files are protocol buffers, whose readers stop at 100 levels. A region takes three.
DEEPEST = 24
_MOST_PASSES = 8
_UNLIMITED = 2**62
_not: Callable[[Any], Any] = torch.sym_not
RESULT = "<result>"
"""The variable that holds what a call returns."""
Action = Callable[[], object]


class RaisedError(Exception):
    """The model raises on this path, so the path is not one of the file's."""


@dataclass
class Plan:
    """What earlier attempts have shown."""

    split: set[Site] = field(default_factory=set)
    """Branches whose sides cannot be joined at once. Each side then has the statements that follow."""
    ignored: set[Site] = field(default_factory=set)
    """Branches for a size of 1 that cannot be recorded."""
    joins_none: bool | None = None
    """Whether a value may be None on some paths only. It is None until that has been tried."""
    generalises: bool = True
    """False if the model relies on a count being 1, as it is in the example."""


def negated(condition: Any) -> Any:
    return _not(condition) if isinstance(condition, torch.SymBool) else not condition


def both(first: Any, second: Any) -> Any:
    if isinstance(first, bool) or isinstance(second, bool):
        fixed, other = (first, second) if isinstance(first, bool) else (second, first)
        return other if fixed else False
    return first & second


def either(first: Any, second: Any) -> Any:
    return negated(both(negated(first), negated(second)))


class Recorder:
    def __init__(self, facts: Facts, plan: Plan, memory: Memory) -> None:
        self.facts, self.plan = facts, plan
        # The globals, closures and class attributes that the model's code names. A heap does not reach them all.
        self._shared = copy.copy(memory)
        self._shared.places = [place for place in memory.places if place.is_shared]
        self._incomparable = set(self._shared.changes(self._shared.read()))
        self._open: list[Heap] = []
        self.notes: list[str] = []
        self.sites: dict[Any, Site] = {}
        """For the symbol of each number that a region gives, that region."""
        self.for_size_one: set[Site] = set()
        """The branches that only a size of 1 takes."""
        self.failed_in: list[Site] = []
        """The branches around the last error, from the inside out."""
        self.last_site: Site | None = None
        self.escaped: Exception | None = None
        """The last error that left a region."""
        self.splittable: set[Site] = set()
        """The branches that are statements."""
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self._open)

    def own(self, items: Any) -> Any:
        """`items`, unless it is an iterator from before the present region, which could not be wound back."""
        if self._open and any(items is each for each in self._open[-1].iterators):
            raise RefusalError("an iterator that advances on some paths only", "index a list in place of it")
        return items

    def settled(self, condition: Any, site: Site) -> Any:
        """`condition` as a bool, if only one side needs to be recorded."""
        if isinstance(condition, bool):
            return condition
        known = self.facts.decided(condition)
        if known is None and (usual := self.facts.unless_one(condition)) is not None:
            self.for_size_one.add(site)
            # As in torch.export. Libraries are full of shortcuts for one token, and verification tries that size.
            is_shortcut = is_installed(site.file) and not formula_of(condition).free_symbols & self.facts.special_at_one
            known = usual if is_shortcut or site in self.plan.ignored else None
            self.notes += [f"the file has no special case for a size of 1 ({site.brief})"] * (site in self.plan.ignored)
        return condition if known is None else known

    def branch(
        self, condition: Any, sides: Sequence[Action], roots: Sequence[Any], site: Site, *, widens_zero: bool = False
    ) -> None:
        """Runs `sides[0]` if `condition`, else `sides[1]`. They may change whatever can be reached from `roots`."""
        condition = self.settled(condition, site)
        if isinstance(condition, bool):
            sides[not condition]()
            return
        self.facts.doubt(condition)
        heap, known, conditions = Heap(roots), self.facts.symbols(), (condition, negated(condition))
        states: list[list[Any]] = []
        try:
            with self._region(markers.BRANCH, [as_tensor(condition)], heap, site) as part:
                for number, side in enumerate(sides):
                    with part(number):
                        self.facts.take(conditions[number])
                        side()
                    states.append(heap.read())
                    heap.restore()
                decided = self.facts.decided if self.plan.joins_none else None
                join = Join(heap, states, known, site, widens_zero=widens_zero, decided=decided)
                # A library may give an empty result other axes, where the code that follows takes either.
                is_misshapen = RESULT in join.of_other_ranks and is_installed(site.file)
                usual = self.facts.unless_empty(condition) if is_misshapen else None
                part.is_kept = usual is None
                if part.is_kept:
                    self._choose(join.slots, condition, known, part, site)
        except RaisedError:
            self.notes.append(f"the file leaves out a check, and takes it to pass ({site.brief})")
            self.facts.take(conditions[not states])
            sides[not states]()
        else:
            if part.is_kept:
                join.apply()
            else:
                self.notes.append(f"the file has no special case for a count of 0 ({site.brief})")
                sides[not usual]()

    def _choose(self, slots: Sequence[Slot], condition: Any, known: set[Any], part: Part, site: Site) -> None:
        crossing = []
        for slot in slots:
            if all(dtype_of_number(each) == torch.bool and _needs_only(each, known) for each in slot.values):
                # A formula keeps what torch can conclude from it.
                slot.joined = either(both(condition, slot.values[0]), both(negated(condition), slot.values[1]))
            else:
                crossing.append(slot)
        sources = []
        for number in (0, 1):
            with part(number):
                sources.append([slot.packed(number) for slot in crossing])
        for slot, *pair in zip(crossing, *sources, strict=True):
            self._receive(slot, markers.cross(pair, slot.shape, markers.CHOSEN, part.region), site)

    def _receive(self, slot: Slot, tensor: torch.Tensor, site: Site) -> None:
        slot.receive(tensor)
        if slot.of_numbers and not slot.sequence:
            self.sites.update(dict.fromkeys(formula_of(slot.joined).free_symbols, site))

    def loop(self, count: Any, going: Any, body: Callable[[Any], Any], roots: Sequence[Any], site: Site) -> None:
        """Runs `body(index)` at most `count` times, or without limit for None, if `going` and while it returns true.

        The body is recorded again until the values that it changes are all carried, in shapes that fit each pass.
        """
        heap, known = Heap(roots), self.facts.symbols()
        states, start = [heap.start], [as_tensor(_UNLIMITED if count is None else count), as_tensor(going)]
        before = Join(heap, states, known, site)
        for _ in range(_MOST_PASSES):
            initial = [slot.packed(0) for slot in before.slots]
            with self._region(markers.LOOP, start, heap, site) as part:
                with part(0):
                    index = markers.cross(start[:1], [], markers.INDEX, part.region).item()
                    self.facts.take((index >= 0) & (index < (_UNLIMITED if count is None else count)))
                    carried = []
                    for slot, tensor in zip(before.slots, initial, strict=True):
                        carried.append(markers.cross([tensor], slot.shape, markers.CARRIED, part.region))
                        self._receive(slot, carried[-1], site)
                    before.apply()
                    again = body(index)
                    states.append(heap.read())
                    after = Join(heap, states, known, site)
                    if after.conflicts:
                        raise ConflictError(
                            f"a loop that changes what kind of value '{after.conflicts[0]}' is", (site,)
                        )
                    if after.outline == before.outline:
                        results = [slot.packed(-1) for slot in after.slots]
                        markers.mark([as_tensor(again)], markers.REPEAT, part.region, 0)
                if after.outline != before.outline:
                    part.is_kept, before = False, after
                    continue
                passes = count if going is True and again is True else None
                for slot, first, parameter, last in zip(after.slots, initial, carried, results, strict=True):
                    shape = _final_shape(slot.shape, first, parameter, last, passes)
                    self._receive(slot, markers.cross([parameter, last], shape, markers.FINAL, part.region), site)
            after.apply()
            return
        raise RefusalError("a loop whose variables take ever new forms", "keep its state in tensors", place=site)

    @contextlib.contextmanager
    def _region(self, kind: str, values: list[torch.Tensor], heap: Heap, site: Site) -> Iterator[Part]:
        if self.depth >= DEEPEST:
            advice = "put them one after another, or write a recursion as a loop"
            raise RefusalError(f"branches and loops that nest more than {DEEPEST} deep", advice, place=site)
        for tensor in heap.tensors:  # The region may write to it.
            private.forget_constant(tensor)
        part = Part(next(self._numbers), values, self.facts)
        markers.mark(values, kind, part.region, 0)
        self._open.append(heap)
        shared = self._shared.read()
        try:
            yield part
        except Exception as error:
            part.is_kept, self.escaped = False, error
            self.failed_in += [site] * (not isinstance(error, RaisedError))
            if kind == markers.LOOP and isinstance(error, RaisedError):
                raise RefusalError("a loop whose every pass raises", "check with assert", place=site) from None
            raise
        finally:
            self._open.pop()
            self.last_site = site
            heap.restore()
            markers.mark(values, markers.END if part.is_kept else markers.DROP, part.region, 0)
        if names := set(self._shared.changes(shared)) - self._incomparable:
            advice = "keep that value in a variable, or in an attribute of a layer"
            raise RefusalError(f"a change to '{min(names)}' on some paths only", advice, place=site)


@dataclass
class Part:
    """Calling it with the number of a part gives the context in which ops belong to that part."""

    region: int
    anchor: list[torch.Tensor]
    facts: Facts
    is_kept: bool = True

    @contextlib.contextmanager
    def __call__(self, number: int) -> Iterator[None]:
        markers.mark(self.anchor, markers.ENTER, self.region, number)
        try:
            with self.facts.region():
                yield
        finally:
            markers.mark(self.anchor, markers.LEAVE, self.region, number)


def _needs_only(number: Any, known: set[Any]) -> bool:
    return bool(formula_of(number).free_symbols <= known)


def _final_shape(
    shape: list[Any], initial: torch.Tensor, carried: torch.Tensor, result: torch.Tensor, passes: Any
) -> list[Any]:
    """A size that grows by the same amount in each of a known number of passes is known after them."""
    final = list(shape)
    for axis, size in enumerate(shape):
        if is_free(size) and passes is not None:
            growth = formula_of(result.shape[axis]) - formula_of(carried.shape[axis])
            if growth.is_Integer and growth >= 0:
                final[axis] = initial.shape[axis] + int(growth) * passes
    return final
