"""A report as one page, with no script and nothing to fetch."""

from __future__ import annotations

import importlib.resources
import math
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from onnxport._report.printable import printable
from onnxport._report.report import LayerError, Report
from onnxport._report.summary import headline, rows

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 900, 280, 56, 24
# The plot's logarithmic axis. Exact layers sit at the bottom, and those with other shapes or NaNs at the top.
_LOWEST, _HIGHEST = -9, 1
_LEGEND = (
    "Relative to the size of the values. A dot is the error that a layer makes by itself, on the reference's inputs; "
    "the line includes what it inherits."
)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    """Everything enters the page through here, as text that the serialiser escapes."""
    named = {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = text and printable(text)
    return element


def _number(value: float | None, absent: str = "") -> str:
    return absent if value is None else f"{value:.2g}"


def _table(parent: Element, heads: Sequence[str], lines: Iterable[tuple[Sequence[str], bool]]) -> None:
    table = _add(_add(parent, "div", class_="scroll"), "table")
    header = _add(table, "tr")
    for head in heads:
        _add(header, "th", head)
    for cells, faulty in lines:
        row = _add(table, "tr", class_="faulty" if faulty else "")
        for cell in cells:
            _add(row, "td", cell)


def _plot(parent: Element, layers: Sequence[LayerError]) -> None:
    def x(index: int) -> float:
        return round(_LEFT + (index + 0.5) * (_WIDTH - _LEFT - _MARGIN) / len(layers), 1)

    def y(error: float | None) -> float:
        exponent = _HIGHEST if error is None else min(math.log10(max(error, 10.0**_LOWEST)), _HIGHEST)
        return round(_MARGIN + (_HIGHEST - exponent) / (_HIGHEST - _LOWEST) * (_HEIGHT - 2 * _MARGIN), 1)

    svg = _add(parent, "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Relative error by layer")
    for exponent in range(_LOWEST, _HIGHEST + 1, 2):
        height = y(10.0**exponent)
        _add(svg, "line", x1=_LEFT, x2=_WIDTH - _MARGIN, y1=height, y2=height, class_="grid")
        _add(svg, "text", f"1e{exponent}", x=_LEFT - 8, y=height + 4, text_anchor="end")
    _add(svg, "text", layers[0].layer[:50], x=_LEFT, y=_HEIGHT - 4)
    _add(svg, "text", layers[-1].layer[:50], x=_WIDTH - _MARGIN, y=_HEIGHT - 4, text_anchor="end")
    _add(svg, "polyline", points=" ".join(f"{x(index)},{y(each.total)}" for index, each in enumerate(layers)))
    for index, each in enumerate(layers):
        dot = _add(svg, "circle", cx=x(index), cy=y(each.own), r=5 if each.faulty else 3, class_="faulty" * each.faulty)
        _add(
            dot,
            "title",
            f"{each.layer} ({each.op}): own {_number(each.own, 'differs')}, total {_number(each.total, 'differs')}",
        )
    if (first := next((index for index, each in enumerate(layers) if each.faulty), None)) is not None:
        anchor = "start" if first < len(layers) / 2 else "end"
        _add(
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
    head, body = _add(html, "head"), _add(html, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "meta", name="onnxport-format", content=1)
    _add(head, "title", f"onnxport: {report.status}")
    _add(head, "style", importlib.resources.files("onnxport").joinpath("_report/page.css").read_text(encoding="utf-8"))

    _add(body, "h1", headline(report), class_=report.status.replace(" ", "-"))
    facts = _add(body, "dl")
    for label, value in rows(report):
        _add(facts, "dt", label)
        _add(facts, "dd", value)
    if report.layers:
        _add(body, "h2", "Error by layer")
        _add(body, "p", _LEGEND)
        _plot(body, report.layers)
        details = _add(body, "details")
        _add(details, "summary", f"All {len(report.layers)} layers")
        lines = (
            ([each.layer, each.op, _number(each.own, "differs"), _number(each.total, "differs")], each.faulty)
            for each in report.layers
        )
        _table(details, ["layer", "op", "own error", "total error"], lines)
    if report.probes:
        _add(body, "h2", "Probes")
        probes: list[tuple[Sequence[str], bool]] = []
        for probe in report.probes:
            probes += [([str(probe), probe.runtime, "", "", "", "", probe.problem], True)] if probe.problem else []
            for each in probe.outputs:
                numbers = map(_number, (each.max_error, each.noise, each.tolerance_used))
                verdict = each.problem or each.ties or (each.weak and f"weak: it {each.weak}") or "agrees"
                probes.append(([str(probe), probe.runtime, each.name, *numbers, verdict], bool(each.problem)))
        _table(body, ["inputs", "runtime", "output", "max error", "noise", "error / tolerance", "result"], probes)
    _add(body, "h2", "Versions")
    versions = [*(f"{name} {version}" for name, version in report.versions.items()), report.reference]
    _add(body, "p", ", ".join(filter(None, dict.fromkeys([*versions, *(probe.runtime for probe in report.probes)]))))
    return "<!DOCTYPE html>\n" + tostring(html, encoding="unicode", method="html")
