"""Exports a model: capture, translate, optimise, record, judge, publish."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from onnxport._commands.stages.building import BuildOptions, build
from onnxport._commands.stages.capturing import capture_model, inputs_implied_by, started_reference
from onnxport._commands.stages.examining import examine_export, staged_file
from onnxport._commands.stages.program import GradientProgram, Program
from onnxport._commands.stages.recording import evidence_for_export
from onnxport._commands.stages.reporting import described, reporting_failure, verdict_on
from onnxport._commands.stages.settings import ExportOptions, Settings, VerifyOptions, split_options
from onnxport._io.files import StrPath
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
    `target`, `lossy`, and those of verification: `data`, `rtol`, `atol`, `budget`, `seed`, `strict`, `runtimes`,
    `expected`, `reproducer` and `per_layer`.
    With the option `gradient`, or names in `wrt`, the result and the file are what `Program.gradient(wrt)` gives.
    Raises `MismatchError` if the outputs differ, and `NotVerifiedError` if they could not be compared.
    """
    # Read the options.
    check_types(export, locals())
    hooks = Plugins(plugins)
    source = hooks.framework_for(model, inputs, framework)
    of_verification, options = split_options(options, VerifyOptions, source)
    of_export, of_framework = split_options(options, ExportOptions, source)
    settings, wanted = Settings.of(hooks, VerifyOptions(**of_verification)), ExportOptions(**of_export)
    lossy = [*several(wanted.lossy), *["float16"] * fp16]
    how = BuildOptions(opset, optimize, lossy, several(allow_domains), settings.target, settings.data)
    settings.check_outputs(path, hooks.files)

    # Capture the model.
    capture = capture_model(hooks, source, model, inputs, of_framework, inputs_implied_by(settings))
    settings.check_outputs(path, hooks.files, capture.files)
    differentiate = functools.partial(_differentiate, capture, hooks, settings, how, verify)
    if wanted.gradient or wanted.wrt is not None:
        refused = {
            "fp16": fp16,
            "lossy": wanted.lossy,
            "expected": settings.options.expected,
            "reproducer": settings.options.reproducer,
        }
        return differentiate(
            wanted.wrt, None, {name: each for name, each in refused.items() if each}, path, external_data
        )

    with_reference = verify and settings.recording is None
    with started_reference(hooks, capture, needed=with_reference) as reference:
        # Translate it, and run the passes.
        built = build(capture, hooks, how)
        report = described(capture, built, with_reference=with_reference)
        read = settings.files_read(hooks.files, capture.files)
        if verify:
            with reporting_failure(report):
                # Run the original on the probes.
                evidence = evidence_for_export(
                    capture, reference, built.exact, built.translation.facts, hooks, settings
                )
                # Judge the very bytes that will be published. A verdict against them raises, and leaves no file.
                with staged_file(built.model, path, external_data, read) as staged:
                    examination = examine_export(built, staged, evidence, hooks, settings)
                    report = verdict_on(report, examination, strict=settings.options.strict)
        elif path is not None:
            with staged_file(built.model, path, external_data, read):
                pass

    report = replace(report, path=None if path is None else str(path))
    # A function, since copying a program must not copy plugins and a framework's live objects.
    gradient = lambda wrt, verify, options: differentiate(wrt, verify, options)  # noqa: E731
    return Program(built.model, report, settings.runtimes[0], capture.flatten_inputs, capture.files, gradient)


def _differentiate(*arguments: Any) -> GradientProgram:
    from onnxport._commands.gradient.pipeline import differentiate  # Most exports need none of it.

    return differentiate(*arguments)
