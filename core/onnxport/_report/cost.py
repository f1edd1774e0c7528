"""What a lossy export cost and gained, as lines of the summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from onnxport._model.findings import Measured
from onnxport._report.report import Narrowing, Report

_NAMES_SHOWN = 4


def is_judged_by_budget(report: Report) -> bool:
    """Its values are then close to the original's, and were held to no tolerance."""
    outputs = (output for probe in report.probes for output in probe.outputs)
    return bool(report.measures) and all(each.tolerance_used is None for each in outputs)


def cost_rows(report: Report) -> Iterator[tuple[str, str]]:
    if narrowing := report.narrowing:
        yield from _layer_rows(narrowing)
    yield from (("cost", str(each)) for each in _worst(report.measures) if each.holds)
    if narrowing and narrowing.bytes_after:
        before, after = narrowing.bytes_before, narrowing.bytes_after
        yield "size", f"{_bytes(after)} of weights, {after / max(before, 1):.2f} of the {_bytes(before)} before"
    if narrowing and narrowing.speedup:
        yield "speed", f"{narrowing.speedup:.2f} times as fast as the exact graph on this machine"


def _layer_rows(narrowing: Narrowing) -> Iterator[tuple[str, str]]:
    if counts := Counter(each.precision for each in narrowing.layers):
        yield "layers", "; ".join(f"{count} in {precision}" for precision, count in counts.most_common())
    if kept := sorted((each for each in narrowing.layers if each.kept), key=lambda each: -(each.cost or 0)):
        names = ", ".join(f"'{each.layer}'" for each in kept[:_NAMES_SHOWN])
        yield "kept", f"more precise: {names}" + f" and {len(kept) - _NAMES_SHOWN} more" * (len(kept) > _NAMES_SHOWN)


def _worst(measures: list[Measured]) -> list[Measured]:
    """For each measure, the first output and the one that fares worst. A decoder has dozens."""
    chosen: list[Measured] = []
    for name in dict.fromkeys(each.name for each in measures):
        alike = [each for each in measures if each.name == name]
        worst = (min if alike[0].higher_is_better else max)(alike, key=lambda each: each.value)
        chosen += dict.fromkeys([alike[0], worst])
    return chosen


def _bytes(count: int) -> str:
    unit, size = next(
        (unit, size) for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if count >= size or size == 1e3
    )
    return f"{count / size:.3g} {unit}"
