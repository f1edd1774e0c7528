"""The part of a report's page that shows what a lossy export costs, and in which layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from onnxport._report.markup import HEIGHT, LEFT, MARGIN, WIDTH, add, number, table
from onnxport._report.report import LayerCost, Narrowing, Report

_MOST_DECADES = 6
_UNITS = {"cosine": "1 less the cosine", "top1": "the share of changed labels", "kl": "KL divergence"}
_HEADS = ["layer", "op", "weights", "written in", "cost alone", "own error"]


def add_cost(body: Element, report: Report) -> None:
    if report.measures:
        add(body, "h2", "Cost")
        lines = (
            (
                [each.output, each.name, f"{each.value:.6g}", _limit(each.limit), f"{each.rows:,}", each.data],
                not each.holds,
            )
            for each in report.measures
        )
        table(body, ["output", "measure", "value", "budget", "rows", "measured on"], lines)
    if report.narrowing and report.narrowing.layers:
        _add_layers(body, report.narrowing)


def _limit(limit: float | None) -> str:
    return "" if limit is None else f"{limit:.12g}"


def _add_layers(body: Element, narrowing: Narrowing) -> None:
    layers = narrowing.layers
    add(body, "h2", "Cost by layer")
    if narrowing.measure:
        unit = _UNITS.get(narrowing.measure, "the squared relative error")
        legend = f"A bar is what the output loses when that layer alone is in {narrowing.way}, as {unit}."
    else:
        legend = f"A bar is an estimate of the layer's own error in {narrowing.way}, relative to its output."
    heights = [each.cost if narrowing.measure else each.error for each in layers]
    if any(each is not None for each in heights):
        add(body, "p", f"{legend} The layers in amber were kept more precise.")
        _plot(body, layers, [math.inf if each is None else each for each in heights])
    if kept := [each for each in layers if each.kept]:
        add(body, "h2", "Kept more precise")
        table(body, _HEADS, ((_cells(each), False) for each in kept))
    details = add(body, "details")
    add(details, "summary", f"All {len(layers)} layers")
    table(details, _HEADS, ((_cells(each), each.kept) for each in layers), "kept")


def _cells(layer: LayerCost) -> list[str]:
    return [layer.layer, layer.op, f"{layer.weights:,}", layer.precision, number(layer.cost), number(layer.error)]


def _plot(parent: Element, layers: Sequence[LayerCost], heights: Sequence[float]) -> None:
    """The axis is logarithmic. A layer that breaks the output reaches its top."""
    exponents = [math.log10(each) for each in heights if 0 < each < math.inf] or [0]
    top = math.floor(max(exponents)) + 1
    bottom = max(math.ceil(min(exponents)) - 1, top - _MOST_DECADES)

    def y(height: float) -> float:
        exponent = min(math.log10(max(height, 10.0**bottom)), top)
        return round(MARGIN + (top - exponent) / (top - bottom) * (HEIGHT - 2 * MARGIN), 1)

    svg = add(parent, "svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label="Cost by layer")
    for exponent in range(bottom, top + 1):
        level = y(10.0**exponent)
        add(svg, "line", x1=LEFT, x2=WIDTH - MARGIN, y1=level, y2=level, class_="grid")
        add(svg, "text", f"1e{exponent}", x=LEFT - 8, y=level + 4, text_anchor="end")
    add(svg, "text", layers[0].layer[:50], x=LEFT, y=HEIGHT - 4)
    add(svg, "text", layers[-1].layer[:50], x=WIDTH - MARGIN, y=HEIGHT - 4, text_anchor="end")
    pitch = (WIDTH - LEFT - MARGIN) / len(layers)
    for index, (layer, height) in enumerate(zip(layers, heights, strict=True)):
        place = {"x": round(LEFT + (index + 0.1) * pitch, 2), "width": round(0.8 * pitch, 2), "y": y(height)}
        bar = add(svg, "rect", None, **place, height=round(y(0) - y(height) + 1, 1), class_="kept" * layer.kept)
        add(bar, "title", f"{layer.layer} ({layer.op}): {number(height)}; written in {layer.precision}")
