"""Ops on batches of padded sequences. `axis` is the time axis, and the other of the first two is the batch."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, InputError, Value, translates
from onnxport_mxnet._ops._checks import require_rank


def sequence_lengths(op: Builder, x: Value, lengths: Value | None, axis: int = 0) -> Value:
    """The checked length of each sequence of `x`, as int64."""
    if lengths is None:
        raise InputError("use_sequence_length is set, but there is no input with the lengths")
    op.require_at_least(x.rank, 2, "the number of axes of the sequences")
    require_rank(lengths, 1, "the lengths")
    op.require_equal(lengths.dims[0], x.dims[1 - axis], "the batch sizes of the lengths and the sequences")
    op.expect_range(lengths, 1, x.dims[axis])
    return op.cast(lengths, DataType.INT64)


def within_lengths(op: Builder, x: Value, lengths: Value, axis: int = 0) -> Value:
    """A mask that broadcasts to `x` and is false in the padding."""
    steps = op.Unsqueeze(op.arange(x.dims[axis]), [other for other in range(x.rank) if other != axis])
    return steps < op.Unsqueeze(lengths, [other for other in range(x.rank) if other != 1 - axis])


@translates("SequenceMask", "_npx_sequence_mask")
def sequence_mask(
    op: Builder,
    x: Value,
    lengths: Value | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: Literal[0, 1] = 0,
) -> Value:
    if not use_sequence_length:
        return x
    mask = within_lengths(op, x, sequence_lengths(op, x, lengths, axis), axis)
    return op.Where(mask, x, op.tensor(value, x.dtype))


@translates("SequenceLast", "_npx_sequence_last")
def sequence_last(
    op: Builder, x: Value, lengths: Value | None = None, *, use_sequence_length: bool = False, axis: Literal[0, 1] = 0
) -> Value:
    if not use_sequence_length:
        return op.Gather(x, -1, axis=axis)
    places = [sequence_lengths(op, x, lengths, axis) - 1, op.arange(x.dims[1 - axis])]
    pairs = op.Concat(*(op.Unsqueeze(place, [1]) for place in (places[::-1] if axis else places)), axis=1)
    return op.declare(op.GatherND(x, pairs), [x.dims[1 - axis], *x.dims[2:]])


@translates("SequenceReverse", "_npx_sequence_reverse")
def sequence_reverse(
    op: Builder, x: Value, lengths: Value | None = None, *, use_sequence_length: bool = False, axis: Literal[0] = 0
) -> Value:
    if not use_sequence_length:
        return op.declare(op.slice(x, 0, step=-1), x.dims)
    return op.ReverseSequence(x, sequence_lengths(op, x, lengths), time_axis=0, batch_axis=1)
