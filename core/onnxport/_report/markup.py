"""The elements that a report's page is made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement

from onnxport._report.printable import printable

# Of a plot.
WIDTH, HEIGHT, LEFT, MARGIN = 900, 280, 56, 24


def add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    """Everything enters the page through here, as text that the serialiser escapes."""
    named = {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = text and printable(text)
    return element


def number(value: float | None, absent: str = "") -> str:
    return absent if value is None else f"{value:.2g}"


def table(
    parent: Element, heads: Sequence[str], lines: Iterable[tuple[Sequence[str], bool]], mark: str = "faulty"
) -> None:
    element = add(add(parent, "div", class_="scroll"), "table")
    header = add(element, "tr")
    for head in heads:
        add(header, "th", head)
    for cells, is_marked in lines:
        row = add(element, "tr", class_=mark * is_marked)
        for cell in cells:
            add(row, "td", cell)
