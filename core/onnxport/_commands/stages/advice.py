"""Notes on a mismatch whose cause may be the command, and not the file. None of them changes a verdict."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from onnxport._commands.stages.examining import Examination
from onnxport._model.findings import Findings


def advised(examination: Examination, notes: Iterable[str]) -> Examination:
    """`notes` is read only on a mismatch, so a generator may work for them."""
    if not examination.findings.differ:
        return examination
    return replace(examination, findings=examination.findings + Findings(notes=list(notes)))
