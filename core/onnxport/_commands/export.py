"""The one way through: capture, translate, optimise, save, verify."""

from __future__ import annotations

import contextlib
import logging
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.job import Job
from onnxport._commands.stages.build import BuildOptions, build, chosen_passes
from onnxport._commands.stages.program import Program, Source
from onnxport._io.files import StrPath
from onnxport._io.onnx_file import describe, load_model, real_inputs
from onnxport._io.publishing import saving
from onnxport._model.capture import Capture, output_names
from onnxport._model.errors import InputError
from onnxport._model.options import check_types, several
from onnxport._optimise.legalise import PRECISION
from onnxport._report.errors import MismatchError
from onnxport._report.report import ProbeResult, Report, Route
from onnxport._targets.portability import reference_evaluator_may_differ
from onnxport._translate.building.schemas import DEFAULT_OPSET
from onnxport._translate.driver import Translation
from onnxport._verify.alignment import Alignment, declared_specs
from onnxport._verify.comparison import compare
from onnxport._verify.diagnosis import REPRODUCER_MODEL, REPRODUCER_RECORDING, Origin
from onnxport._verify.judge import NOISE_RUNS, SHAKEN_RUNS
from onnxport._verify.recording import Recording
from onnxport._verify.sizes import SizePlanner
from onnxport._verify.verifier import Verifier

logger = logging.getLogger("onnxport")


def export(
    model: Any,
    inputs: Any = None,
    path: StrPath | None = None,
    *,
    framework: str | None = None,
    opset: int = DEFAULT_OPSET,
    optimize: bool = True,
    fp16: bool = False,
    allow_domains: Collection[str] = (),
    external_data: bool | None = None,
    verify: bool = True,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Program:
    """Exports `model`, verifies the result, and only then writes it to `path`, if one is given.

    `inputs` are example arrays or shapes, as the model's framework takes them. `options` are the framework's own, and
    those of verification: `data`, `rtol`, `atol`, `seed`, `runtimes`, `expected`, `reproducer` and `per_layer`.
    With the option `gradient`, or names in `wrt`, the result and the file are what `Program.gradient(wrt)` gives.
    Raises `MismatchError` if the outputs differ, and `NotVerifiedError` if they could not be compared.
    """
    check_types(export, locals())
    job, settings = Job(plugins, options), BuildOptions(opset, optimize, fp16, several(allow_domains))
    report, runtime = job.report, job.runtimes[0]
    job.check_outputs(None, path)
    wanted = job.gradient_options(model, inputs, framework)
    capture = job.capture(model, inputs, framework)
    job.check_outputs(capture, path)
    source = Source(capture, job, settings, verify)
    if wanted.gradient or wanted.wrt is not None:
        from onnxport._commands.gradient.pipeline import differentiate

        asked = {"fp16": fp16 or None, "expected": job.options.expected, "reproducer": job.options.reproducer}
        refused = {name: option for name, option in asked.items() if option is not None}
        return differentiate(source, wanted.wrt, refused, path, external_data)

    with job.started_reference(capture) if verify else contextlib.nullcontext():
        logger.info("Translating")
        passes = chosen_passes(job.plugins, settings)
        translation = build(capture, job.plugins, settings, passes)
        exported, facts = translation.model, translation.facts
        describe_translation(job, capture, translation, verify=verify)
        with staged_file(exported, path, external_data, verify=verify) as staged:
            if verify and staged:
                standard = job.standard("float16" if fp16 else exported.meta.get(PRECISION))
                origin = Origin(
                    passes, lambda some: build(capture, job.plugins, settings, some).model, translation.plugins
                )
                observations = job.observations(capture, capture.graph.inputs, capture.dynamic, facts)
                job.verify(Verifier(exported, standard, capture.graph, job.reference), staged, observations, origin)
    report.path = None if path is None else str(path)
    return Program(exported, report, runtime, capture.flatten_inputs, capture.files, source)


def describe_translation(job: Job, capture: Capture, translation: Translation, *, verify: bool) -> None:
    report, graph, facts = job.report, translation.model.graph, translation.facts
    report.opset = graph.opset_imports[""]
    report.inputs, report.outputs = describe(graph.inputs), describe(graph.outputs)
    report.routes = [Route(*key, count) for key, count in sorted(translation.routes.items())]
    report.notes += dict.fromkeys(facts.notes)
    if not verify or job.recording:  # Otherwise the reference gets to confirm them first.
        report.notes += SizePlanner(capture.graph.inputs, capture.dynamic, facts.requirements).restrictions()


@contextlib.contextmanager
def staged_file(
    model: ir.Model, path: StrPath | None, external_data: bool | None, *, verify: bool
) -> Iterator[Path | None]:
    """The model as a file, if one is asked for or to be verified. It moves to `path` if the block ends well."""
    if path is None and not verify:
        yield None
        return
    with contextlib.ExitStack() as stack:
        target = path or Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
        logger.info("Writing the file")
        yield stack.enter_context(saving(model, Path(target), external_data))


def verify(
    model: Any,
    path: StrPath,
    inputs: Any = None,
    *,
    framework: str | None = None,
    fp16: bool = False,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Report:
    """Compares the ONNX file at `path`, from any exporter, with `model`. Takes options and raises as `export` does.

    `model` may be None if `expected` names a recording. `fp16` says that the file was converted to float16 on purpose.
    """
    plugins = several(plugins)
    report = _verify_file(Job(plugins, options), model, path, inputs, framework, fp16)
    if "runtimes" not in options and reference_evaluator_may_differ(report.notes):
        job = Job(plugins, options | {"runtimes": ("onnxruntime", "reference")})
        return _verify_file(job, model, path, inputs, framework, fp16)
    return report


def _verify_file(job: Job, model: Any, path: StrPath, inputs: Any, framework: str | None, fp16: bool) -> Report:
    loaded = load_model(Path(path))
    job.check_outputs(None, None, [path])
    report, graph = job.report, loaded.graph
    report.path, report.opset = str(path), loaded.opset_imports.get("")
    report.inputs, report.outputs = describe(real_inputs(graph)), describe(graph.outputs)
    standard = job.standard("float16" if fp16 else None)

    def align(input_names: list[str], output_names: list[str]) -> Alignment:
        alignment = Alignment.of(graph, input_names, output_names)
        if alignment is None:
            report.status = "mismatch"
            report.reason = f"the file has {len(report.inputs)} inputs, but the source takes: {', '.join(input_names)}"
            raise MismatchError(str(report), report)
        report.notes += alignment.notes
        return alignment

    if recording := job.recording:
        report.reference = recording.description
        alignment = align(list(recording.observations[0].inputs), list(recording.output_names))
        verifier = Verifier(loaded, standard, adapt=alignment.take_over(graph))
        job.verify(verifier, Path(path), job.recorded(list(alignment.inputs.values()), recording.observations))
        return report
    if model is None:
        raise InputError("there is nothing to compare the file with; give the source model, or a recording")

    capture = job.capture(model, inputs, framework, declared_specs(graph))
    with job.started_reference(capture):
        alignment = align([str(value.name) for value in capture.graph.inputs], output_names(capture))
        observations = job.widened_observations(capture, job.facts(capture), alignment, asked=inputs is not None)
        verifier = Verifier(loaded, standard, capture.graph, job.reference, alignment.take_over(graph))
        job.verify(verifier, Path(path), observations)
    return report


def record(
    model: Any,
    inputs: Any,
    path: StrPath,
    *,
    framework: str | None = None,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Path:
    """Saves probes with the original model's outputs and rounding noise, for `expected=` where it cannot run."""
    job = Job(plugins, options)
    capture = job.capture(model, inputs, framework)
    job.check_outputs(capture, path)
    names, observations = output_names(capture), []
    with job.started_reference(capture):
        for observation in job.observations(capture, capture.graph.inputs, capture.dynamic, job.facts(capture)):
            observation.find_unrepeatable()
            observation.measure_noise(NOISE_RUNS[1])
            observation.shake(SHAKEN_RUNS)
            observations.append(observation)
            # Comparing the outputs with themselves shows which are weak, and so whether more probes are needed.
            results = [
                compare(name, each, each, job.standard()) for name, each in zip(names, observation.outputs, strict=True)
            ]
            job.report.probes.append(ProbeResult(observation.label, "", outputs=results))
    shapes = {
        each.name: [dim for dim in each.shape or () if dim is not None] for each in describe(capture.graph.inputs)
    }
    Recording(capture.framework, str(job.report.reference), names, observations, shapes).save(Path(path))
    return Path(path)


def replay(folder: StrPath, **options: Any) -> Report:
    """Runs a reproducer again."""
    if not Path(folder, REPRODUCER_RECORDING).is_file():
        raise InputError(f"'{folder}' is not a reproducer; give the folder that --reproducer wrote")
    return verify(None, Path(folder, REPRODUCER_MODEL), expected=Path(folder, REPRODUCER_RECORDING), **options)
