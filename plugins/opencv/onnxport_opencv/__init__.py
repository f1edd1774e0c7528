"""OpenCV's DNN module as a target: `--target opencv[@VERSION]`."""

from __future__ import annotations

import importlib.metadata
import re
from contextlib import suppress

from onnxport import hookimpl
from onnxport.plugin import Target

__all__: list[str] = []

_BUILDS = ("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless")
_OLDEST = (4, 8)
# What a version means that leaves something out.
_NEWEST = {None: "5.1", "5": "5.1", "4": "4.14"}
_OPSETS, _IR_VERSION = {4: 13, 5: 17}, 9


def _installed() -> str | None:
    """Without the number of the wheel's build, which OpenCV itself does not state."""
    for name in _BUILDS:
        with suppress(importlib.metadata.PackageNotFoundError):
            return ".".join(importlib.metadata.version(name).split(".")[:3])
    return None


@hookimpl
def onnxport_targets(version: str | None) -> list[Target]:
    from onnxport_opencv._fitting import fitting_pass
    from onnxport_opencv._runtime import runtime_for

    installed = _installed()
    is_installed = installed is not None and (version is None or f"{installed}.".startswith(f"{version}."))
    version = installed if is_installed else _NEWEST.get(version, version)
    if version is None or not re.fullmatch(r"[45](\.\d+){1,2}", version):
        return []
    if (numbers := tuple(map(int, version.split(".")))) < _OLDEST:
        return []
    runtime, passes = runtime_for(version, numbers, is_installed=is_installed), [fitting_pass(numbers[:2])]
    return [Target("opencv", runtime, _OPSETS[numbers[0]], _IR_VERSION, passes, version=numbers, versions="4.8 to 5.1")]
