"""A report as one page, with no script and nothing to fetch."""

from __future__ import annotations

import importlib.resources
import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from onnxport._report.cost_page import add_cost
from onnxport._report.markup import HEIGHT, LEFT, MARGIN, WIDTH, add, number, table
from onnxport._report.report import LayerError, Report
from onnxport._report.summary import headline, rows

# The plot's logarithmic axis. Exact layers sit at the bottom, and those with other shapes or NaNs at the top.
_LOWEST, _HIGHEST = -9, 1
_LEGEND = (
    "Relative to the size of the values. A dot is the error that a layer makes by itself, on the reference's inputs; "
    "the line includes what it inherits."
)


def _plot(parent: Element, layers: Sequence[LayerError]) -> None:
    def x(index: int) -> float:
        return round(LEFT + (index + 0.5) * (WIDTH - LEFT - MARGIN) / len(layers), 1)

    def y(error: float | None) -> float:
        exponent = _HIGHEST if error is None else min(math.log10(max(error, 10.0**_LOWEST)), _HIGHEST)
        return round(MARGIN + (_HIGHEST - exponent) / (_HIGHEST - _LOWEST) * (HEIGHT - 2 * MARGIN), 1)

    svg = add(parent, "svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label="Relative error by layer")
    for exponent in range(_LOWEST, _HIGHEST + 1, 2):
        height = y(10.0**exponent)
        add(svg, "line", x1=LEFT, x2=WIDTH - MARGIN, y1=height, y2=height, class_="grid")
        add(svg, "text", f"1e{exponent}", x=LEFT - 8, y=height + 4, text_anchor="end")
    add(svg, "text", layers[0].layer[:50], x=LEFT, y=HEIGHT - 4)
    add(svg, "text", layers[-1].layer[:50], x=WIDTH - MARGIN, y=HEIGHT - 4, text_anchor="end")
    add(svg, "polyline", points=" ".join(f"{x(index)},{y(each.total)}" for index, each in enumerate(layers)))
    for index, each in enumerate(layers):
        dot = add(svg, "circle", cx=x(index), cy=y(each.own), r=5 if each.faulty else 3, class_="faulty" * each.faulty)
        add(
            dot,
            "title",
            f"{each.layer} ({each.op}): own {number(each.own, 'differs')}, total {number(each.total, 'differs')}",
        )
    if (first := next((index for index, each in enumerate(layers) if each.faulty), None)) is not None:
        anchor = "start" if first < len(layers) / 2 else "end"
        add(
            svg,
            "text",
            layers[first].layer[:60],
            x=x(first),
            y=y(layers[first].own) - 10,
            text_anchor=anchor,
            class_="faulty",
        )


def page(report: Report) -> str:
    html = Element("html", lang="en")
    head, body = add(html, "head"), add(html, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "meta", name="onnxport-format", content=1)
    add(head, "title", f"onnxport: {report.status}")
    add(head, "style", importlib.resources.files("onnxport").joinpath("_report/page.css").read_text(encoding="utf-8"))

    add(body, "h1", headline(report), class_=report.status.replace(" ", "-"))
    facts = add(body, "dl")
    for label, value in rows(report):
        add(facts, "dt", label)
        add(facts, "dd", value)
    add_cost(body, report)
    if report.layers:
        add(body, "h2", "Error by layer")
        add(body, "p", _LEGEND)
        _plot(body, report.layers)
        details = add(body, "details")
        add(details, "summary", f"All {len(report.layers)} layers")
        lines = (
            ([each.layer, each.op, number(each.own, "differs"), number(each.total, "differs")], each.faulty)
            for each in report.layers
        )
        table(details, ["layer", "op", "own error", "total error"], lines)
    if report.probes:
        add(body, "h2", "Probes")
        probes: list[tuple[Sequence[str], bool]] = []
        for probe in report.probes:
            probes += [([str(probe), probe.runtime, "", "", "", "", probe.problem], True)] if probe.problem else []
            for each in probe.outputs:
                numbers = map(number, (each.max_error, each.noise, each.tolerance_used))
                verdict = each.problem or each.ties or (each.weak and f"weak: it {each.weak}") or "agrees"
                probes.append(([str(probe), probe.runtime, each.name, *numbers, verdict], bool(each.problem)))
        table(body, ["inputs", "runtime", "output", "max error", "noise", "error / tolerance", "result"], probes)
    add(body, "h2", "Versions")
    versions = [*(f"{name} {version}" for name, version in report.versions.items()), report.reference]
    add(body, "p", ", ".join(filter(None, dict.fromkeys([*versions, *(probe.runtime for probe in report.probes)]))))
    return "<!DOCTYPE html>\n" + tostring(html, encoding="unicode", method="html")
