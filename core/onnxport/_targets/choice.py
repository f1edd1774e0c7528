"""Finds the targets and runtimes that the user names."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import onnx_ir as ir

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
    target = known_targets(plugins, version or None).get(name)
    if target is None:
        names = known_targets(plugins, None)
        remedy = "install that version, or leave it out" if name in names else f"choose from: {', '.join(names)}"
        raise InputError(f"there is no target '{release}'; {remedy}")
    return dataclasses.replace(target, runtime=_on(target.runtime, device), kernels=target.kernels or kernels)


def known_targets(plugins: Plugins, version: str | None) -> dict[str, Target]:
    runtimes = [each for each in plugins.all("onnxport_runtimes") if not version or _has_version(each, version)]
    targets = [*(Target(each.name, each) for each in runtimes), *plugins.all("onnxport_targets", version=version)]
    return {target.name: target for target in targets}


def too_new_for(target: Target, model: ir.Model) -> str | None:
    """Why the target cannot read the model, though the runtime that stands in for it may."""
    versions = {"opset": (model.opset_imports.get("", 0), target.opset)}
    versions["IR version"] = (model.ir_version, target.ir_version)
    for kind, (version, newest) in versions.items():
        if newest is not None and version > newest:
            return f"the file has {kind} {version}, and the target '{target.name}' reads up to {newest}"
    return None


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
