"""A model of any kind, as an ONNX graph with shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from onnxport._commands.stages.building import BuildOptions, build
from onnxport._commands.stages.capturing import capture_model
from onnxport._commands.stages.settings import VerifyOptions, split_options
from onnxport._io.onnx_file import is_onnx_file, load_sound_model
from onnxport._model.capture import Capture
from onnxport._plugins.manager import Plugins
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
    hooks = Plugins(plugins)
    options = dict(options)
    framework = hooks.framework_for(source, inputs, options.pop("framework", None))
    _, own = split_options(options, VerifyOptions, framework)
    capture = capture_model(hooks, framework, source, inputs, own, implied, structure_only=True)
    if settings:
        translation = build(capture, hooks, settings).translation
    else:
        translation = translate(capture, hooks.registry(capture.framework), DEFAULT_OPSET, partial=partial)
    return Subject(translation.model, capture, translation)
