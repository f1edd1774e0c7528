"""The hooks. They import JAX only once a model is JAX's."""

import os
from pathlib import Path
from typing import Any

from onnxport import hookimpl
from onnxport.plugin import Component, Framework, translators_in

ONNXPORT_API = 1


def _recognises(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        file = Path(os.fspath(model).rpartition(":")[0])
        return file.suffix == ".py" and file.is_file() and b"jax" in file.read_bytes()
    return type(model).__module__.startswith("jax")  # A jitted function, or an example array.


@hookimpl
def onnxport_frameworks() -> list[Framework]:
    return [Framework("jax", "JAX functions.", "FILE.py:FACTORY, which is run and returns the function.", _recognises)]


@hookimpl
def onnxport_capture(framework: str, model: Any, inputs: Any) -> Any:
    if framework != "jax":
        return None
    from onnxport_jax.capture import capture

    return capture(model, inputs)


@hookimpl
def onnxport_translators(framework: str) -> Any:
    if framework != "jax":
        return None
    from onnxport_jax import ops

    return translators_in(ops)


@hookimpl
def onnxport_reference(capture: Any) -> Any:
    return capture.source if capture.framework == "jax" else None


@hookimpl
def onnxport_components() -> list[Component]:
    return [Component.of_package("jax")]
