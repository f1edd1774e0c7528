"""The core's own passes, checks and runtimes, which enter through the same hooks as anyone's."""

from collections.abc import Iterable

from onnxport._model.contracts import Check, Component, Pass, Runtime
from onnxport._plugins.hookspecs import hookimpl


@hookimpl
def onnxport_passes() -> Iterable[Pass]:
    from onnxport._optimise import PASSES

    return PASSES


@hookimpl
def onnxport_checks() -> Iterable[Check]:
    from onnxport._targets.checks import CHECKS

    return CHECKS


@hookimpl
def onnxport_runtimes() -> Iterable[Runtime]:
    from onnxport._targets.runtimes import RUNTIMES

    return RUNTIMES


@hookimpl
def onnxport_components() -> Iterable[Component]:
    import onnxruntime

    yield from map(Component.of_package, ("onnxport", "numpy", "onnx", "onnx-ir"))
    yield Component("onnxruntime", f"{onnxruntime.__version__} with {', '.join(onnxruntime.get_available_providers())}")
    yield Component.of_package("distributed", "dask")
