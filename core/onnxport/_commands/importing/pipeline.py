"""The way back: load, translate, save, verify."""

from __future__ import annotations

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.importing.driver import ImportDriver
from onnxport._commands.importing.source import prepare
from onnxport._commands.importing.verification import examine_import
from onnxport._commands.stages.capturing import capture_model
from onnxport._commands.stages.reporting import reporting_failure, verdict_on
from onnxport._commands.stages.settings import read_settings
from onnxport._io.files import StrPath, staging, writing
from onnxport._io.onnx_file import check_sound, load_sound_model
from onnxport._io.publishing import move_together, saving
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.graphs import describe
from onnxport._model.inputs import input_specs
from onnxport._model.memory import paused_garbage_collection
from onnxport._model.options import check_types
from onnxport._plugins.manager import Plugins
from onnxport._report.report import Report, Route
from onnxport._verify.sides.candidate import Staged

logger = logging.getLogger("onnxport")
_STAGED_NAME = "model"


@dataclass(frozen=True)
class Imported:
    graph: ir.Graph
    """The framework's nodes, and then an ONNX `Identity` for each output."""
    report: Report
    relied_on: Mapping[str, Array]
    """The inputs whose values decided a shape. The graph holds only for these values."""


def import_onnx(
    model: StrPath | ir.Model,
    inputs: Any = None,
    path: StrPath | None = None,
    *,
    framework: str,
    verify: bool = True,
    specialise: bool = False,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Imported:
    """Translates an ONNX model for a framework that has an `Importer`, verifies that, and only then writes to `path`.

    `inputs` fix the model's dynamic dimensions. With `specialise`, the arrays among them also settle the shapes and
    axes that the model takes as inputs. `options` are those of verification, and the framework's own.
    """
    check_types(import_onnx, locals())
    if not isinstance(model, str | os.PathLike | ir.Model):
        raise InputError(f"cannot import a {type(model).__name__}; give the path of an ONNX file")
    hooks = Plugins(plugins)
    receiver = hooks.framework_for(None, None, framework)
    settings, of_framework = read_settings(hooks, options, receiver)
    if (importer := receiver.importer) is None:
        raise InputError(f"the framework '{framework}' cannot import ONNX models")
    if settings.options.expected or settings.options.reproducer or (specialise and verify):
        raise InputError(
            "an import is verified by running both models on drawn or given data, so it cannot use `expected` or "
            "`reproducer`, or be verified with `specialise`"
        )
    targets = [] if path is None else importer.files(Path(path))
    for target in targets:
        settings.check_outputs(target, hooks.files, [] if isinstance(model, ir.Model) else [model])

    logger.info("Reading the model")
    source = check_sound(model.clone(), "the model") if isinstance(model, ir.Model) else load_sound_model(Path(model))
    example = prepare(source, input_specs(inputs))
    logger.info("Translating")
    registry = hooks.registry(f"onnx-to-{framework}")
    driver = ImportDriver(source, framework, registry, example if specialise else {})
    with paused_garbage_collection():
        graph = driver.imported_graph()

    routes = [Route(*key, count) for key, count in sorted(driver.routes.items())]
    notes = list(dict.fromkeys(driver.op._facts.notes))
    report = Report(
        framework, inputs=describe(graph.inputs), outputs=describe(graph.outputs), routes=routes, notes=notes
    )
    if targets or verify:
        with _staged(targets) as folder:
            logger.info("Writing the files")
            with writing(targets[0] if targets else folder):
                saved = importer.save(graph, folder / _STAGED_NAME)
            if unused := [f"'{value.name}'" for value in graph.inputs if value.name not in saved]:
                report.notes.append(f"No output needs {', '.join(unused)}, so the imported model has no such input.")
            files = importer.files(folder / _STAGED_NAME)
            if verify:
                written = capture_model(hooks, receiver, str(files[0]), list(saved.values()), of_framework)
                file = Staged(_as_file(model, folder), source)
                report = replace(report, notes=[*report.notes, *written.notes])
                with reporting_failure(report):
                    examination = examine_import(file, example, written, saved, graph.outputs, hooks, settings)
                report = verdict_on(report, examination, strict=settings.options.strict)
            move_together(files if targets else [], targets)
    report.path = str(targets[0]) if targets else None
    return Imported(graph, report, driver.op._relied_on)


def _as_file(model: StrPath | ir.Model, folder: Path) -> Path:
    if not isinstance(model, ir.Model):
        return Path(model)
    with saving(model, path := folder / "original.onnx"):
        return path


@contextlib.contextmanager
def _staged(targets: Sequence[Path]) -> Iterator[Path]:
    if targets:
        with staging(targets[0]) as staged:
            yield staged.parent
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
