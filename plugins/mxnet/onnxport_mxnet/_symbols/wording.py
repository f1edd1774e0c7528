"""Pieces of error messages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_NAMES_SHOWN = 6
_MOST_COMPARED = 20_000


def listed(names: Iterable[object]) -> str:
    """The first few names, quoted."""
    quoted = [repr(str(name)) for name in names]
    rest = len(quoted) - _NAMES_SHOWN
    return ", ".join(quoted[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def suggestion(typed: str, names: Iterable[str]) -> str:
    """Names that `typed` may have meant, or nothing."""
    choices = list(dict.fromkeys(names))[-_MOST_COMPARED:]
    close = difflib.get_close_matches(typed, choices) or [name for name in choices if typed and typed in name][-3:]
    return f"did you mean {' or '.join(map(repr, close))}?" if close else ""
