"""Runs the reference on the probes: the user's inputs, and drawn ones at several sizes."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Reference
from onnxport._model.errors import InputError, RejectedInputError
from onnxport._model.facts import Facts
from onnxport._model.inputs import Dynamic
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.comparison import relative_error
from onnxport._verify.data import fit_data, sizes_of
from onnxport._verify.distribution import runs_needed
from onnxport._verify.draws import DISTRIBUTIONS, Drawer, Inputs, nudge
from onnxport._verify.sizes import SizePlanner, Sizes

logger = logging.getLogger("onnxport")

_STARTS_TRIED = 9
_SHAKE_ULPS = 64
# An output that moved less than this, relative to its values, moved by rounding and not by chance.
_ROUNDING_ONLY = 1e-3


def differ_by_chance(first: Array, second: Array) -> bool:
    error = relative_error(first, second)
    return error is None or error > _ROUNDING_ONLY


@dataclass
class Observation:
    """What the reference gave for one set of inputs, and gives when only the rounding changes."""

    label: str
    inputs: Inputs
    sizes: Sizes
    outputs: list[Array]
    noisy: list[list[Array]] = field(default_factory=list)
    shaken: list[list[Array]] = field(default_factory=list)
    reference: Reference | None = None
    unrepeatable: list[int] | None = None
    """The positions of the outputs that changed when nothing else did, once that has been tried."""
    is_second_opinion: bool = False

    def according_to(self, second: Reference) -> Observation | None:
        """The same probe with other kernels of the framework, if they take it."""
        logger.info("Running %s", second.description)
        try:
            outputs = second.run(self.inputs)
        except (RejectedInputError, NotVerifiedError):
            return None
        return Observation(self.label, self.inputs, self.sizes, outputs, reference=second, is_second_opinion=True)

    def find_unrepeatable(self) -> None:
        if self.unrepeatable is None and self.reference is not None:
            pairs = enumerate(zip(self.reference.run(self.inputs), self.outputs, strict=True))
            self.unrepeatable = [index for index, pair in pairs if differ_by_chance(*pair)]

    def measure_noise(self, runs: int) -> None:
        if self.reference is None:
            return
        run_precise, run_nudged = (getattr(self.reference, name, None) for name in ("run_precise", "run_nudged"))
        with contextlib.suppress(RejectedInputError):
            if not self.noisy and run_precise and (precise := run_precise(self.inputs)) is not None:
                self.noisy.append(precise)
            for seed in range(len(self.noisy), runs):
                inputs = nudge(self.inputs, 2 * seed)
                self.noisy.append(run_nudged(inputs, seed) if run_nudged else self.reference.run(inputs))

    def shake(self, runs: int) -> None:
        if self.reference is None:
            return
        with contextlib.suppress(RejectedInputError):
            for seed in range(len(self.shaken), runs):
                self.shaken.append(self.reference.run(nudge(self.inputs, seed, _SHAKE_ULPS)))

    def is_random(self, index: int) -> bool:
        """Whether the reference's output at `index` changes from run to run."""
        output = self.outputs[index]
        if self.reference is None:
            return any(differ_by_chance(run[index], output) for run in self.noisy)
        reruns = (self.reference.run(self.inputs)[index] for _ in range(runs_needed(output)))
        return any(relative_error(rerun, output) != 0 for rerun in reruns)


@dataclass
class Prober:
    reference: Reference
    inputs: Sequence[ir.Value]
    dynamic: Mapping[str, Dynamic]
    facts: Facts
    example: Mapping[str, Array]
    data: Sequence[Mapping[str, Array]]
    seed: int
    notes: list[str]
    doubtful_sizes: Callable[[], Iterable[Mapping[str, int]]] = list
    thorough: bool = False

    def observations(self, wants_more: Callable[[], bool]) -> Iterator[Observation]:
        """The standard probes, then further distributions for as long as `wants_more`."""
        given = [("your data", fit_data(each, self.inputs)) for each in self.data]
        if not given and self.example and self.example.keys() >= {value.name for value in self.inputs}:
            given = [("example inputs", {str(value.name): self.example[str(value.name)] for value in self.inputs})]
        planner = SizePlanner(self.inputs, self.dynamic, self.facts.requirements)
        drawer = Drawer(self.inputs, self.facts.index_ranges, given[0][1] if given else self.example, self.seed)
        accepted: list[Sizes] = []
        rejection = ""

        def attempt(sizes: Sizes, distribution: str) -> Iterator[Observation]:
            nonlocal rejection
            try:
                observation = self._observe(distribution, drawer.draw(sizes, distribution), sizes)
            except RejectedInputError as error:
                rejection = str(error)
            else:
                accepted.append(sizes)
                yield observation

        def unvaried(name: str) -> bool:
            return len({sizes[name] for sizes in accepted}) == 1

        for label, inputs in given:
            accepted.append(sizes_of(inputs, self.inputs, self.dynamic))
            yield self._observe(label, inputs, accepted[-1])
        for sizes in itertools.islice(planner.starts(), 0 if given else _STARTS_TRIED):
            yield from attempt(sizes, "normal")
            if accepted:
                break
        if not accepted:
            hint = "give a size that fits, as in height=224" if planner.dimensions else "check the input shapes"
            raise InputError(f"the model rejects the inputs: {rejection}; {hint}, or pass real inputs with --data")

        start = accepted[0]
        distributions = itertools.cycle(["wide normal", "normal"])
        for sizes in planner.variations(start):
            yield from attempt(sizes, next(distributions))
        for doubtful in self.doubtful_sizes():
            if (sizes := {name: doubtful.get(name, size) for name, size in start.items()}) not in accepted:
                yield from attempt(sizes, "normal")
        for sizes in planner.forbidden(start):
            yield from attempt(sizes, "normal")
        self.notes += planner.restrictions()
        for name, dimension in planner.dimensions.items():
            for wanted in (start[name] + 1, start[name] * 2, start[name] + 32, start[name] // 2):
                if unvaried(name) and (moved := planner.moved(start, name, wanted)):
                    yield from attempt(moved, "normal")
            if rejection and unvaried(name) and planner.moved(start, name, start[name] + 1):
                fixed = f"the model itself accepts '{name}' only at {start[name]} ({rejection})"
                if not dimension.optional:
                    raise InputError(f"{fixed}; give that size in place of '{name}'")
                self.notes.append(fixed)

        if self.data and not planner.dimensions and not wants_more():
            return
        untried = list(DISTRIBUTIONS)[2 if len(accepted) > 1 else 0 if given else 1 :]
        for distribution in untried if self.inputs else ():
            if len(accepted) >= 2 and not wants_more():
                break
            yield from attempt(start, distribution)
        # Only large values reach a far threshold, such as a clip at 6. Half precision would overflow on them.
        if self.inputs and self.thorough:
            for distribution in ("very wide normal", "wide normal", "very wide normal"):
                yield from attempt(max(accepted, key=lambda sizes: sum(sizes.values())), distribution)

    def _observe(self, label: str, inputs: Inputs, sizes: Sizes) -> Observation:
        logger.info("Running %s", self.reference.description)
        return Observation(label, inputs, sizes, self.reference.run(inputs), reference=self.reference)
