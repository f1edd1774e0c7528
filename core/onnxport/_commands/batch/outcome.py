"""What became of each model, as a table, JSON and JUnit XML."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from onnxport._report.printable import printable

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    """verified, exported (without verification), mismatch, bad input, unsupported, not verified, crashed, timed out."""
    exit_code: int = 0
    message: str = ""
    seconds: float = 0
    unchanged: bool = False
    """Whether an earlier run's result still held."""
    files: list[str] = field(default_factory=list)
    """What the model was read from."""
    report: dict[str, Any] | None = None


def tally(outcomes: Sequence[Outcome]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(each.status for each in outcomes).most_common())
    unchanged = sum(each.unchanged for each in outcomes)
    return f"{len(outcomes)} models: {counts}" + f" ({unchanged} unchanged)" * bool(unchanged)


def to_table(outcomes: Sequence[Outcome]) -> str:
    width = max(len(each.name) for each in outcomes)
    lines = [
        f"{each.name:<{width}}  {each.status:<12}  {'unchanged' if each.unchanged else f'{each.seconds:.1f} s':>9}  "
        + " ".join(each.message.split())
        for each in sorted(outcomes, key=lambda each: each.exit_code > 0)
    ]
    return printable("\n".join([*map(str.rstrip, lines), tally(outcomes)]))


def to_json(outcomes: Sequence[Outcome]) -> str:
    return json.dumps({"format": FORMAT_VERSION, "models": list(map(dataclasses.asdict, outcomes))}, indent=2)


def to_junit(outcomes: Sequence[Outcome]) -> str:
    kinds = ["" if not each.exit_code else "failure" if each.status == "mismatch" else "error" for each in outcomes]
    counts = {"tests": len(kinds), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    suites = Element("testsuites")
    suite = SubElement(suites, "testsuite", {name: str(count) for name, count in counts.items()}, name="onnxport")
    SubElement(SubElement(suite, "properties"), "property", name="format", value=str(FORMAT_VERSION))
    for each, kind in zip(outcomes, kinds, strict=True):
        case = SubElement(
            suite, "testcase", classname="onnxport", name=printable(each.name), time=f"{each.seconds:.3f}"
        )
        if kind:
            SubElement(case, kind, type=each.status, message=printable(each.message))
    return tostring(suites, encoding="unicode")
