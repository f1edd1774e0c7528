"""Finds the targets and runtimes that the user names."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxport._model.contracts import Kernel, OnDevices, Runtime, Target
from onnxport._model.errors import InputError
from onnxport._plugins.manager import Plugins
from onnxport._targets.kernels import common_kernels
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._workers.runtime import WorkerRuntime, is_release

DEFAULT_TARGET = Target("default", OnnxRuntime(), kernels=common_kernels)
_NUMBERED_ALIKE = {"onnxruntime", "web"}


def chosen_target(plugins: Plugins, text: str, pythons: Sequence[str] = ()) -> Target:
    """`text` is NAME[@VERSION][:DEVICE]. Each runtime is also a target, in the version that is installed."""
    release, _, device = text.partition(":")
    name, _, version = release.partition("@")
    target = _named(plugins, name, version or None, device.lower() or "cpu")
    if target is None:
        raise InputError(f"there is no target '{release}'; {_remedy(plugins, name)}")
    runtime = target.runtime
    if isinstance(runtime, WorkerRuntime):
        runtime = replace(runtime, pythons=tuple(pythons))
    if device and target.device != device.lower():
        runtime, target = _on(runtime, device), replace(target, device=device.lower())
    return replace(target, runtime=runtime, kernels=target.kernels or common_kernels)


def _named(plugins: Plugins, name: str, version: str | None, device: str) -> Target | None:
    offered: list[Target] = plugins.all("onnxport_targets", version=version, device=device)
    targets = {each.name: each for each in offered}
    if name in targets:
        return targets[name]
    runtime = {each.name: each for each in plugins.all("onnxport_runtimes")}.get(name)
    return Target(name, runtime) if runtime and (version is None or _has_version(runtime, version)) else None


def _remedy(plugins: Plugins, name: str) -> str:
    if target := _named(plugins, name, None, "cpu"):
        return (
            f"choose a version from {target.versions}" if target.versions else "install that version, or leave it out"
        )
    spelled = re.fullmatch(r"([a-z]+)[\s=<>~_-]*(\d[\d.]*)", name)
    if spelled and _named(plugins, spelled[1], None, "cpu"):
        return f"write NAME@VERSION, as in {spelled[1]}@{spelled[2]}"
    everything = [*plugins.all("onnxport_runtimes"), *plugins.all("onnxport_targets", version=None, device="cpu")]
    names = dict.fromkeys(each.name for each in everything)
    return f"choose from: {', '.join(names)}, as NAME or NAME@VERSION"


def combined(targets: Sequence[Target]) -> Target:
    """A target for what all of them can run. A pass that is only for speed stays if each of them has it."""
    if len(targets) <= 1:
        return targets[0] if targets else DEFAULT_TARGET
    names = list(dict.fromkeys(each.name for each in targets))
    passes = [each for target in targets for each in target.passes]
    devices = {each.device for each in targets}
    return Target(
        "+".join(names),
        targets[0].runtime,
        min((each.opset for each in targets if each.opset), default=None),
        min((each.ir_version for each in targets if each.ir_version), default=None),
        [each for each in dict.fromkeys(passes) if each.required or all(each in other.passes for other in targets)],
        functools.cache(functools.partial(_shared_kernels, tuple(targets))),
        min(each.version for each in targets) if len(names) == 1 or set(names) == _NUMBERED_ALIKE else (),
        devices.pop() if len(devices) == 1 else "several",
        "; ".join(each.stand_in for each in targets if each.stand_in),
    )


def _shared_kernels(targets: Sequence[Target], op_type: str, opset: int) -> list[Kernel]:
    shared = []
    for kernels in itertools.product(*(each.kernels(op_type, opset) for each in targets if each.kernels)):
        variables = {name for kernel in kernels for name in kernel}
        both = {name: set.intersection(*(set(each[name]) for each in kernels if name in each)) for name in variables}
        shared += [both] if all(both.values()) else []
    return list(shared)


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
        return any(is_release(word, version) for word in runtime.description.split())
    except InputError:  # It is not installed.
        return False


def _on(runtime: Runtime, device: str) -> Runtime:
    if not device:
        return runtime
    if not isinstance(runtime, OnDevices):
        raise InputError(f"the runtime '{runtime.name}' has no choice of device; leave out ':{device}'")
    return runtime.on(device)
