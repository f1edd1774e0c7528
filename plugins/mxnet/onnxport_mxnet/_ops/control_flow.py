"""Loops, branches and nested graphs. A `*_locs` attribute lists positions, among an op's or a body's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir
from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, translates
from onnxport.plugin import Step, arguments_of, refuses
from onnxport_mxnet._capture.graph import body_graph
from onnxport_mxnet._ops._tensors import expand, has_numpy_shapes, has_open_sizes, mark_open_sizes
from onnxport_mxnet._symbols.limits import MAX_RETRIED_DEPTH
from onnxport_mxnet._symbols.symbol import parse_symbol

# The lists of positions say the same.
_COUNTS = ["num_args", "num_outputs"]


def _pick(values: Sequence[Value], positions: Sequence[int]) -> list[Value]:
    if not all(0 <= position < len(values) for position in positions):
        raise InputError(f"it refers to the positions {list(positions)} among {len(values)} values")
    return [values[position] for position in positions]


def _call(op: Builder, graph: ir.Graph, arguments: Sequence[Value]) -> list[Value]:
    op.require_equal(len(arguments), len(graph.inputs), "the numbers of values that a subgraph gets and takes")
    return op.inline(graph, arguments)


def _holds(op: Builder, condition: ir.Graph, arguments: Sequence[Value]) -> Value:
    return op.cast(op.reshape(_call(op, condition, arguments)[0], []), DataType.BOOL)


def _levels(graph: ir.Graph) -> int:
    bodies = (body for node in graph for body in arguments_of(node)[1].get("subgraphs", ()))
    return 1 + max(map(_levels, bodies), default=0)


def _require_few_levels(body: ir.Graph) -> None:
    if _levels(body) > MAX_RETRIED_DEPTH:
        raise InputError(f"loops whose states have no fixed shape may be nested at most {MAX_RETRIED_DEPTH} deep")


@translates("_foreach", "_npx_foreach", ignores=_COUNTS)
def foreach(
    op: Builder,
    *inputs: Value,
    subgraphs: list[ir.Graph],
    num_out_data: int,
    in_data_locs: tuple[int, ...],
    in_state_locs: tuple[int, ...],
    remain_locs: tuple[int, ...],
    in_state_index: tuple[int, ...] | None = None,
) -> list[Value]:
    """The inputs are the sequences, the states and the rest. `in_state_index` says which output feeds each state."""
    (body,) = subgraphs
    positions = [*in_data_locs, *in_state_locs, *remain_locs]
    if sorted(positions) != list(range(len(inputs))) or not in_data_locs:
        raise InputError(f"the positions {positions} do not match its {len(inputs)} inputs")
    first_state, first_constant = len(in_data_locs), len(in_data_locs) + len(in_state_locs)
    # MXNet's element of a vector has the shape (1,).
    sequences = [op.Unsqueeze(x, [1]) if x.rank == 1 else x for x in inputs[:first_state]]
    for sequence in sequences:
        op.require_equal(sequence.dims[0], sequences[0].dims[0], "the lengths of the sequences")
    feeds = list(range(len(in_state_locs)) if in_state_index is None else in_state_index)
    # A state that the body never reads has no first value, so it is collected instead.
    unread = [index for index in range(len(body.outputs) - num_out_data) if index not in feeds]

    def run_body(state: Sequence[Value], items: Sequence[Value]) -> list[Value]:
        by_position = dict(zip(positions, [*items, *state, *inputs[first_constant:]], strict=True))
        return _call(op, body, [by_position[position] for position in range(len(inputs))])

    initial = inputs[first_state:first_constant]
    if has_open_sizes(op):  # A trial step, left unused, shows which sizes the states take.
        _require_few_levels(body)
        mark_open_sizes(body)
        trial = run_body(initial, [op.Gather(sequence, 0) for sequence in sequences])[num_out_data:]
        initial = tuple(expand(op, old, new.dims) for old, new in zip(initial, _pick(trial, feeds), strict=True))

    def step(state: list[Value], items: list[Value]) -> Step:
        results = run_body(state, items)
        new_state = _pick(results[num_out_data:], feeds)
        for old, new in zip(state, new_state, strict=True):
            op.require_equal(old.rank, new.rank, "the numbers of axes of a state before and after a step")
            for before, after in zip(old.dims, new.dims, strict=True):
                op.require_equal(before, after, "the sizes of a state before and after a step")
        return Step(new_state, [*results[:num_out_data], *_pick(results[num_out_data:], unread)])

    results = op.scan(step, initial, sequences)
    last, collected = dict(zip(feeds, results, strict=False)), results[len(feeds) :]
    last |= {index: op.Gather(steps, -1) for index, steps in zip(unread, collected[num_out_data:], strict=True)}
    return [*collected[:num_out_data], *(last[index] for index in sorted(last))]


def _padded_steps(op: Builder, steps: Value, count: int) -> Value:
    """MXNet returns `count` rows, and leaves those after the last step unwritten. They are zeros here."""
    taken, *dims = steps.dims
    # After no step at all, the runtime cannot tell the shape of a row.
    rows = op.Reshape(steps, [taken, *dims], allowzero=1) if not all(isinstance(dim, int) for dim in dims) else steps
    return op.declare(op.Concat(rows, op.full([count - taken, *dims], 0, steps.dtype), axis=0), [count, *dims])


@translates("_while_loop", "_npx_while_loop", ignores=_COUNTS)
def while_loop(
    op: Builder,
    *inputs: Value,
    subgraphs: list[ir.Graph],
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: tuple[int, ...],
    func_input_locs: tuple[int, ...],
    func_var_locs: tuple[int, ...],
) -> list[Value]:
    condition, body = subgraphs
    first_state = _pick(_pick(inputs, func_input_locs), func_var_locs)
    op.require_equal(len(first_state), len(body.outputs) - num_out_data, "the numbers of states in and out of the body")
    start = _holds(op, condition, _pick(inputs, cond_input_locs))
    reshapes_state = False

    def arguments(state: list[Value], positions: Sequence[int]) -> list[Value]:
        current = {func_input_locs[place]: value for place, value in zip(func_var_locs, state, strict=True)}
        return _pick([current.get(position, value) for position, value in enumerate(inputs)], positions)

    def step(_index: Value, state: list[Value]) -> Step:
        nonlocal reshapes_state
        results = _call(op, body, arguments(state, func_input_locs))
        new_state = results[num_out_data:]
        if any(old.rank != new.rank for old, new in zip(state, new_state, strict=True)):
            raise UnsupportedError("the number of axes of a loop variable changes from step to step")
        if not reshapes_state and any(old.dims != new.dims for old, new in zip(state, new_state, strict=True)):
            reshapes_state = True
            return Step(state)
        return Step(new_state, results[:num_out_data], _holds(op, condition, arguments(new_state, cond_input_locs)))

    results = op.loop(step, first_state, count=max_iterations, condition=start)
    if reshapes_state:  # Only the body can tell. The first loop is left unused.
        _require_few_levels(body)
        results = op.loop(step, first_state, count=max_iterations, condition=start, reshapes_state=True)
    collected = [_padded_steps(op, steps, max_iterations) for steps in results[len(first_state) :]]
    return [*collected, *results[: len(first_state)]]


@translates("_cond", "_npx_cond", ignores=_COUNTS)
def cond(
    op: Builder,
    *inputs: Value,
    subgraphs: list[ir.Graph],
    cond_input_locs: tuple[int, ...],
    then_input_locs: tuple[int, ...],
    else_input_locs: tuple[int, ...],
) -> list[Value]:
    condition, then, otherwise = subgraphs
    return op.if_else(
        _holds(op, condition, _pick(inputs, cond_input_locs)),
        lambda: _call(op, then, _pick(inputs, then_input_locs)),
        lambda: _call(op, otherwise, _pick(inputs, else_input_locs)),
    )


@translates(
    "_CachedOp",
    ignores=[
        *("static_alloc", "static_shape", "is_dynamic", "inline_limit"),
        *("forward_bulk_size", "backward_bulk_size", "data_indices", "param_indices"),
    ],
)
def cached_op(op: Builder, *inputs: Value, subgraphs: list[ir.Graph] | None = None, subgraph: str = "") -> list[Value]:
    """Partitioning saves the body as a subgraph, while MXNet itself loads it only as JSON in an attribute."""
    if subgraphs:
        return _call(op, subgraphs[0], inputs)
    symbol = parse_symbol(subgraph, "the attribute 'subgraph'")
    symbol = replace(symbol, numpy_shapes=has_numpy_shapes(op), mxnet_version=op.source.meta["mxnet_version"])
    return _call(op, body_graph(symbol), inputs)


THREAD_SAFE = refuses("_CachedOpThreadSafe", reason="it exists only inside a running MXNet, which cannot load it")
