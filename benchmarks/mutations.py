"""Random changes to an ONNX graph. Each makes one change in place and describes it, or raises `IndexError` if the
graph has no place for it. The result need not be valid, nor differ."""

import numpy as np
import onnx
import onnx_ir as ir

MUTATIONS = {}
FACTORS = [1.003, 1.01, 1.03, 0.97, 1.1, 0.9, 1.5, 0.5, 2, 10, 0.1, -1, 0]
COMPARING = {"Clip", "Min", "Max", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"}
COMMUTING = {"Add", "Mul", "Min", "Max", "And", "Or", "Equal", "Sum"}
SIMILAR_OPS = """
    Add Sub | Mul Div | Min Max | And Or Xor | Sin Cos | Floor Ceil Round | Greater GreaterOrEqual | Less LessOrEqual |
    Greater Less | Equal LessOrEqual GreaterOrEqual | Relu LeakyRelu Elu Gelu Softplus HardSwish Abs Identity |
    Sigmoid HardSigmoid Tanh | Tanh Softsign Erf Identity | Softmax LogSoftmax Hardmax | Exp Softplus | Sqrt Abs Log |
    Neg Abs Identity | Not Identity | MaxPool AveragePool LpPool | GlobalAveragePool GlobalMaxPool | ArgMax ArgMin |
    ReduceSum ReduceMean ReduceMax | ReduceMax ReduceMin ReduceLogSumExp | ReduceL2 ReduceL1 ReduceSumSquare | Div Mod
"""
SIMILAR_WORDS = """
    none tanh | constant reflect edge wrap | nearest linear cubic | half_pixel align_corners asymmetric |
    forward reverse | floor ceil round_prefer_floor | NOTSET SAME_UPPER SAME_LOWER
"""


def mutation(kind):
    def register(change):
        MUTATIONS[kind] = change
        return change

    return register


def others(table, word):
    groups = [group.split() for group in table.split("|")]
    return sorted({each for group in groups if word in group for each in group} - {word})


def place(node):
    return f"node '{node.name}' ({node.op_type})"


def schema_of(graph, op_type):
    return onnx.defs.get_schema(op_type, graph.opset_imports[""])


@mutation("attribute")
def change_attribute(graph, rng):
    sites = []
    for node in graph:
        declared = schema_of(graph, node.op_type).attributes.items()
        defaults = {name: ir.from_proto(each.default_value) for name, each in declared if each.default_value.name}
        sites += [(node, name, each.value) for name, each in sorted((defaults | dict(node.attributes)).items())]
    node, name, old = rng.choice([site for site in sites if isinstance(site[2], int | float | str | list | tuple)])
    if isinstance(old, str):
        new = rng.choice(others(SIMILAR_WORDS, old))
    elif isinstance(old, float):
        new = old * rng.choice([*FACTORS, 100]) if old else 0.1
    elif isinstance(old, int):
        new = old + rng.choice([-1, 1])
    else:
        new = list(old)
        first, second = (rng.choice([i for i, each in enumerate(old) if isinstance(each, int)]) for _ in range(2))
        if first == second:
            new[first] += rng.choice([-1, 1])
        elif old[first] == old[second]:  # As with padding that went to the other side.
            new[first], new[second] = old[first] + 1, old[second] - 1
        else:
            new[first], new[second] = old[second], old[first]
    node.attributes[name] = ir.convenience.convert_attribute(name, new)
    return f"{place(node)}: {name} from {old} to {new}"


def constant(graph, name, array):
    value = ir.val(name, const_value=ir.tensor(array, name=name), dtype=ir.DataType.from_numpy(array.dtype))
    value.shape = ir.Shape(array.shape)
    graph.register_initializer(value)
    return value


def constant_mutation(kind, applies):
    """For a function that changes a copy of a constant in place. Only one node gets the copy."""

    def register(edit):
        @mutation(kind)
        def change(graph, rng):
            uses = [(node, index, value) for node in graph for index, value in enumerate(node.inputs) if value]
            arrays = [(*use, use[2].const_value.numpy()) for use in uses if use[2].const_value is not None]
            node, index, value, array = rng.choice([use for use in arrays if use[3].size and applies(use[0], use[3])])
            array = array.copy()
            words = edit(array, rng)
            node.replace_input_with(index, constant(graph, f"{value.name}.1", array))
            return f"{place(node)}: input {index}, '{value.name}' of shape {array.shape}: {words}"

        return edit

    return register


@constant_mutation("constant: scalar", lambda node, array: array.size == 1 and node.op_type not in COMPARING)
@constant_mutation("constant: threshold", lambda node, array: array.size == 1 and node.op_type in COMPARING)
@constant_mutation("constant: one element", lambda node, array: array.size > 1)
def change_element(array, rng):
    index = tuple(rng.randrange(size) for size in array.shape)
    old = array[index].item()
    if isinstance(old, bool):
        array[index] = not old
    elif isinstance(old, int):
        # A division of integers by zero would end the process, and the largest integers only mean "to the end".
        array[index] = rng.choice([new for new in (old - 1, old + 1, old + 2, old * 2, old // 2) if 0 < abs(new) < 1e9])
    else:
        step = rng.choice([-1, 1]) * rng.choice([0.01, 0.1, 1]) * (np.abs(array).mean() or 1)
        array[index] = rng.choice([old * rng.choice(FACTORS), old + step])
    return f"{list(index) if array.size > 1 else 'value'} from {old:.6g} to {array[index]:.6g}"


@constant_mutation("constant: row or channel", lambda node, array: array.dtype.kind == "f" and array.squeeze().ndim > 1)
def change_row(array, rng):
    axis = rng.choice([axis for axis, size in enumerate(array.shape) if size > 1])
    rows = np.moveaxis(array, axis, 0)
    index = rng.randrange(len(rows))
    if rng.random() < 0.2:
        rows[index] = rows[index - 1]
        return f"index {index} of axis {axis} repeats the one before"
    rows[index] *= (factor := rng.choice(FACTORS))
    return f"index {index} of axis {axis} times {factor}"


@constant_mutation("constant: scale", lambda node, array: array.dtype.kind == "f" and array.size > 1)
def change_scale(array, rng):
    array *= (factor := rng.choice(FACTORS))
    return f"all times {factor}"


def alike(first, second):
    """Whether two values have one dtype and shape. Dynamic sizes count as equal."""
    if not first or not second or first is second or first.shape is None or second.shape is None:
        return False
    shapes = [[dim if isinstance(dim, int) else None for dim in value.shape] for value in (first, second)]
    return first.dtype == second.dtype and shapes[0] == shapes[1]


@mutation("operand: swapped")
def swap_operands(graph, rng):
    sites = [
        (node, i, j)
        for node in graph
        for j, second in enumerate(node.inputs)
        for i, first in enumerate(node.inputs[:j])
        if node.op_type not in COMMUTING and first and second and first.dtype == second.dtype
    ]
    node, i, j = rng.choice(sites)
    first, second = node.inputs[i], node.inputs[j]
    node.replace_input_with(i, second)
    node.replace_input_with(j, first)
    return f"{place(node)}: inputs {i} and {j} swapped"


@mutation("operand: rewired")
def rewire_operand(graph, rng):
    nodes = list(graph)
    node = rng.choice(nodes)
    index, old = rng.choice(list(enumerate(node.inputs)))
    earlier = [output for each in nodes[: nodes.index(node)] for output in each.outputs]
    new = rng.choice([each for each in (*graph.inputs, *graph.initializers.values(), *earlier) if alike(each, old)])
    node.replace_input_with(index, new)
    return f"{place(node)}: input {index} from '{old.name}' to '{new.name}'"


@mutation("op")
def change_op(graph, rng):
    node = rng.choice([node for node in graph if others(SIMILAR_OPS, node.op_type)])
    words = place(node)
    node.op_type = rng.choice(others(SIMILAR_OPS, node.op_type))
    for name in set(node.attributes) - set(schema_of(graph, node.op_type).attributes):
        del node.attributes[name]
    return f"{words}: became {node.op_type}"


@mutation("input made constant")
def freeze_input(graph, rng):
    """To the example's values, as a trace would leave them, or to zeros or ones. The file still takes the input."""
    value = rng.choice(list(graph.inputs))
    uses = [use for use in value.uses() if use.node.op_type != "Shape"]
    example = graph.meta["example"][value.name]
    first = example[tuple(slice(None if isinstance(dim, int) else 1) for dim in value.shape)]
    what, array = rng.choice([("the example", first), ("0", np.zeros_like(first)), ("1", np.ones_like(first))])
    where = "everywhere"
    if len(uses) > 1 and rng.random() < 0.5:
        uses = [rng.choice(uses)]
        where = f"in {place(uses[0].node)}"
    shape = ir.node("Shape", [value])
    frozen = ir.node("Expand", [constant(graph, f"{value.name}.1", np.array(array)), shape.outputs[0]])
    graph.insert_before(graph[0], [shape, frozen])
    for node, index in uses:
        node.replace_input_with(index, frozen.outputs[0])
    return f"the input '{value.name}' is {what} {where}"
