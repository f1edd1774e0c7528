"""Turns rows of a table into translators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from onnxport import translates
from onnxport.plugin import Translator, translators_in


def rows(template: Callable[..., Any], table: Mapping[str, Any], ignores: Collection[str] = ()) -> list[Translator]:
    """A translator `template(entry, op, ...)` for each entry, whose key names aten ops, with spaces between."""
    return translators_in(
        [
            translates(*(f"aten::{name}" for name in names.split()), ignores=ignores)(
                functools.partial(template, entry)
            )
            for names, entry in table.items()
        ]
    )
