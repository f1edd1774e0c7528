"""Compares one output value by value, and keeps account of what became of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from onnxport._model.arrays import Array, is_float
from onnxport._model.findings import Finding
from onnxport._verify.judging.scales import Usual, magnitudes, subsample, typical_size, widened
from onnxport._verify.judging.tolerance import NO_NOISE, Noise, Standard, Tolerance, distance, tolerance_for

# An output that moved less than this, relative to its values, moved by rounding and not by chance.
_ROUNDING_ONLY = 1e-3
_ALL = np.ones((), bool)


@dataclass(frozen=True)
class Comparison:
    name: str
    actual: Array
    expected: Array
    error: Array
    """Each value's, before any excuse. A single infinity if the dtypes or shapes differ."""
    tolerance: Tolerance
    explained: Array = field(default_factory=lambda: ~_ALL)
    """The values whose difference has a harmless cause."""
    explanation: str | None = None
    unjudged: Mapping[str, Array] = field(default_factory=dict)
    """For each reason, the values that cannot be judged."""

    @property
    def misfit(self) -> str | None:
        if self.actual.dtype != self.expected.dtype:
            return f"its dtype is {self.actual.dtype}, expected {self.expected.dtype}"
        if self.actual.shape != self.expected.shape:
            return f"its shape is {self.actual.shape}, expected {self.expected.shape}"
        return None

    @property
    def wrong(self) -> Array:
        wrong: Array = self.error > self.tolerance.allowed
        for excused in (self.explained, *self.unjudged.values()) if wrong.any() else ():
            wrong &= ~excused
        return wrong

    @property
    def differs(self) -> bool:
        return bool(self.wrong.any())

    @property
    def severity(self) -> float:
        """The largest error that is left, in tolerances."""
        wrong = self.wrong
        with np.errstate(all="ignore"):
            return float(np.max(self.error[wrong] / self.tolerance.allowed[wrong], initial=0))

    def measured_with(self, standard: Standard, noise: Noise, usual: Usual | None) -> Comparison:
        if self.misfit or not is_float(self.expected.dtype):
            return self
        return replace(self, tolerance=tolerance_for(self.actual, self.expected, standard, noise, usual))

    def explaining(self, reason: str, values: Array = _ALL) -> Comparison:
        values = values & self.wrong
        return replace(self, explained=self.explained | values, explanation=reason) if values.any() else self

    def leaving_out(self, reason: str, values: Array = _ALL) -> Comparison:
        """A wrong dtype is wrong whatever the values are."""
        values = np.broadcast_to(values, self.error.shape)
        for earlier in self.unjudged.values():
            values = values & ~earlier
        if not values.any() or self.actual.dtype != self.expected.dtype:
            return self
        return replace(self, unjudged={**self.unjudged, reason: values | self.unjudged.get(reason, False)})

    def findings(self) -> list[Finding]:
        if self.expected.size == 0 and not self.misfit:
            return [Finding(self.name, "agrees", weak="is empty")]
        findings, judged = [], np.ones(self.error.shape, bool)
        for reason, values in self.unjudged.items():
            findings.append(
                Finding(self.name, "not judged", reason, self.expected.size if self.misfit else values.sum())
            )
            judged &= ~values
        findings = [replace(each, values=int(each.values)) for each in findings]
        if not judged.any():
            return findings
        if self.misfit:
            if self.differs:
                return [Finding(self.name, "differs", self.misfit, self.expected.size)]
            return [Finding(self.name, "agrees", self.explanation, self.expected.size)]
        with np.errstate(all="ignore"):
            used = np.divide(self.error, self.tolerance.allowed, out=np.zeros_like(self.error), where=self.error > 0)
        used[~judged | self.explained] = 0
        worst, wrong = int(np.argmax(used)), int(self.wrong.sum())
        error = float(np.max(self.error, where=judged, initial=0))
        measures = error, float(used.flat[worst]), self.tolerance.noise
        if wrong:
            return [Finding(self.name, "differs", self._describe(wrong, worst), wrong, *measures), *findings]
        weak = self._weakness(judged)
        return [Finding(self.name, "agrees", self.explanation, int(judged.sum()), *measures, weak), *findings]

    @property
    def problem(self) -> str | None:
        return self.findings()[0].reason if self.differs else None

    def _describe(self, wrong: int, worst: int) -> str:
        where = [int(index) for index in np.unravel_index(worst, self.expected.shape)]
        values = f"{self.actual.flat[worst]!s}, expected {self.expected.flat[worst]!s}"
        allowed = self.tolerance.allowed.flat[worst]
        margin = f" +/- {allowed:.2g}" if allowed and np.isfinite(self.error.flat[worst]) else ""
        return f"{wrong} of {self.error.size} values differ; the worst, at {where}, is {values}{margin}"

    def _weakness(self, judged: Array) -> str | None:
        arrays, floating = (widened(self.expected), self.tolerance.allowed, judged), is_float(self.expected.dtype)
        # One value can show that a check is not weak, so a sample usually settles it.
        return weakness(*map(subsample, arrays), floating=floating) and weakness(*arrays, floating=floating)


def compare(
    name: str, actual: Array, expected: Array, standard: Standard, noise: Noise = NO_NOISE, usual: Usual | None = None
) -> Comparison:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Comparison(name, actual, expected, np.full(1, np.inf), Tolerance(np.zeros(1), np.zeros(1)))
    if is_float(expected.dtype) and expected.size:
        tolerance = tolerance_for(actual, expected, standard, noise, usual)
        return Comparison(name, actual, expected, distance(actual, expected), tolerance)
    # float64 cannot tell large integers apart.
    error = np.where(np.atleast_1d(actual != expected), np.maximum(distance(actual, expected), 1), 0)
    return Comparison(name, actual, expected, error, Tolerance(np.zeros_like(error), np.full_like(error, 0.5)))


def weakness(expected: Array, allowed: Array, judged: Array, *, floating: bool) -> str | None:
    finite = np.isfinite(expected) & judged
    if not finite.any():
        return "is all NaN or infinite"
    values, allowed = expected[finite], allowed[finite]
    if expected.size > 1 and finite.all() and values.min() == values.max():
        return f"is {values[0]:g} everywhere"
    if not floating:
        return None
    if np.all(np.minimum(np.abs(values), np.abs(np.abs(values) - 1)) <= allowed):
        return "is saturated at 0 or 1"
    if np.all(allowed >= np.abs(values) / 4):
        return "is drowned in its own rounding noise"
    return None


def relative_error(actual: Array, expected: Array) -> float | None:
    """The largest error relative to the values, or None if shapes, NaNs or infinities differ."""
    if actual.shape != expected.shape:
        return None
    magnitude = magnitudes(expected)
    with np.errstate(all="ignore"):
        error = float(np.max(distance(actual, expected) / (magnitude + (typical_size(magnitude) or 1)), initial=0))
    return error if np.isfinite(error) else None


def differ_by_chance(first: Array, second: Array) -> bool:
    error = relative_error(first, second)
    return error is None or error > _ROUNDING_ONLY
