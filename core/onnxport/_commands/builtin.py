"""The core's own passes, checks and runtimes, which enter through the same hooks as anyone's."""

from collections.abc import Iterable

from onnxport._model.contracts import Check, Component, Pass, Runtime, Target
from onnxport._plugins.hookspecs import hookimpl


@hookimpl
def onnxport_passes() -> Iterable[Pass]:
    from onnxport._fuse import FUSIONS
    from onnxport._optimise import PASSES

    return [*PASSES, *FUSIONS]


@hookimpl
def onnxport_checks() -> Iterable[Check]:
    from onnxport._targets.checks import CHECKS

    return CHECKS


@hookimpl
def onnxport_runtimes() -> Iterable[Runtime]:
    from onnxport._targets.runtimes import RUNTIMES

    return RUNTIMES


@hookimpl
def onnxport_targets(version: str | None, device: str) -> Iterable[Target]:
    from onnxport._optimise.gaps import FOR_DEVICES, FOR_TENSORRT
    from onnxport._targets.releases import onnxruntime_targets, tensorrt_targets, web_targets

    yield from onnxruntime_targets(version, device, FOR_DEVICES.get(device, ()))
    yield from web_targets(version, FOR_DEVICES["cpu"])
    yield from tensorrt_targets(version, [FOR_TENSORRT])


@hookimpl
def onnxport_components() -> Iterable[Component]:
    from onnxport._targets.builds import installed_builds

    yield from map(Component.of_package, ("onnxport", "numpy", "onnx", "onnx-ir"))
    yield from installed_builds()
    yield Component.of_package("distributed", "dask")
