"""Judges a lossy model by what it costs in a task's own measure."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._model.arrays import Array, is_float
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.findings import Finding, Findings, Trial
from onnxport._model.options import several
from onnxport._model.recording import Observation
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.judging.comparison import compare
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.sides.candidate import Candidate, one_line

Budget = Mapping[str, float]

_ALL_PROBES = Observation("all probes together", {}, {}, [])


def _cosine(actual: Array, expected: Array) -> Array:
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    cosine = np.where(norms != 0, (actual * expected).sum(1) / norms, 0)
    return np.where((actual == expected).all(1), 1, cosine)


def _top1(actual: Array, expected: Array) -> Array:
    return np.where(np.isnan(actual).any(1), 0.0, actual.argmax(1) == expected.argmax(1))


def _kl(actual: Array, expected: Array) -> Array:
    """Rows that the original gives as probabilities are taken as such, and all others as logits."""
    if expected.min() >= 0 and np.allclose(expected.sum(1), 1, atol=1e-2):
        actual, expected = (np.log(np.maximum(each, 1e-30)) for each in (actual, expected))
    ours, theirs = (each - np.logaddexp.reduce(each, 1, keepdims=True) for each in (actual, expected))
    divergence: Array = (np.exp(theirs) * (theirs - ours)).sum(1)
    return divergence


@dataclass(frozen=True)
class _Measure:
    of_rows: Callable[[Array, Array], Array]
    higher_is_better: bool
    first_output_only: bool


_MEASURES = {
    "cosine": _Measure(_cosine, True, False),
    "top1": _Measure(_top1, True, True),
    "kl": _Measure(_kl, False, True),
}


def parse_budget(given: Budget | str | Iterable[str]) -> dict[str, float]:
    if isinstance(given, Mapping):
        given = [f"{name}={limit}" for name, limit in given.items()]
    texts = several(given) if isinstance(given, Iterable) else [given]
    budget = {}
    for text in (part for each in texts for part in str(each).split(",")):
        name, _, number = (word.strip().lower() for word in text.partition("="))
        limit = math.nan
        with contextlib.suppress(ValueError):
            limit = float(number)
        if name not in _MEASURES or not 0 <= limit <= (1 if _MEASURES[name].higher_is_better else 1e6):
            raise InputError(f"'{text}' is not a budget; write one such as cosine=0.99, top1=0.98 or kl=0.1")
        budget[name] = limit
    return budget


def judge_by_budget(
    candidate: Candidate, observations: Sequence[Observation], names: Sequence[str], budget: Budget
) -> Findings:
    """Each measure is a mean over the rows of all the probes. A row is an output's last axis."""
    rows: dict[tuple[str, str], list[Array]] = {}
    trials = []
    for observation in observations:
        trials.append(Trial(observation, candidate.description, _measure(candidate, observation, names, budget, rows)))
        if trials[-1].differs:
            return Findings(trials=trials)
    source = "your data" if all(each.kind == "given" for each in observations) else "drawn inputs, not real ones"
    exceeded, notes = [], []
    for (output, name), values in rows.items():
        mean, limit = float(np.concatenate(values).mean()), budget[name]
        cost = f"{name} is {mean:.6g} over {sum(map(len, values)):,} rows of {source}; the budget is {limit:g}"
        if mean >= limit if _MEASURES[name].higher_is_better else mean <= limit:
            notes.append(f"output '{output}': {cost}")
        else:
            exceeded.append(Finding(output, "differs", cost))
    if exceeded:
        trials.append(Trial(_ALL_PROBES, candidate.description, exceeded))
    unmeasured = sorted(budget.keys() - {name for _, name in rows})
    gaps = [Finding(None, "not judged", f"no output has rows of floats to measure {name} on") for name in unmeasured]
    return Findings(trials=trials, general=gaps, notes=notes)


def exceeds_budget(findings: Findings) -> bool:
    """Such a failure is one of all the probes together, so there is no single probe to look into."""
    return findings.failure is not None and findings.failure.observation is _ALL_PROBES


def _measure(
    candidate: Candidate,
    observation: Observation,
    names: Sequence[str],
    budget: Budget,
    rows: dict[tuple[str, str], list[Array]],
) -> list[Finding]:
    try:
        outputs = list(zip(names, candidate.run(observation.inputs), observation.outputs, strict=True))
    except (UnsupportedError, NotVerifiedError, MemoryError):
        raise
    except Exception as error:
        return [Finding(None, "differs", f"it does not run: {one_line(error)}")]
    findings = []
    for index, (output, actual, expected) in enumerate(outputs):
        comparison = compare(output, actual, expected, Standard())
        measures = [name for name in budget if not (index and _MEASURES[name].first_output_only)]
        if comparison.misfit:
            findings += comparison.findings()
            continue
        width = expected.shape[-1] if expected.ndim and expected.size else 1
        ours, theirs = (np.asarray(each, np.float64).reshape(-1, width) for each in (actual, expected))
        defined = np.isfinite(theirs).all(1)
        if not (measures and is_float(expected.dtype) and width > 1 and defined.any()):
            findings.append(Finding(output, "not judged", "no measure of the budget applies to them", expected.size))
            continue
        for name in measures:
            with np.errstate(all="ignore"):
                rows.setdefault((output, name), []).append(_MEASURES[name].of_rows(ours[defined], theirs[defined]))
        largest = float(comparison.error.reshape(-1, width)[defined].max())
        findings.append(Finding(output, "agrees", None, int(defined.sum()) * width, largest))
    return findings
