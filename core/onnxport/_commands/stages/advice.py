"""Advice on a failure whose cause may be the command, and not the file. None of it changes a verdict."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._commands.stages.examining import Examination, explained
from onnxport._io.onnx_file import stored_tensors
from onnxport._model.capture import Capture
from onnxport._model.contracts import Framework
from onnxport._model.errors import InputError
from onnxport._model.findings import Findings

_ADVICE_ON_SIZES = re.compile(r"; (give a size that fits|check the input shapes).*")


@contextlib.contextmanager
def advising(advice: str | None) -> Iterator[None]:
    """Adds `advice` to an input's error. Advice on sizes gives way to it, since no size would help."""
    try:
        yield
    except InputError as error:
        if advice is None:
            raise
        problem, *rest = _ADVICE_ON_SIZES.sub("", str(error)).partition("\n")
        raise InputError(f"{problem}; {advice}{''.join(rest)}") from None


def advised(examination: Examination, notes: Iterable[str]) -> Examination:
    """`notes` is read only on a mismatch, so a generator may work for them."""
    if not examination.findings.differ:
        return examination
    findings = examination.findings
    return explained(examination, lambda: replace(examination, findings=findings + Findings(notes=list(notes))))


def lacks_weights(model: Any, framework: Framework, options: Mapping[str, Any]) -> bool:
    """Whether a factory builds the model, and its framework's option `weights` is not used."""
    is_factory = isinstance(model, str) and ":" in model and not Path(model).exists()
    has_option = any(each.name == "weights" for each in fields(framework.options))
    return is_factory and has_option and options.get("weights") is None


def on_weights(capture: Capture, file: ir.Model | None = None, flag: str = "--weights FILE") -> Iterator[str]:
    """For a model that `lacks_weights`. Nothing, if it has none, or `file` holds them all."""
    weights = {name: value.const_value for name, value in capture.graph.initializers.items()}
    problem = "the weights may differ"
    if capture.graph and not weights:
        return
    if file is not None and weights:
        stored = {(), *map(_fingerprint, stored_tensors(file.graph))}
        if not (absent := [name for name, tensor in weights.items() if _fingerprint(tensor) not in stored]):
            return
        problem += f": {len(absent)} of the model's {len(weights)}, such as '{absent[0]}', were not found in the file"
    yield f"{problem}; a factory that loads no weights makes new random ones each time, so give them with {flag}"


def _fingerprint(tensor: ir.TensorProtocol | None) -> tuple[float, ...]:
    """It stays the same when an exporter renames, reshapes or transposes a weight."""
    if tensor is None or not tensor.size or not tensor.dtype.is_floating_point():
        return ()
    array = tensor.numpy()
    return array.size, float(array.min()), float(array.max())
