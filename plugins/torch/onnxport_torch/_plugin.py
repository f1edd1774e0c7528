"""Hook implementations. Loading them imports neither torch nor numpy."""

from __future__ import annotations

import importlib
import importlib.util
import os
import pkgutil
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxport import InputError, hookimpl
from onnxport.plugin import Component, Framework, Reference, Translator, translators_in
from onnxport_torch._base.options import TorchOptions
from onnxport_torch._base.process import LOCK

if TYPE_CHECKING:
    from onnxport.plugin import Capture

_SOURCE_HELP = (
    "A .pt2 or TorchScript file, FILE.py:FACTORY, PACKAGE.MODULE:FACTORY, or a transformers model's folder or hub "
    "name. A factory runs your code, and a file can run its author's."
)


def _recognises(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        source = os.fspath(model)
        code = Path(source.rpartition(":")[0])
        if code.suffix == ".py" and code.is_file():
            return re.search(rb"torch|transformers|timm", code.read_bytes()) is not None
        is_code = re.search(r"\.pt2$|\.py:\w+$|^\w\w[\w.]*:\w+$", source) is not None
        return is_code or Path(source, "config.json").is_file()
    return any(base.__module__.partition(".")[0] == "torch" for base in type(model).__mro__)


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError("PyTorch is not installed; get it with: pip install 'onnxport[torch]'")


@hookimpl
def onnxport_frameworks() -> Iterable[Framework]:
    return [Framework("torch", "PyTorch models.", _SOURCE_HELP, _recognises, TorchOptions)]


@hookimpl
def onnxport_capture(framework: str, model: Any, inputs: Any, options: Any) -> Capture | None:
    if framework != "torch":
        return None
    require_torch()
    from onnxport_torch._model import capture

    with LOCK:
        return capture(model, inputs, options)


@hookimpl
def onnxport_outline(framework: str, model: Any, inputs: Any, options: Any) -> Capture | None:
    if framework != "torch":
        return None
    require_torch()
    from onnxport_torch._model import outline

    with LOCK:
        return outline(model, inputs, options)


@hookimpl
def onnxport_translators(framework: str) -> Iterable[Translator]:
    if framework != "torch":
        return []
    require_torch()
    from onnxport_torch import _ops

    modules = pkgutil.walk_packages(_ops.__path__, f"{_ops.__name__}.")
    return translators_in(*(importlib.import_module(module.name) for module in modules))


@hookimpl
def onnxport_reference(capture: Capture) -> Reference | None:
    if capture.framework != "torch":
        return None
    from onnxport_torch._reference.eager import EagerReference

    return EagerReference(capture.source)


@hookimpl
def onnxport_components() -> Iterable[Component]:
    return [Component.of_package("torch", "torch")]
