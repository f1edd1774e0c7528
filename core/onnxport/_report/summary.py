"""A report as a few lines of text."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from onnxport._report.cost import cost_rows, is_judged_by_budget
from onnxport._report.printable import printable
from onnxport._report.report import Diagnosis, Report

_STYLES = {"verified": "bold green", "mismatch": "bold red", "not verified": "bold yellow", "skipped": "bold yellow"}
_MOST_ROWS = 8
_STAGES = {
    "original": "the original model, which is not repeatable",
    "capture": "the capture of the source model",
    "translation": "the translation",
    "runtime": "the runtime",
    "file": "the ONNX file",
    "second model": "the second model",
    "link": "a link between the graphs and the task",
    "unknown": "not found",
}


def summary(report: Report) -> Text:
    text = Text.assemble((headline(report), _STYLES[report.status]))
    for label, value in rows(report):
        text.append(f"\n  {label:<12}", "yellow" if label in ("weak", "note", "not seen") else "dim").append(
            printable(value)
        )
    return text


def headline(report: Report) -> str:
    if report.status == "verified":
        within = " within a budget" * is_judged_by_budget(report)
        return printable(f"Verified against {report.reference}{within}") + ", but weakly" * bool(report.weak_outputs)
    if report.status == "mismatch" and not any(probe.problems for probe in report.probes):
        return "Mismatch: the file failed before its outputs could be compared"
    if report.status == "mismatch":
        return printable(f"Mismatch: the outputs differ from those of {report.reference or 'the source model'}")
    return printable(f"Model not verified: {report.reason or 'verification was turned off'}")


def _first_few(label: str, values: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((label, value) for value in values[:_MOST_ROWS])
    if len(values) > _MOST_ROWS:
        yield label, f"and {len(values) - _MOST_ROWS} more"


def rows(report: Report) -> Iterator[tuple[str, str]]:
    if report.path:
        yield "file", report.path + f" (opset {report.opset})" * (report.opset is not None)
    yield from _first_few("input", list(map(str, report.inputs)))
    yield from _first_few("output", list(map(str, report.outputs)))
    if report.status == "mismatch":
        yield from _mismatch_rows(report)
    if len(report.devices) > 1 or report.status != "mismatch":
        yield from _runtime_rows(report)
    if report.status != "mismatch":
        yield from _agreement_rows(report)
    yield from cost_rows(report)
    by_route = defaultdict(list)
    for route in report.routes:
        if route.route != "translator":
            by_route[route.route].append(route.op)
    yield from (("fallback", f"{route}: {', '.join(ops)}") for route, ops in by_route.items())
    shown = set(map(str, report.measures))
    yield from _first_few("note", [note for note in report.notes if note not in shown])


def _few(sizes: list[int]) -> str:
    if len(sizes) <= _MOST_ROWS:
        return ", ".join(map(str, sizes))
    return f"{len(sizes)} sizes from {sizes[0]} to {sizes[-1]}"


def _runtime_rows(report: Report) -> Iterator[tuple[str, str]]:
    for runtime in dict.fromkeys(probe.runtime for probe in report.probes):
        probes = [probe for probe in report.probes if probe.runtime == runtime]
        if problem := next((problem for probe in probes for problem in probe.problems), None):
            yield "runtime", f"{runtime}: {problem}"
            continue
        sizes = defaultdict(set)
        for name, size in (item for probe in probes for item in probe.sizes.items()):
            sizes[name].add(size)
        tried = "".join(f"; {name} = {_few(sorted(each))}" for name, each in sizes.items())
        yield "runtime", f"{runtime}, {len(probes)} probe{'s' * (len(probes) > 1)}{tried}"
        if len(devices := report.devices.get(runtime, {})) > 1:
            yield "devices", ", ".join(f"{len(nodes)} nodes on {device}" for device, nodes in devices.items())


def _agreement_rows(report: Report) -> Iterator[tuple[str, str]]:
    results = [output for probe in report.probes for output in probe.outputs]
    if report.compared and not is_judged_by_budget(report):
        kinds = dict.fromkeys(probe.label for probe in report.probes if probe.outputs)
        extreme = [label for label in kinds if label in report.extreme_probes]
        among = f", also on extreme inputs ({', '.join(extreme[:3])}{', ...' * (len(extreme) > 3)})" * bool(extreme)
        yield "compared", f"{report.compared:,} values agree{among}"
    if report.max_error is not None:
        where = " on ordinary inputs" * bool(report.extreme_probes)
        unjudged = " in a single value; the budget limits the cost below, not this" * is_judged_by_budget(report)
        yield "max error", f"{report.max_error:.2g}{where}{unjudged}"
    yield from _first_few("ties", list(dict.fromkeys(f"'{each.name}': {each.ties}" for each in results if each.ties)))
    yield from _first_few("not judged", [f"{count:,} values: {why}" for why, count in report.not_judged.items()])
    yield from _first_few("not seen", report.unseen)
    weak = [f"'{name}' {reason}; give real inputs with --data" for name, reason in report.weak_outputs.items()]
    yield from _first_few("weak", weak)


def _mismatch_rows(report: Report) -> Iterator[tuple[str, str]]:
    failed = next((probe for probe in report.probes if probe.problems), None)
    if failed is None:
        yield "problem", str(report.reason)
    else:
        yield "probe", f"{failed}, on {failed.runtime}"
        yield from _first_few("problem", failed.problems)
    if report.diagnosis:
        yield from _diagnosis_rows(report.diagnosis)


def _diagnosis_rows(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    if diagnosis.layer:
        attributes = ", ".join(f"{name}={value}" for name, value in diagnosis.attributes.items())
        yield "first fault", f"layer '{diagnosis.layer}': {diagnosis.op}" + f"({attributes})" * bool(attributes)
    if diagnosis.location:
        yield "wrong link" if diagnosis.stage == "link" else "source", diagnosis.location
    stage = f"the pass '{diagnosis.pass_name}'" if diagnosis.stage == "pass" else _STAGES[diagnosis.stage]
    yield "cause", stage + (f" by the plugin '{diagnosis.plugin}'" if diagnosis.stage == "translation" else "")
    yield "evidence", diagnosis.detail
    if diagnosis.reproducer:
        yield "reproduce", f"onnxport replay {shlex.quote(diagnosis.reproducer)}"
