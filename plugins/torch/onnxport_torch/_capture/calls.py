"""Finds out by calling a model whether what it changes in one call alters the results of a later one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch

from onnxport.plugin import Array
from onnxport_torch._base.call import FlatModel
from onnxport_torch._base.memory import Contents, Memory, Place
from onnxport_torch._base.running import on_trial, results_of
from onnxport_torch._base.watching import Watching
from onnxport_torch._capture.axes import Input, example_sizes, shape_at
from onnxport_torch._capture.preconditions import check_preconditions

Call = Sequence[torch.Tensor]

# Further calls: at least, at most, and in all as elements of weights and inputs.
_FEWEST_CALLS, _MOST_CALLS, _MOST_WORK = 6, 240, 2**28
_FARTHEST, _CALLS_PER_LEAP = 10**6, 3
_ROUNDING_ULPS = 128


class Trial:
    """Compares each call of a series with the same call to the model as the user gave it."""

    def __init__(self, model: FlatModel, inputs: Sequence[Input]) -> None:
        self._model, self._example = model, [each.example for each in inputs]
        self.changed: list[str] = []
        """The names of what the calls changed."""
        self._expected = self._first_call(self._example)
        self._others: list[tuple[Call, list[Array]]] = []
        for call in _other_calls(inputs):
            with contextlib.suppress(Exception):  # The model need not accept what we make up.
                self._others.append((call, self._first_call(call)))

    def _call(self, tensors: Call) -> list[Array]:
        """Every call gets the same random numbers."""
        generators = [torch.default_generator, *self._model.memory().generators]
        states = [each.get_state() for each in generators]
        try:
            with Watching(check_preconditions):
                return results_of(self._model, tensors)
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)

    def _first_call(self, tensors: Call) -> list[Array]:
        memory = self._model.memory()
        with on_trial(self._model) as written:
            before = memory.read()
            results = self._call(tensors)
            changed = memory.changes(before)
        self.changed = list(dict.fromkeys([*self.changed, *changed, *written]))
        return results

    def _differs(self, tensors: Call, expected: Sequence[Array], *, may_fail: bool = False) -> bool:
        try:
            results = self._call(tensors)
        except MemoryError:
            raise
        except Exception:
            return not may_fail
        return len(results) != len(expected) or not all(map(_same, results, expected))

    def finds_state(self) -> bool:
        example = (self._example, self._expected)
        for other in self._others:
            with on_trial(self._model):
                if any(self._differs(*call) for call in (other, example, other)):
                    return True
        with on_trial(self._model) as written:
            if any(self._differs(*call) for call in (example, *self._others, example)):
                return True
            memory = self._model.search_memory()  # The calls may have made new places.
            before = memory.read()
            if self._differs(*example):
                return True
            has_settled = not (memory.changes(before) or written or memory.iterators)
            return not has_settled and self._differs_later(memory, before)

    def _differs_later(self, memory: Memory, before: list[Contents]) -> bool:
        """Something moves with every call, and may matter only from some call on."""
        counters = [leap for place, old in zip(memory.places, before, strict=True) for leap in _counters(place, old)]
        work = sum(tensor.numel() for tensor in (*self._example, *(tensor for _, tensor in memory.tensors)))
        calls = min(max(_MOST_WORK // max(work, 1), _FEWEST_CALLS), _MOST_CALLS)
        if any(self._differs(self._example, self._expected) for _ in range(calls)):
            return True
        marks = sorted({abs(each) for each in (0, _FARTHEST, *memory.numbers) if abs(each) <= _FARTHEST * 1000})
        for mark in marks[-calls // _CALLS_PER_LEAP :] if counters else ():
            for leap in counters:
                leap(mark)
            if any(self._differs(self._example, self._expected, may_fail=True) for _ in range(_CALLS_PER_LEAP)):
                return True
        return False


def _counters(place: Place, old: Contents) -> Iterator[Callable[[float], None]]:
    """For each number or length that the last call moved, a function that moves it on to just before a mark."""
    new = place.read()

    def count_on(key: object, step: float) -> Callable[[float], None]:
        def leap(mark: float) -> None:
            contents = place.read()
            if key in contents and isinstance(now := contents[key], int | float) and (mark - step - now) * step > 0:
                place.write(contents | {key: now + (mark - step - now) // step * step})

        return leap

    def lengthen(mark: float) -> None:
        if (contents := place.read()) and mark <= _FARTHEST / 10:
            place.write(contents | dict.fromkeys(range(len(contents), int(mark) - 1), contents[len(contents) - 1]))

    for key in old.keys() & new.keys():
        if type(old[key]) in (int, float) and type(new[key]) in (int, float) and old[key] != new[key]:
            yield count_on(key, new[key] - old[key])
    if len(new) > len(old) and place.is_sequence:
        yield lengthen


def _same(result: Array, expected: Array) -> bool:
    """A cache that was filled at another size may have been rounded otherwise."""
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return False
    if result.dtype not in (np.float32, np.float64):
        return result.tobytes() == expected.tobytes()
    sizes = np.abs(expected[np.isfinite(expected)])
    rounding = _ROUNDING_ULPS * float(np.finfo(result.dtype).eps)
    return np.allclose(result, expected, rounding, rounding * float(np.median(sizes)) if sizes.size else 0, True)


def _other_calls(inputs: Sequence[Input]) -> Iterator[Call]:
    """Other values, and then other sizes."""
    generator = torch.Generator().manual_seed(0)

    def varied(example: torch.Tensor, scale: float) -> torch.Tensor:
        if example.is_floating_point() or example.is_complex():
            drawn = torch.rand(example.shape, generator=generator).to(example.device)
            return (example.to(torch.complex128 if example.is_complex() else torch.float64) * scale + drawn).to(
                example.dtype
            )
        if scale > 0:  # The model may accept no other integers.
            return example
        return ~example if example.dtype == torch.bool else (example.long() // 2).to(example.dtype)

    for scale in (2, -0.5):
        yield [varied(each.example.detach(), scale) for each in inputs]
    if sizes := example_sizes(inputs):
        for step in (1, -1):
            moved = {name: max(size + step, 1) for name, size in sizes.items()}
            yield [_resized(each, moved) for each in inputs]


def _resized(given: Input, sizes: Mapping[str, int]) -> torch.Tensor:
    tensor, shape = given.example.detach(), [max(size, 0) for size in shape_at(given, sizes)]
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for axis in given.axes:
        tensor = tensor.index_select(axis, torch.arange(shape[axis], device=tensor.device) % tensor.shape[axis])
    return tensor
