"""The one way through: capture, translate, optimise, save, verify."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from onnxport._build import BuildOptions, build, chosen_passes
from onnxport._files import StrPath
from onnxport._plugins import Plugins, framework_options
from onnxport._program import Program
from onnxport._report import Report, Route
from onnxport._translate.schemas import DEFAULT_OPSET
from onnxport._verify.runtimes import OnnxRuntime


def export(
    model: Any,
    inputs: Any = None,
    path: StrPath | None = None,
    *,
    framework: str | None = None,
    opset: int = DEFAULT_OPSET,
    optimize: bool = True,
    allow_domains: Collection[str] = (),
    external_data: bool | None = None,
    verify: bool = True,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Program:
    if verify:
        raise NotImplementedError("verification is not written yet")
    loaded = Plugins(plugins)
    chosen = loaded.framework_for(model, framework)
    build_options = BuildOptions(opset, optimize, allow_domains)
    capture = loaded.hook.onnxport_capture(
        framework=chosen.name, model=model, inputs=inputs, options=framework_options(chosen, options)
    )
    translation = build(capture, loaded, build_options, chosen_passes(loaded, build_options))
    report = Report(chosen.name, opset=opset, notes=[*capture.notes, *translation.facts.notes])
    report.routes = [Route(*key, count) for key, count in sorted(translation.routes.items())]
    program = Program(translation.model, report, OnnxRuntime(), capture.flatten_inputs, capture.files)
    if path is not None:
        program.save(path, external_data=external_data)
    return program
