"""From what the stages returned to the report, and to the error that its status calls for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

from onnxport._commands.stages.building import Built
from onnxport._commands.stages.examining import Examination
from onnxport._model.capture import Capture
from onnxport._model.edits import inputs_of
from onnxport._model.findings import Finding, Findings
from onnxport._model.graphs import describe
from onnxport._report.concluding import accepted, concluded
from onnxport._report.errors import NotVerifiedError
from onnxport._report.report import Report, Route
from onnxport._verify.probes.sizes import SizePlanner


def described(capture: Capture, built: Built, *, with_reference: bool) -> Report:
    """The report of an export that has not been verified yet."""
    graph, translation = built.exact.graph, built.translation
    notes = [*capture.notes, *built.notes]
    if not with_reference:  # Otherwise the reference gets to confirm them first.
        notes += SizePlanner(inputs_of(capture), capture.dynamic, translation.facts.requirements).restrictions()
    return Report(
        capture.framework,
        opset=graph.opset_imports[""],
        inputs=describe(graph.inputs),
        outputs=describe(graph.outputs),
        routes=[Route(*key, count) for key, count in sorted(translation.routes.items())],
        notes=notes,
    )


def verdict_on(report: Report, examination: Examination, *, strict: bool) -> Report:
    """`report` with the findings. Raises unless they verify the model."""
    report = replace(report, diagnosis=examination.diagnosis, layers=list(examination.layers))
    return accepted(concluded(report, examination.findings, strict=strict))


def refuse(report: Report, finding: Finding) -> NoReturn:
    """Raises the error for a finding that settles the verdict before any probe has run."""
    accepted(concluded(report, Findings(general=[finding]), strict=False))
    raise AssertionError("without a probe, nothing is verified")


@contextlib.contextmanager
def reporting_failure(report: Report) -> Iterator[None]:
    """Gives the report to a reference's failure, which knows nothing of it."""
    try:
        yield
    except NotVerifiedError as error:
        if error.report is not None:
            raise
        failed = replace(report, status="not verified", reason=str(error))
        raise NotVerifiedError(f"not verified: {error}", failed) from None
