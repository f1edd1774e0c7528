"""A model of any kind, as an ONNX graph with shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from onnxport._commands.job import Job
from onnxport._commands.stages.build import BuildOptions, build, chosen_passes
from onnxport._io.onnx_file import is_onnx_file, load_sound_model
from onnxport._model.capture import Capture
from onnxport._translate.building.schemas import DEFAULT_OPSET
from onnxport._translate.driver import Translation, translate


@dataclass(frozen=True)
class Subject:
    model: ir.Model
    capture: Capture | None = None
    translation: Translation | None = None


def load_subject(
    source: Any,
    inputs: Any,
    plugins: Iterable[object],
    options: Mapping[str, Any],
    *,
    partial: bool = False,
    implied: Any = None,
    settings: BuildOptions | None = None,
) -> Subject:
    """Translates layer by layer, or builds a whole export if there are `settings`."""
    if is_onnx_file(source):
        return Subject(ShapeInferencePass(strict_mode=False, check_type=False)(load_sound_model(Path(source))).model)
    job = Job(plugins, {name: value for name, value in options.items() if name != "framework"})
    capture = job.capture(source, inputs, options.get("framework"), implied, structure_only=True)
    if settings:
        translation = build(capture, job.plugins, settings, chosen_passes(job.plugins, settings))
    else:
        translation = translate(capture, job.plugins.registry(capture.framework), DEFAULT_OPSET, partial=partial)
    return Subject(translation.model, capture, translation)
