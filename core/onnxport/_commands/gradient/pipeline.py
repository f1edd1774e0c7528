"""From a capture to a verified gradient program, by the steps that an export takes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxport._commands.export import describe_translation, staged_file
from onnxport._commands.gradient.models import build_forward, build_gradient, chosen_names
from onnxport._commands.gradient.verification import GradientVerifier, autograd_of
from onnxport._commands.stages.program import GradientProgram, Program, Source
from onnxport._io.files import StrPath
from onnxport._model.arrays import Array
from onnxport._model.capture import Training
from onnxport._model.errors import InputError
from onnxport._model.options import several
from onnxport._optimise.legalise import PRECISION
from onnxport._report.errors import MismatchError
from onnxport._report.report import Diagnosis, Report
from onnxport._verify.observations import Observation
from onnxport._verify.verifier import Verifier

logger = logging.getLogger("onnxport")

_REFUSED_OPTIONS = {
    "expected": "a recording holds no gradients",
    "fp16": "small gradients would vanish",
    "reproducer": "a reproducer holds a forward layer",
}


def differentiate(
    source: Source,
    wrt: Collection[str] | None,
    options: Mapping[str, Any],
    path: StrPath | None = None,
    external_data: bool | None = None,
) -> GradientProgram:
    """`options` replace those of the source's verification."""
    for name, reason in _REFUSED_OPTIONS.items():
        if options.get(name) is not None:
            raise InputError(f"'{name}' does not go with a gradient, since {reason}; leave it out")
    job = source.job.again({**options, "reproducer": None, "per_layer": False})
    source = dataclasses.replace(source, job=job, settings=dataclasses.replace(source.settings, fp16=False))
    capture, report = source.capture, job.report
    training = capture.training() if capture.training else Training()
    names = chosen_names(capture, training, None if wrt is None else several(wrt))
    stored = (capture.graph.initializers.get(name) for name in names)
    weights = {str(value.name): value.const_value.numpy() for value in stored if value and value.const_value}
    report.notes += [*capture.notes, *training.notes]

    with job.started_reference(capture) if source.verify else contextlib.nullcontext():
        logger.info("Differentiating")
        gradient = build_gradient(capture, job.plugins, source.settings, names, training.surrogates)
        model, facts = gradient.translation.model, gradient.translation.facts
        describe_translation(job, capture, gradient.translation, verify=source.verify)
        if gradient.constant:
            report.notes.append(f"These gradients are always zero: {', '.join(gradient.constant)}.")
        with staged_file(model, path, external_data, verify=source.verify) as staged:
            if source.verify and staged:
                autograd = autograd_of(job.require_reference(), names, gradient.output_gradients)
                standard = job.standard(model.meta.get(PRECISION))
                verifier = GradientVerifier(model, standard, capture.graph, autograd, gradient.constant)
                forward = job.observations(capture, capture.graph.inputs, capture.dynamic, facts)
                try:
                    job.verify(verifier, staged, verifier.observations(forward, weights, job.options.seed, report))
                except MismatchError:
                    report.diagnosis = _last_wrong_layer(capture.graph, names, report)
                    raise MismatchError(str(report), report) from None
                if faint := verifier.excused():
                    report.notes.append(f"These gradients vanish, here and in the source: {', '.join(faint)}.")
    report.path = None if path is None else str(path)
    forward_program = functools.partial(_forward, source, weights)
    return GradientProgram(model, report, job.runtimes[0], capture.files, names, weights, forward_program)


def _last_wrong_layer(source: ir.Graph, wrt: Sequence[str], report: Report) -> Diagnosis | None:
    """A fault spoils the gradients of all that comes before it."""
    failed = next((probe.outputs for probe in report.probes if probe.problems), [])
    wrong = {name for name, result in zip(wrt, failed, strict=False) if result.problem}
    for node in reversed(source):
        for name in (value.name for value in node.inputs if value and value.name in wrong):
            detail = (
                f"'{name}' of the layer '{node.name}' is the last to have a wrong gradient; look there and after it"
            )
            return Diagnosis("unknown", detail)
    return None


def _forward(source: Source, weights: Mapping[str, Array]) -> Program:
    """The source model, with `weights` as further inputs."""
    job, capture = source.job.again({}), source.capture

    def with_weights(observations: Iterable[Observation]) -> Iterator[Observation]:
        return (dataclasses.replace(each, inputs={**each.inputs, **weights}) for each in observations)

    with job.started_reference(capture) if source.verify else contextlib.nullcontext():
        translation = build_forward(capture, job.plugins, source.settings, list(weights))
        model = translation.model
        describe_translation(job, capture, translation, verify=source.verify)
        with staged_file(model, None, None, verify=source.verify) as staged:
            if staged:
                verifier = Verifier(model, job.standard(model.meta.get(PRECISION)), capture.graph, job.reference)
                observations = job.observations(capture, capture.graph.inputs, capture.dynamic, translation.facts)
                job.verify(verifier, staged, with_weights(observations))
    return Program(model, job.report, job.runtimes[0], source_files=capture.files)
