"""Hook implementations. They import their work late, so that loading the plugin costs nothing."""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport import hookimpl
from onnxport.plugin import Component, Framework, Translator, translators_in
from onnxport_mxnet._capture.options import Options
from onnxport_mxnet._importer import IMPORTER

if TYPE_CHECKING:
    from onnxport.plugin import Capture, Reference

FRAMEWORK = "mxnet"


def _recognises(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        from onnxport_mxnet._finding.opening import looks_like_model

        return looks_like_model(Path(model).expanduser())
    return any(base.__module__.partition(".")[0] in ("mxnet", __package__) for base in type(model).__mro__)


def _find(folder: Path) -> Iterator[tuple[str, Path]]:
    from onnxport_mxnet._finding.opening import models_under

    return models_under(folder)


@functools.cache
def all_translators() -> list[Translator]:
    package = importlib.import_module("onnxport_mxnet._ops")
    modules = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return translators_in(*(importlib.import_module(module.name) for module in modules))


@hookimpl
def onnxport_frameworks() -> list[Framework]:
    return [
        Framework(
            FRAMEWORK,
            "MXNet checkpoints, from version 0.8 to 2.0.",
            "A symbol file, a params file, their prefix, or a folder or an archive with one checkpoint.",
            _recognises,
            Options,
            _find,
            IMPORTER,
        )
    ]


@hookimpl
def onnxport_capture(framework: str, model: Any, inputs: Any, options: Any, structure_only: bool) -> Capture | None:
    if framework != FRAMEWORK:
        return None
    from onnxport_mxnet._capture.model import capture

    return capture(model, inputs, options, structure_only=structure_only)


@hookimpl
def onnxport_translators(framework: str) -> list[Translator] | None:
    if framework == f"onnx-to-{FRAMEWORK}":
        from onnxport_mxnet._importing.ops import TRANSLATORS

        return TRANSLATORS
    return all_translators() if framework == FRAMEWORK else None


@hookimpl
def onnxport_reference(capture: Capture) -> Reference | None:
    if capture.framework != FRAMEWORK:
        return None
    from onnxport_mxnet._reference._original import open_original

    return open_original(capture)


@hookimpl
def onnxport_components() -> Iterator[Component]:
    from onnxport_mxnet._reference import _library

    for version in (_library.MXNET_1, _library.MXNET_2):
        present = [*_library.named_libraries(None), _library.installed_library(), _library.cached_library(version)]
        path = next((str(library.path) for library in present if library and library.is_like(version)), None)
        yield Component(f"libmxnet {version}", path, "the first verification that needs it downloads it")
