"""OpenVINO as a runtime and a target: `--runtime openvino[:DEVICE]`, or `--target openvino[@VERSION][:DEVICE]`."""

from __future__ import annotations

import re

from onnxport import hookimpl
from onnxport.plugin import Component, Runtime, Target

__all__: list[str] = []

_OLDEST, _USUAL = 2025, "2026.5"
_OPSET, _IR_VERSION = 21, 10


def _package() -> Component:
    return Component.of_package("openvino", "openvino")


@hookimpl
def onnxport_runtimes() -> list[Runtime]:
    from onnxport_openvino._runtime import Installed

    return [Installed()]


@hookimpl
def onnxport_targets(version: str | None) -> list[Target]:
    from onnxport_openvino._rewrites import REWRITES
    from onnxport_openvino._runtime import Installed, fetched

    installed = _package().found
    version = version or installed or _USUAL
    if not re.fullmatch(r"\d+(\.\d+){0,2}", version) or int(version.partition(".")[0]) < _OLDEST:
        return []
    runtime = Installed(version=version) if f"{installed}.".startswith(f"{version}.") else fetched(version)
    numbers = tuple(map(int, version.split(".")))
    versions = f"{_OLDEST}.0 to {_USUAL}"
    return [Target("openvino", runtime, _OPSET, _IR_VERSION, [REWRITES], version=numbers, versions=versions)]


@hookimpl
def onnxport_components() -> list[Component]:
    return [_package()]
