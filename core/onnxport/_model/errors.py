"""The errors that users see. Each carries the exit code of the command line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_NAMES_SHOWN = 5
# Exit codes that no error class has.
INTERNAL_ERROR, INTERRUPTED = 70, 130


class OnnxportError(Exception):
    """Base of every error that says what is wrong, where, and what to do."""

    exit_code = 2


class InputError(OnnxportError, ValueError):
    """A file, argument or shape that cannot be used."""


class PluginError(OnnxportError):
    """A plugin that cannot be loaded, clashes with another, or breaks its contract."""


@dataclass(frozen=True)
class UnsupportedOp:
    """All the nodes that cannot be exported for one reason."""

    op: str
    reason: str
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        names = ", ".join(self.nodes[:_NAMES_SHOWN]) + (", ..." if len(self.nodes) > _NAMES_SHOWN else "")
        count = f"{len(self.nodes)} node{'s' * (len(self.nodes) != 1)}"
        return f"{self.op} ({count}: {names}): {self.reason}"


class UnsupportedError(OnnxportError):
    """Ops that cannot be exported. A translator raises it with a reason to refuse one node."""

    exit_code = 3

    def __init__(self, message: str, ops: Sequence[UnsupportedOp] = ()) -> None:
        super().__init__(message)
        self.ops = tuple(ops)


def all_unsupported(ops: Sequence[UnsupportedOp], verb: str) -> UnsupportedError:
    """One error that lists `ops` as those that cannot be `verb`, such as "exported"."""
    count = len({each.op for each in ops})
    lines = [f"{count} op{'s' * (count > 1)} cannot be {verb}:", *(f"  {each}" for each in ops)]
    return UnsupportedError("\n".join(lines), ops)


class RejectedInputError(InputError):
    """Raised by a reference when the source model itself cannot run on the given inputs."""
