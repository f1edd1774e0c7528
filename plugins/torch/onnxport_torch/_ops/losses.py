"""The losses that models return beside their predictions. The rest decompose well."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Dim, product
from onnxport_torch._ops.axes import along
from onnxport_torch._ops.promotion import full_precision, to_result, widen

_NONE, _MEAN, _SUM = range(3)


def _reduced(op: Builder, losses: Value, reduction: int, total_weight: Value | None = None) -> Value:
    if reduction == _NONE:
        return losses
    total = functions.reduce(op, "ReduceSum", losses)
    return total if reduction == _SUM else total / (product(losses.dims) if total_weight is None else total_weight)


@translates("aten::mse_loss")
@full_precision
def mse_loss(op: Builder, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    error = x - target
    return _reduced(op, error * error, reduction)


@translates("aten::l1_loss", "aten::smooth_l1_loss")
@full_precision
def smooth_l1_loss(op: Builder, x: Value, target: Value, reduction: int = _MEAN, beta: float = 0) -> Value:
    error = op.Abs(x - target)
    if beta:
        error = op.Where(error < beta, error * error * (0.5 / beta), error - 0.5 * beta)
    return _reduced(op, error, reduction)


@translates("aten::huber_loss")
@full_precision
def huber_loss(op: Builder, x: Value, target: Value, reduction: int = _MEAN, delta: float = 1) -> Value:
    error = op.Abs(x - target)
    return _reduced(op, op.Where(error < delta, error * error * 0.5, (error - 0.5 * delta) * delta), reduction)


@translates("aten::binary_cross_entropy")
@full_precision
def binary_cross_entropy(op: Builder, x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    losses = (target - 1) * op.Max(functions.log1p(op, -x), -100) - target * op.Max(op.Log(x), -100)
    return _reduced(op, losses if weight is None else losses * weight, reduction)


@translates("aten::binary_cross_entropy_with_logits")
@full_precision
def binary_cross_entropy_with_logits(
    op: Builder, x: Value, target: Value, weight: Value | None, positive_weight: Value | None, reduction: int
) -> Value:
    surprise = op.Softplus(-x)
    if positive_weight is not None:
        surprise = surprise * ((positive_weight - 1) * target + 1)
    losses = (1 - target) * x + surprise
    return _reduced(op, losses if weight is None else losses * weight, reduction)


def _negative_log_likelihood(
    op: Builder, logs: Value, target: Value, weight: Value | None, reduction: int, ignored: Dim, smoothing: float = 0
) -> Value:
    axis = min(logs.rank - 1, 1)
    target = op.reshape(op.cast(target, DataType.INT64), [*logs.dims[:axis], *logs.dims[axis + 1 :]])
    op.expect_range(target, 0, logs.dims[axis] - 1)
    skipped = op.Equal(target, ignored)
    classes = op.Where(skipped, 0, target)
    if weight is not None:
        logs = logs * along(op, widen(op, weight), axis, logs.rank)
    picked = op.Squeeze(op.GatherElements(logs, op.Unsqueeze(classes, [axis]), axis=axis), [axis])
    if smoothing:
        picked = picked * (1 - smoothing) + op.ReduceMean(logs, [axis], keepdims=0) * smoothing
    weights = widen(op, 1) if weight is None else op.Gather(widen(op, weight), classes)
    total_weight = functions.reduce(op, "ReduceSum", op.Where(skipped, 0, weights))
    return to_result(op, _reduced(op, op.Where(skipped, 0, -picked), reduction, total_weight))


@translates("aten::nll_loss", "aten::nll_loss2d", "aten::nll_loss_nd")
def nll_loss(op: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignored: Dim) -> Value:
    return _negative_log_likelihood(op, widen(op, x), target, weight, reduction, ignored)


@translates("aten::cross_entropy_loss")
def cross_entropy(
    op: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignored: Dim, smoothing: float
) -> Value:
    axis = min(x.rank - 1, 1)
    logs = op.LogSoftmax(widen(op, x), axis=axis)
    if not target.dtype.is_floating_point():
        return _negative_log_likelihood(op, logs, target, weight, reduction, ignored, smoothing)
    shares = widen(op, target)
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / widen(op, x.dims[axis])
    if weight is not None:
        shares = shares * along(op, widen(op, weight), axis, x.rank)
    return to_result(op, _reduced(op, -op.ReduceSum(logs * shares, [axis], keepdims=0), reduction))
