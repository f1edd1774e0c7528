"""Judges one model against another, where the second is not an ONNX file."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from onnxport._commands.stages.examining import Examination, explained, heard
from onnxport._commands.stages.recording import Evidence
from onnxport._model.contracts import Reference
from onnxport._verify.diagnosis.divergence import find_divergence
from onnxport._verify.judging.budget import exceeds_budget
from onnxport._verify.sides.candidate import Candidate
from onnxport._verify.verification import Criteria, judge_all


def examine_model(second: Reference, graph: ir.Graph, evidence: Evidence, criteria: Criteria) -> Examination:
    candidate = Candidate.of_model(second)
    examination = heard(evidence, criteria, lambda each: judge_all(candidate, each.recording, each.original, criteria))
    return with_divergence(examination, second, graph)


def with_divergence(examination: Examination, second: Reference, graph: ir.Graph) -> Examination:
    """Two models share no names, so the place where they part is found by their values."""
    failure, first = examination.findings.failure, examination.evidence.original
    if failure is None or first is None or first.graph is None or not any(each.output for each in failure.findings):
        return examination
    if exceeds_budget(examination.findings):
        return examination
    arguments = failure.observation.inputs, first.graph, first.reference, graph, second
    return explained(examination, lambda: replace(examination, diagnosis=find_divergence(*arguments)))
