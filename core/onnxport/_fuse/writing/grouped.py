"""Causal attention as ONNX Runtime's GroupQueryAttention, which writes its cache in place.

The op does not compute every case: it hides all later keys, whatever the mask says; a query that sees nothing gets
something else than in the original; and it refuses a batch that has both a past and several new tokens. So the graph
tests the premises once in each run, and each layer has a branch of plain ops for when they do not hold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from onnx_ir import DataType

from onnxport._fuse.base.splicing import Splice
from onnxport._fuse.finding.attention import Attention
from onnxport._fuse.finding.habits import Habit
from onnxport._fuse.finding.scores import ABSORBING, HIDING
from onnxport._fuse.writing.bias import bias_of, filled_out
from onnxport._fuse.writing.operands import Operands, join_heads, split_heads
from onnxport._fuse.writing.plain import attend
from onnxport._fuse.writing.rotation import Table, angles, table_of, turned_by_own_op
from onnxport._model.sizes import Dim
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

# The kernel takes heads, and tables of angles, only in multiples of this many columns.
_COLUMNS = 8


class _Premises(NamedTuple):
    hold: Value
    hold_without_bias: Value


def fits(attention: Attention, habit: Habit) -> bool:
    query, key, value = attention.query, attention.key, attention.value
    same_tokens = query.length == key.length and (attention.cache is not None or attention.total == key.length)
    return habit.is_causal and same_tokens and query.width == value.width and query.width % _COLUMNS == 0


def _turns_inside(attention: Attention) -> bool:
    query, key = attention.query.rotation, attention.key.rotation
    if query is None or key is None or query.key != key.key:
        return False
    return query.pairs % _COLUMNS == 0 and attention.query.width % (2 * _COLUMNS) == 0


def write(splice: Splice, attention: Attention, habit: Habit) -> list[Value]:
    """The result in rows, and then the new cache, if there is one."""
    op, operands, batch, total = splice.op, Operands(splice, attention), attention.batch, attention.total
    query, key = attention.query, attention.key
    past = [splice.use(each) for each in attention.cache.past] if attention.cache else []
    sinks = None if attention.sinks is None else op.reshape(splice.use(attention.sinks), [query.count])
    inside = _turns_inside(attention)

    packed = operands.packed() if inside or not (query.rotation or key.rotation) else None
    given = [packed] if packed else [operands.rows(each) for each in operands.all]
    if not packed and not inside:
        given = [turned_by_own_op(splice, x, each, batch) for x, each in zip(given, operands.all, strict=True)]

    # What all layers share is built here, outside the branches.
    lengths = splice.once(("lengths", batch, total), lambda: _lengths(op, batch, total))
    table = table_of(splice, query, batch) if inside else None
    lookup = [None] * 3 if table is None else splice.once(("long", table, total), lambda: _lookup(op, table, total))

    def fused(bias: Value | None) -> list[Value]:
        absent: list[Value | None] = [None, None]
        inputs = [*[*given, *absent][:3], *(past or absent), *lengths, *lookup, bias, sinks]
        cache = [batch, key.count, total, key.width]
        results = splice.own_op(
            "GroupQueryAttention",
            inputs,
            [[batch, query.length, query.count * query.width], cache, cache],
            num_heads=query.count,
            kv_num_heads=key.count,
            scale=float(attention.scale),
            softcap=float(attention.softcap) or None,
            local_window_size=habit.window,
            do_rotary=int(inside),
            rotary_interleaved=int(query.rotation.interleaved) if inside and query.rotation else None,
        )
        return results[: 1 + len(past)]

    same_angles = not inside or batch == 1 or (query.rotation and query.rotation.is_shared)
    if attention.is_causal and not attention.terms and not past and same_angles:
        return fused(None)

    bias = bias_of(splice, attention)
    assert bias is not None
    whole = splice.once(("whole", bias, query.length), lambda: filled_out(op, bias, query.length, total))
    cosines = tuple(angles(splice, query, batch)) if inside else ()
    premises = splice.once(("premises", whole, cosines, habit), lambda: _premises(op, attention, whole, habit, cosines))
    ends = splice.once(
        ("ends", query.length, total), lambda: [op.tensor([each]) for each in (total - query.length, total)]
    )

    def plain() -> list[Value]:
        widths = [each.count * each.width for each in operands.all]
        rows = op.emit("Split", packed, widths, axis=2, outputs=3) if packed else given
        if inside:
            rows = [turned_by_own_op(splice, x, each, batch) for x, each in zip(rows, operands.all, strict=True)]
        queries, *new = (split_heads(op, x, each.count) for x, each in zip(rows, operands.all, strict=True))
        caches = [_appended(op, old, more, total, *ends) for old, more in zip(past, new, strict=False)]
        keys, values = [used for used, _ in caches] or new
        result = attend(op, attention, queries, keys, values, bias, sinks)
        if attention.zeroes_empty_rows:
            result = op.Where(op.Equal(op.ReduceMax(bias, [3]), -math.inf), 0.0, result)
        return [join_heads(op, result), *(whole for _, whole in caches)]

    def general() -> list[Value]:
        return op.if_else(premises.hold, lambda: fused(op.Max(whole, ABSORBING)), plain)

    return op.if_else(premises.hold_without_bias, lambda: fused(None), general) if habit.is_only_causal else general()


def _appended(op: Builder, old: Value, new: Value, total: Dim, before: Value, after: Value) -> tuple[Value, Value]:
    """The tokens so far, and the new cache. A cache that is written in place has room after them, which it keeps."""
    batch, heads, _, width = new.dims
    used = op.declare(op.Concat(op.Slice(old, [0], before, [2]), new, axis=2), [batch, heads, total, width])
    room = op.declare(op.Slice(old, after, [2**62], [2]), [batch, heads, None, width])
    return used, op.declare(op.Concat(used, room, axis=2), used.dims)


def _lengths(op: Builder, batch: Dim, total: Dim) -> list[Value]:
    """Padding counts as tokens, which the bias hides. So each token has the same place in the cache as before."""
    count = op.cast(op.tensor([total]), DataType.INT32)
    return [op.declare(op.Expand(count - 1, [batch]), [batch]), op.Squeeze(count, [0])]


def _lookup(op: Builder, table: Table, total: Dim) -> list[Value | None]:
    """The kernel wants tables that are at least as long as the sequence."""
    padding = op.tensor([0, 0, total, 0])
    return [op.Pad(table.cos, padding), op.Pad(table.sin, padding), table.rows]


def _premises(op: Builder, attention: Attention, bias: Value, habit: Habit, angles: Sequence[Value]) -> _Premises:
    """Comparisons are with 0, since verification would take any other number for a threshold of the model."""

    def highest(x: Value) -> Value:
        return op.ReduceMax(x, keepdims=0)

    def no_row_is_empty() -> Value:
        return op.ReduceMin(op.ReduceMax(bias, [3]), keepdims=0) - HIDING / 2 > 0

    def of_one_step() -> list[Value]:
        return [no_row_is_empty(), op.Equal(highest(op.Abs(bias)), 0.0)]

    def of_any_run() -> list[Value]:
        batch, length, total = (op.tensor(each) for each in (attention.batch, attention.query.length, attention.total))
        places = op.declare(op.Range(total - length, total, 1), [attention.query.length])
        age = op.Unsqueeze(places, [1]) - op.arange(attention.total)
        seen = age >= 0 if habit.window is None else (age >= 0) & (age < habit.window)
        hides_the_rest = highest(op.Where(seen, -math.inf, bias)) - HIDING < 0
        # Without a past, the kernel turns each sample by the angles of the first.
        is_first = op.Equal(length, total)
        for each in angles:
            is_first = is_first & op.Equal(highest(op.Abs(each - op.slice(each, 0, 0, 1))), 0.0)
        basic = hides_the_rest & (op.Equal(batch, 1) | is_first | op.reshape(is_step, []))
        return [basic & no_row_is_empty(), basic & op.Equal(highest(op.Where(seen, op.Abs(bias), 0.0)), 0.0)]

    # Decoding runs one new token after a past, again and again, and then little needs testing.
    is_step = op.tensor([attention.query.length]) < op.Min(op.tensor([attention.total]), 2)
    if habit.window is not None or attention.cache is None:
        return _Premises(*of_any_run())
    return _Premises(*op.if_else(is_step, of_one_step, of_any_run))
