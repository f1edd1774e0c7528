"""Which weights MXNet trains, and the ops whose gradients are not those of their translations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, functions
from onnxport.plugin import Operand, Training, Translator
from onnxport_mxnet._capture.source import Source
from onnxport_mxnet._symbols.op_facts import LOSS_HEADS, LOSS_MARKERS, MOVING_STATISTICS
from onnxport_mxnet._symbols.symbol import Entry
from onnxport_mxnet._symbols.training import inference_inputs
from onnxport_mxnet._symbols.wording import listed


def _stopped(op: Builder, *_inputs: Value, **_: Any) -> None:
    return None


def _refused(op: Builder, *_inputs: Value, **_: Any) -> None:
    raise UnsupportedError(
        "MXNet's gradient of it is not the derivative of its result; use --output to end the graph before this layer"
    )


def _multiplied(op: Builder, x: Value, *, scalar: float = 1, **_: Any) -> Value:
    return x * scalar


def _first_of_equals(test: str, op: Builder, a: Value, b: Operand) -> Value:
    b = op.tensor(b, a.dtype)
    return op.Where(op.emit(test, a, b)[0], a, b)


def _with_scalar(test: str, op: Builder, x: Value, *, scalar: float, **_: Any) -> Value:
    return _first_of_equals(test, op, x, scalar)


def _each_of_equals(
    op_type: str, op: Builder, x: Value, *, axis: tuple[int, ...] | None = None, exclude: bool = False, **_: Any
) -> Value:
    """Every element that is the extreme gets the whole gradient."""
    axes = [each for each in range(x.rank) if not axis or (each in map(x.axis, axis)) != exclude]
    is_extreme = op.Equal(x, functions.reduce(op, op_type, x, axes, keepdims=True))
    return functions.reduce(op, "ReduceSum", op.Where(is_extreme, x, 0), axes, keepdims=True)


def _modulo(op: Builder, a: Value, b: Value, **_: Any) -> Value:
    """MXNet rounds the quotient down, also for `fmod`, and makes no exception for a divisor of 0."""
    dtype = DataType.DOUBLE if DataType.DOUBLE in (a.dtype, b.dtype) else DataType.FLOAT
    a, b = op.cast(a, dtype), op.cast(b, dtype)
    return a - op.Floor(a / b) * b


def _modulo_of_scalar(op: Builder, x: Value, *, scalar: float, **_: Any) -> Value:
    return _modulo(op, op.tensor(scalar, x.dtype), x)


_SURROGATES: dict[str, Callable[..., Value | None]] = {
    "BlockGrad _contrib_box_decode _contrib_MultiBoxDetection _contrib_MultiProposal _contrib_Proposal": _stopped,
    "_contrib_box_nms": _refused,
    "_contrib_gradientmultiplier": _multiplied,
    "_contrib_round_ste _contrib_sign_ste": lambda op, x: x,
    "_mod broadcast_mod _npi_mod _npi_fmod": _modulo,
    "_mod_scalar _npi_mod_scalar _npi_fmod_scalar": lambda op, x, **_: x,
    "_rmod_scalar _npi_rmod_scalar _npi_rfmod_scalar": _modulo_of_scalar,
    "_maximum broadcast_maximum": functools.partial(_first_of_equals, "GreaterOrEqual"),
    "_minimum broadcast_minimum": functools.partial(_first_of_equals, "LessOrEqual"),
    "_maximum_scalar": functools.partial(_with_scalar, "GreaterOrEqual"),
    "_minimum_scalar": functools.partial(_with_scalar, "LessOrEqual"),
    "max _np_max _npi_max": functools.partial(_each_of_equals, "ReduceMax"),
    "min _np_min _npi_min": functools.partial(_each_of_equals, "ReduceMin"),
}


def training(source: Source, heads: list[Entry]) -> Training:
    symbol, frozen, losses = source.symbol, set(source.frozen), []
    for node in (symbol.nodes[index] for index in symbol.walk(heads, inference_inputs)):
        if node.op in MOVING_STATISTICS:
            frozen.update(symbol.nodes[entry.node].name for entry in node.inputs[3:])
        elif node.op in LOSS_HEADS | LOSS_MARKERS:
            losses.append(node.name)
        elif node.is_variable and _is_held(node.hints.get("__lr_mult__", "1"), node.hints.get("__init__", "")):
            frozen.add(node.name)
    note = f"The loss layer {listed(losses)} is differentiated as what it outputs, and reads no label."
    surrogates = [Translator(tuple(ops.split()), function) for ops, function in _SURROGATES.items()]
    return Training(frozen, surrogates=surrogates, notes=[note] * bool(losses))


def _is_held(learning_rate: str, initializer: str) -> bool:
    """Gluon gives each of its `Constant`s an initializer of its own."""
    return initializer.lower().lstrip('["').startswith("constant_") or learning_rate.strip("0.") == ""
