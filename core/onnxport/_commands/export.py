"""Exports a model: capture, translate, optimise, record, judge, publish."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from onnxport._commands.ends.editing import edited
from onnxport._commands.ends.options import flag_of
from onnxport._commands.lossy.graphs import Graph
from onnxport._commands.lossy.model import batches_of, export_lossy, with_cost
from onnxport._commands.stages.advice import advised, lacks_weights, on_weights
from onnxport._commands.stages.building import BuildOptions, build
from onnxport._commands.stages.capturing import capture_model, inputs_implied_by, read_ends, started_reference
from onnxport._commands.stages.destination import Destination
from onnxport._commands.stages.examining import examine_exact
from onnxport._commands.stages.program import GradientProgram, Program
from onnxport._commands.stages.recording import evidence_for_export
from onnxport._commands.stages.reporting import described, reporting_failure, verdict_on
from onnxport._commands.stages.settings import ExportOptions, VerifyOptions, read_settings, split_options
from onnxport._io.files import StrPath
from onnxport._model.errors import InputError
from onnxport._model.options import check_types, several
from onnxport._plugins.manager import Plugins
from onnxport._translate.building.schemas import DEFAULT_OPSET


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

    `inputs` are example arrays or shapes, as the model's framework takes them. `options` are the framework's own,
    `target`, `quantize`, `lossy`, those that edit the inputs, and those of verification: `data`, `rtol`, `atol`,
    `budget`, `seed`, `strict`, `runtimes`, `expected`, `reproducer` and `per_layer`.
    With the option `gradient`, or names in `wrt`, the result and the file are what `Program.gradient(wrt)` gives.
    Raises `MismatchError` if the outputs differ, and `NotVerifiedError` if they could not be compared.
    """
    # Read the options. What is left over is the framework's own.
    check_types(export, locals())
    hooks = Plugins(plugins)
    source = hooks.framework_for(model, inputs, framework)
    settings, options = read_settings(hooks, options, source)
    ends, options = read_ends(options, source)
    of_export, of_framework = split_options(options, ExportOptions, source)
    wanted = ExportOptions(**of_export)
    lossy = [*several(wanted.lossy), "float16"] if fp16 else several(wanted.lossy)
    how = BuildOptions(opset, optimize, lossy, several(allow_domains), settings.target, settings.data, wanted.quantize)
    settings.check_outputs(path, hooks.files)

    # Capture the model. Only then is it known which files it reads, none of which may be replaced.
    capture = capture_model(hooks, source, model, inputs, of_framework, inputs_implied_by(settings, ends))
    capture = edited(capture, hooks, ends)
    settings.check_outputs(path, hooks.files, capture.files)
    destination = Destination(path, external_data, settings.files_read(hooks.files, capture.files))

    def gradient(
        wrt: Collection[str] | None, verify_it: bool | None, changes: Mapping[str, Any], to: Destination | None = None
    ) -> GradientProgram:
        from onnxport._commands.gradient.pipeline import differentiate  # Most exports need none of it.

        if ends.asked:
            raise InputError(f"a gradient can only be taken of the unchanged model; leave out {flag_of(ends.asked[0])}")
        verify_it = verify if verify_it is None else verify_it
        return differentiate(capture, hooks, settings, how, wrt, changes, to or Destination(), verify=verify_it)

    if wanted.gradient or wanted.wrt is not None:
        return gradient(wanted.wrt, verify, _unfit_for_a_gradient(fp16, wanted, settings.options), destination)

    batches = batches_of(capture, settings) if how.is_lossy else []
    if batches:
        settings = replace(settings, data=[each.inputs for each in batches])

    with_reference = verify and settings.recording is None
    with started_reference(hooks, capture, needed=with_reference) as reference:
        # Translate it, and run the exact passes.
        built = build(capture, hooks, how)
        report, graph, written = (
            described(capture, built, with_reference=with_reference),
            Graph("", capture, built),
            built.exact,
        )

        with reporting_failure(report):
            # Run the original on the probes.
            evidence = evidence_for_export(capture, reference, built, hooks, settings) if verify else None

        # From here on, a report shows that it was not the original that failed to run.
        with reporting_failure(replace(report, reference=evidence.recording.reference if evidence else None)):
            if how.is_lossy:
                written, report = export_lossy(graph, how, batches, evidence, report, destination, hooks, settings)
            elif evidence is None:
                destination.write(written)
            else:
                # Judge the very bytes that will be published. A verdict against them raises, and leaves no file.
                with destination.staging(written) as staged:
                    examination = examine_exact(built, staged, evidence, hooks, settings)
                    examination = with_cost(examination, graph, staged, settings)
                    if settings.recording and lacks_weights(model, source, of_framework):
                        examination = advised(examination, on_weights(capture))
                    report = verdict_on(report, examination, strict=settings.options.strict)

    report = destination.named_in(report)
    return Program(written, report, settings.runtimes[0], capture.flatten_inputs, capture.files, gradient)


def _unfit_for_a_gradient(fp16: bool, wanted: ExportOptions, checks: VerifyOptions) -> dict[str, Any]:
    """Those of the options that are set. `differentiate` refuses each with its reason."""
    options: dict[str, Any] = {"fp16": fp16, "lossy": wanted.lossy, "quantize": wanted.quantize}
    options |= {"expected": checks.expected, "reproducer": checks.reproducer}
    return {name: value for name, value in options.items() if value}
