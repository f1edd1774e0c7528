"""torch's higher-order ops as If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxport import Builder, Value, translates
from onnxport.plugin import Operand, Step


@translates("higher_order::cond")
def cond(op: Builder, condition: Operand, then: ir.Graph, otherwise: ir.Graph, operands: Sequence[Any]) -> list[Value]:
    chosen = op.reshape(op.tensor(condition, ir.DataType.BOOL), [])
    return op.if_else(chosen, lambda: op.inline(then, operands), lambda: op.inline(otherwise, operands))


@translates("higher_order::while_loop")
def while_loop(
    op: Builder, condition: ir.Graph, body: ir.Graph, carried: Sequence[Operand], constants: Sequence[Any]
) -> list[Value]:
    def holds(state: Sequence[Value]) -> Value:
        return op.cast(op.inline(condition, [*state, *constants])[0], ir.DataType.BOOL)

    def step(_index: Value, state: list[Value]) -> Step:
        state = op.inline(body, [*state, *constants])
        return Step(state, keep_going=holds(state))

    start = [op.tensor(each) for each in carried]
    return op.loop(step, start, condition=holds(start))


@translates("higher_order::scan")
def scan(
    op: Builder, body: ir.Graph, start: Sequence[Value], sequences: Sequence[Value], constants: Sequence[Any]
) -> list[Value]:
    def step(state: list[Value], items: list[Value]) -> Step:
        results = op.inline(body, [*state, *items, *constants])
        return Step(results[: len(state)], results[len(state) :])

    return op.scan(step, start, sequences)


@translates("higher_order::map_impl")
def map_rows(op: Builder, body: ir.Graph, sequences: Sequence[Value], constants: Sequence[Any]) -> list[Value]:
    return scan(op, body, [], sequences, constants)
