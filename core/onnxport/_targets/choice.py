"""Finds the targets and runtimes that the user names."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnxport._model.contracts import OnDevices, Runtime, Target
from onnxport._model.errors import InputError
from onnxport._plugins.manager import Plugins
from onnxport._targets.kernels import kernels
from onnxport._targets.runtimes import OnnxRuntime

DEFAULT_TARGET = Target("default", OnnxRuntime(), kernels=kernels)


def chosen_target(plugins: Plugins, text: str | None) -> Target:
    """`text` is NAME[@VERSION][:DEVICE]. Each runtime is also a target, in the version that is installed."""
    if text is None:
        return DEFAULT_TARGET
    release, _, device = text.partition(":")
    name, _, version = release.partition("@")
    known: dict[str, Target] = {each.name: Target(each.name, each) for each in plugins.all("onnxport_runtimes")}
    if version:
        known = {name: target for name, target in known.items() if _has_version(target.runtime, version)}
    known |= {target.name: target for target in plugins.all("onnxport_targets", version=version or None)}
    if name not in known:
        remedy = "install that version, or leave it out" if version else f"choose from: {', '.join(known)}"
        raise InputError(f"there is no target '{release}'; {remedy}")
    target = known[name]
    return dataclasses.replace(target, runtime=_on(target.runtime, device), kernels=target.kernels or kernels)


def chosen_runtimes(plugins: Plugins, texts: Sequence[str]) -> list[Runtime]:
    """Each text is NAME[:DEVICE]."""
    known: dict[str, Runtime] = {runtime.name: runtime for runtime in plugins.all("onnxport_runtimes")}
    chosen = []
    for name, _, device in (text.partition(":") for text in dict.fromkeys(texts or [""])):
        if name not in known:
            raise InputError(f"there is no runtime '{name}'; choose from: {', '.join(known)}")
        chosen.append(_on(known[name], device))
    return chosen


def _has_version(runtime: Runtime, version: str) -> bool:
    try:
        return any(f"{word}.".startswith(f"{version}.") for word in runtime.description.split())
    except InputError:  # It is not installed.
        return False


def _on(runtime: Runtime, device: str) -> Runtime:
    if not device:
        return runtime
    if not isinstance(runtime, OnDevices):
        raise InputError(f"the runtime '{runtime.name}' has no choice of device; leave out ':{device}'")
    return runtime.on(device)
