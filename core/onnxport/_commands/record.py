"""Saves what a model gives on the probes, for verifying where its framework cannot run."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnxport._commands.ends.editing import edited
from onnxport._commands.stages.building import reading_of
from onnxport._commands.stages.capturing import capture_or_outline, inputs_implied_by, read_ends, started_reference
from onnxport._commands.stages.recording import gather, subject_of
from onnxport._commands.stages.reporting import reporting_failure
from onnxport._commands.stages.settings import read_settings
from onnxport._io.files import StrPath
from onnxport._io.recordings import save_recording
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report
from onnxport._verify.sides.original import Original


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
    hooks = Plugins(plugins)
    source = hooks.framework_for(model, inputs, framework)
    settings, options = read_settings(hooks, options, source)
    ends, of_framework = read_ends(options, source)
    capture = capture_or_outline(hooks, source, model, inputs, of_framework, inputs_implied_by(settings, ends))
    capture = edited(capture, hooks, ends)
    settings.check_outputs(path, hooks.files, capture.files)
    with started_reference(hooks, capture) as reference, reporting_failure(Report(capture.framework)):
        translation, facts = reading_of(capture, hooks)
        original = Original(reference(), capture.graph, translation)
        evidence = gather(original, subject_of(capture, facts), capture, hooks, settings)
        save_recording(evidence.standalone(), Path(path))
    return Path(path)
