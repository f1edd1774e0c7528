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


@translates("python::branch")
def branch(
    op: Builder, condition: Value, then: ir.Graph, its_operands: Sequence[Any], other: ir.Graph, operands: Sequence[Any]
) -> list[Value]:
    return op.if_else(condition, lambda: op.inline(then, its_operands), lambda: op.inline(other, operands))


@translates("python::loop")
def loop(
    op: Builder,
    count: Value,
    going: Value,
    state: Sequence[Value],
    gathered: Sequence[Value],
    body: ir.Graph,
    operands: Sequence[Any],
) -> list[Value]:
    def step(index: Value, carried: list[Value]) -> Step:
        for value, declared in zip(carried, body.inputs[1:], strict=False):
            op.declare(value, list(declared.shape or ()))  # type: ignore[arg-type]
        again, *results = op.inline(body, [index, *carried, *operands])
        return Step(results[: len(state)], results[len(state) :], keep_going=again)

    results = op.loop(step, state, count=count, condition=going, reshapes_state=True)
    pieces = body.outputs[1 + len(state) :]
    for position, (start, piece) in enumerate(zip(gathered, pieces, strict=True), len(state)):
        rows = results[position].dims[0] * piece.shape[0]  # type: ignore[index, operator]
        added = op.Reshape(results[position], [rows, *start.dims[1:]], allowzero=1)
        results[position] = added if start.dims[0] == 0 else op.Concat(start, added, axis=0)
    return results
