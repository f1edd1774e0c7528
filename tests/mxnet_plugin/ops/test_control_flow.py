import numpy as np
import pytest
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, run_onnx, tensor, weight
from tests.mxnet_plugin.harness import variables as variables_of
from tests.mxnet_plugin.ops.layers import WIDE_FLOATS, check_against, ints
from tests.mxnet_plugin.symbols import symbol_json


def positions(names, among):
    return tuple(among.index(name) for name in names)


def foreach(collected, states, sequences, op="_foreach", first=None, **attributes):
    """`states` maps each state's name to its next value. A body's variables have the names of the op's inputs."""
    body = [*collected, *states.values()]
    names = variables_of(body)
    read = [name for name in states if name in names]
    rest = [name for name in names if name not in (*sequences, *states)]
    attributes |= {"num_args": len(names) + (op == "_foreach"), "num_outputs": len(body)}
    for kind, group in {"in_data": sequences, "in_state": read, "remain": rest}.items():
        attributes[f"{kind}_locs"] = positions(group, names)
    loop = node(op, *sequences, *(first or read), *rest, subgraphs=[body], num_out_data=len(collected), **attributes)
    return [loop[index] for index in range(len(body))]


def with_subgraphs(op, graphs, output_count, **attributes):
    names = list(dict.fromkeys(name for graph in graphs.values() for name in variables_of(graph)))
    attributes |= {f"{kind}_input_locs": positions(variables_of(graph), names) for kind, graph in graphs.items()}
    attributes |= {"num_args": len(names) + len(graphs) * ("npx" not in op), "num_outputs": output_count}
    result = node(op, *names, subgraphs=graphs.values(), **attributes)
    return [result[index] for index in range(output_count)]


def while_loop(condition, collected, states, limit, op="_while_loop"):
    body = [*collected, *states.values()]
    attributes = {"num_out_data": len(collected), "func_var_locs": positions(states, variables_of(body))}
    return with_subgraphs(op, {"cond": [condition], "func": body}, len(body), max_iterations=limit, **attributes)


def cond(condition, then, otherwise, op="_cond"):
    return with_subgraphs(op, {"cond": [condition], "then": then, "else": otherwise}, len(then))


CELL = node("tanh", node("elemwise_add", node("FullyConnected", "h", "w", num_hidden=4, no_bias=True), "x"))
CELL_INPUTS = {"x": (5, 3, 4), "h": (3, 4), "w": weight((4, 4))}
CELL_AXES = [(0, 1), (0,)]
TOTAL = node("elemwise_add", "x", "h")
BELOW_THREE = node("_lesser_scalar", "i", scalar=3)
COUNTING = {"i": node("_plus_scalar", "i", scalar=1), "h": node("sin", "h")}
GROWING = COUNTING | {"h": node("Concat", "h", "h", dim=0, num_args=2)}
BRANCHES = [node("sin", "x"), node("elemwise_add", "x", "y")], [node("cos", "y"), node("_copy", "x")]
IS_SET = node("_greater_scalar", "flag", scalar=0)


def counter(start):
    return {"i": np.array([start], "float32"), "h": (2, 4)}


def flagged(flag):
    return {"flag": np.array([flag], "float32"), "x": (2, 3), "y": (2, 3)}


CASES = [
    Case(foreach([node("cos", CELL)], {"h": CELL}, ["x"]), CELL_INPUTS, dynamic=CELL_AXES),
    Case(foreach([node("cos", "x")], {}, ["x"]), {"x": (5,)}),
    Case(foreach([], {"h": TOTAL}, ["x"]), {"x": (5, 3), "h": (3,)}),
    Case(
        foreach([], {"unread": node("elemwise_mul", "x", "y"), "h": TOTAL}, ["x"], "_npx_foreach", in_state_index=(1,)),
        {"x": (5, 3), "h": (3,), "y": (3,)},
    ),
    Case(while_loop(BELOW_THREE, [node("cos", "h")], COUNTING, 2), counter(0)),
    Case(while_loop(BELOW_THREE, [node("cos", "h")], COUNTING, 3, "_npx_while_loop"), counter(0)),
    Case(while_loop(BELOW_THREE, [], COUNTING, 9), counter(0)),
    Case(while_loop(BELOW_THREE, [], COUNTING, 9), counter(7)),
    Case(while_loop(BELOW_THREE, [], GROWING, 9), counter(0)),
    *(Case(cond(IS_SET, *BRANCHES, op), flagged(flag)) for op in ("_cond", "_npx_cond") for flag in (0, 1)),
    Case(foreach([], {"h": foreach([], {"h": TOTAL}, ["x"])[0]}, ["x"]), {"x": (5, 2, 3), "h": (3,)}),
    Case(
        foreach([CELL], {"h": node("_copy", CELL)}, ["x"], first=[node("_zeros", shape=(0, 4))]),
        {name: CELL_INPUTS[name] for name in "xw"},
        dynamic=(0, 1),
    ),
    Case("_CachedOp", [(2, 3), (2, 3)], {"subgraph": symbol_json(node("elemwise_sub", "x", "y"))}),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_scans():
    def cases(draw):
        shape, dtype = ints(draw, draw(st.integers(2, 4)), 1, 4), draw(WIDE_FLOATS)
        state = node("sin", node("elemwise_mul", *draw(st.permutations([TOTAL, node("elemwise_sub", "y", "z")]))))
        inputs = {name: tensor(shape if name in "xy" else shape[1:], dtype) for name in "xyhz"}
        collected = [node("cos", state), node("tanh", "y")][: draw(st.integers(0, 2))]
        return Case(foreach(collected, {"h": state}, draw(st.permutations(["x", "y"]))), inputs)

    check_draws(cases, 6)


@pytest.mark.parametrize("start", [1, 7])
def test_rows_after_the_last_step_are_zero(start):
    """MXNet leaves them unwritten."""
    rows, _, _ = run_onnx(Case(while_loop(BELOW_THREE, [node("cos", "h")], COUNTING, 5), counter(start)))
    assert rows.shape == (5, 2, 4)
    assert [row.any() for row in rows] == [step < 3 - start for step in range(5)]


def test_a_partition_is_its_subgraph():
    """MXNet saves this form, but cannot load it."""
    inputs = {"h": (3, 4), "w": weight((4, 4)), "x": (3, 4)}
    check_against(Case(node("_CachedOp", *inputs, subgraphs=[[CELL]], static_alloc=True), inputs), Case(CELL, inputs))


def test_a_state_that_changes_its_shape_in_a_scan_is_named():
    loop = foreach([], {"h": node("Concat", "x", "h", dim=0, num_args=2)}, ["x"])
    assert_refused(Case(loop, {"x": (5, 3), "h": (3,)}), "sizes of a state", InputError)
