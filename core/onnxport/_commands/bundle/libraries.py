"""From a model of a library, such as a hub's name, to its folder."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onnxport._commands.bundle.exporting import Order, files_of, write
from onnxport._commands.bundle.verifying import check
from onnxport._commands.stages.capturing import capture_model
from onnxport._io.files import StrPath
from onnxport._io.publishing import check_folder
from onnxport._model.bundle import Bundle, Request
from onnxport._model.capture import Capture
from onnxport._model.errors import InputError
from onnxport._model.options import as_list
from onnxport._plugins.manager import Plugins, framework_options
from onnxport._report.report import Report


def export_folder(
    library: str, model: Any, folder: StrPath, *, plugins: Iterable[object] = (), **options: Any
) -> Report:
    """Exports a model of the `Library` of that name. `options` are the library's own, `data`, and `export_bundle`'s."""
    return export_and_list(library, model, folder, plugins=plugins, **options)[0]


def export_and_list(
    library: str, model: Any, folder: StrPath, *, plugins: Iterable[object] = (), **options: Any
) -> tuple[Report, list[StrPath]]:
    """Also gives the files that the model was read from."""
    order, own = _read(Plugins(plugins), options)
    check_folder(Path(folder))  # Before the model loads, which may take minutes.
    bundle = _bundle(library, model, order, own)
    return write(bundle, Path(folder), order), files_of(bundle)


def verify_folder(
    library: str, model: Any, folder: StrPath, *, plugins: Iterable[object] = (), **options: Any
) -> Report:
    """Compares a folder with the model. Takes options and raises as `export_folder` does."""
    order, own = _read(Plugins(plugins), options)
    if not Path(folder).is_dir():
        raise InputError(f"'{folder}' is not a folder; give the model first, and then the folder that the export wrote")
    return check(_bundle(library, model, order, own), Path(folder), order)


def _read(hooks: Plugins, options: Mapping[str, Any]) -> tuple[Order, dict[str, Any]]:
    shared = {name: value for name, value in options.items() if name in Order.names()}
    return Order.of(hooks, shared), {name: value for name, value in options.items() if name not in shared}


def _bundle(name: str, model: Any, order: Order, own: Mapping[str, Any]) -> Bundle:
    libraries = order.hooks.libraries()
    if name not in libraries:
        raise InputError(f"no plugin provides the library '{name}'; there are: {', '.join(libraries) or 'none'}")
    library = libraries[name]
    options = framework_options(library, {key: value for key, value in own.items() if key != "data"})
    request = Request(options, as_list(own.get("data")), functools.partial(_capture, order.hooks))
    return library.bundle(model, request)


def _capture(
    hooks: Plugins, model: Any, inputs: Any = None, *, framework: str | None = None, **options: Any
) -> Capture:
    return capture_model(hooks, hooks.framework_for(model, inputs, framework), model, inputs, options)
