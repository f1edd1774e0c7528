"""Starts a session of any release of ONNX Runtime, in this process or in a worker with Python 3.8 or newer."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

_FATAL_ONLY = 4
_LARGE_DATA_BYTES = 1 << 30
_WIDENS_WEIGHTS = "FuseFp16InitializerToFp32NodeTransformer"
# With TF32, which is the default, a GPU multiplies float32 with the precision of float16.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_FIRST_WITH_USE_TF32 = (1, 18)


class ProviderError(ImportError):
    """A provider that the build has, but that cannot start on this machine."""


def short(provider: str) -> str:
    return provider.replace("ExecutionProvider", "")


def describe() -> dict[str, Any]:
    import onnxruntime

    return {"version": onnxruntime.__version__, "devices": list(map(short, onnxruntime.get_available_providers()))}


def load(path: str, device: str, outputs: Sequence[str]) -> Callable[[Mapping[str, Any]], Any]:
    import onnxruntime

    providers = {short(provider).lower(): provider for provider in onnxruntime.get_available_providers()}
    if device not in providers:
        raise ProviderError(f"this build of ONNX Runtime has no provider '{device}'; it has: {', '.join(providers)}")
    session = start(Path(path), providers[device])
    if has_bfloat16(session):
        raise TypeError("inputs and outputs in bfloat16 can only be tried in the installed release")
    return lambda feeds: session.run(None, feeds)


def has_bfloat16(session: Any) -> bool:
    return any("bfloat16" in slot.type for slot in (*session.get_inputs(), *session.get_outputs()))


def start(path: Path, provider: str, *, optimise: bool = True, of_parts: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        options.intra_op_num_threads = int(threads)
    # Idle threads would otherwise spin while the reference runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.load_model_format", "ONNX")  # Whatever the file's name ends in.
    # This step changes no value, and crashes the process on some parts of float16 graphs.
    unwanted = [_WIDENS_WEIGHTS] * of_parts
    is_large = sum(file.stat().st_size for file in path.parent.glob("*[._]data")) > _LARGE_DATA_BYTES
    if is_large:
        # The weights then stay in the mapped file. Packing them in advance would make a private copy.
        options.add_session_config_entry("session.disable_prepacking", "1")
        # So would folding the casts of bfloat16 weights, or running them all before the first layer.
        unwanted.append("ConstantFolding")
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    if unwanted:
        options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(unwanted))
    providers = _with_options(provider, onnxruntime.__version__)
    lacking = f"ONNX Runtime's {short(provider)} provider did not start; check its libraries and the device's driver"
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers=providers, enable_fallback=0)
        if is_large and optimise and provider == "CPUExecutionProvider" and has_bfloat16(session):
            # A fused node waits for all older ones, so every weight would be widened at once.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            session = onnxruntime.InferenceSession(str(path), options, providers=providers, enable_fallback=0)
    except RuntimeError as error:  # Faults of the file have classes of their own.
        if provider == "CPUExecutionProvider":
            raise
        raise ProviderError(lacking) from error
    # Without a word, ONNX Runtime falls back to the CPU.
    if provider not in session.get_providers():
        raise ProviderError(lacking)
    return session


def _with_options(provider: str, version: str) -> list[tuple[str, dict[str, str]]]:
    has_options = tuple(map(int, version.split(".")[:2])) >= _FIRST_WITH_USE_TF32
    return [(provider, _PROVIDER_OPTIONS.get(provider, {}) if has_options else {})]
