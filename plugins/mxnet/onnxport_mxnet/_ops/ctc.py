"""The connectionist temporal classification loss."""

from __future__ import annotations

from typing import Literal

from onnx_ir import DataType

from onnxport import Builder, Value, translates
from onnxport.plugin import Step
from onnxport_mxnet._ops.sequence import sequence_lengths, within_lengths

# The logarithm of an impossible path. It is finite so that sums of exponentials never meet inf - inf.
_IMPOSSIBLE = -1e30


def _shifted(op: Builder, rows: Value, steps: int, fill: float) -> Value:
    return op.declare(op.slice(op.Pad(rows, [0, steps, 0, 0], fill), 1, None, -steps), rows.dims)


@translates("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss", "_npx_ctc_loss")
def ctc_loss(
    op: Builder,
    x: Value,
    label: Value,
    *lengths: Value,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Value:
    """The forward algorithm, over each label with a blank before, between and after its symbols."""
    op.require_equal(len(lengths), use_data_lengths + use_label_lengths, "the given and needed inputs with lengths")
    steps, batch, alphabet = x.dims
    longest = label.dims[1]
    op.require_equal(batch, label.dims[0], "the batch sizes of the scores and the labels")
    blank, padding = (0, 0) if blank_label == "first" else (alphabet - 1, -1)
    op.expect_range(label, padding + 1, padding + alphabet - 1)
    label = op.cast(label, DataType.INT64)
    if use_label_lengths:
        op.expect_range(lengths[-1], 1, longest)
        counts = op.Unsqueeze(op.cast(lengths[-1], DataType.INT64), [1])
    else:
        paddings_so_far = op.CumSum(op.cast(op.Equal(label, padding), DataType.INT64), 1)
        counts = op.ReduceSum(op.cast(op.Equal(paddings_so_far, 0), DataType.INT64), [1])

    symbols = op.Where(op.arange(longest) < counts, label, blank)
    pairs = op.Pad(op.Unsqueeze(symbols, [2]), [0, 0, 1, 0, 0, 0], blank)
    path = op.Pad(op.reshape(pairs, [batch, 2 * longest]), [0, 0, 0, 1], blank)
    may_skip = ~op.Equal(path, _shifted(op, path, 2, 0))
    sequences = [op.GatherElements(op.LogSoftmax(x, axis=2), op.Expand(path, [steps, *path.dims]), axis=2)]
    if use_data_lengths:
        sequences.append(within_lengths(op, x, sequence_lengths(op, x, lengths[0])))

    def step(state: list[Value], items: list[Value]) -> Step:
        (totals,) = state
        skips = op.Where(may_skip, _shifted(op, totals, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        ways = (op.Unsqueeze(way, [2]) for way in (totals, _shifted(op, totals, 1, _IMPOSSIBLE), skips))
        advanced = op.ReduceLogSumExp(op.Concat(*ways, axis=2), [2], keepdims=0) + items[0]
        return Step([op.Where(items[1], advanced, totals) if use_data_lengths else advanced])

    start = op.Pad(op.full([batch, 1], 0, x.dtype), [0, 0, 0, 2 * longest], _IMPOSSIBLE)
    (totals,) = op.scan(step, [start], sequences)
    places = op.arange(2 * longest + 1)
    endings = op.Where((places >= 2 * counts - 1) & (places <= 2 * counts), totals, _IMPOSSIBLE)
    likelihood = op.ReduceLogSumExp(endings, [1], keepdims=0)
    # MXNet gives 0 for a label that is too long for its sequence.
    return op.Where(likelihood > _IMPOSSIBLE / 2, -likelihood, 0)
