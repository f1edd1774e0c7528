"""Normalisation by the root of the mean square, and the residual sum in front of a normalisation."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import DataType

from onnxport._fuse.base.dialect import Dialect
from onnxport._fuse.base.reading import NoMatch, dims, expect, fixed, made_by, reduces_last_axis, scalar, with_scalar
from onnxport._fuse.base.splicing import Splice
from onnxport._model.contracts import PassContext
from onnxport._model.graphs import CACHE_IN_PLACE
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.editing import only_user, operand, same_shape, source_of, standard_nodes, substitute


class _RootMeanSquare(NamedTuple):
    x: ir.Value
    epsilon: float
    weight: ir.Value | None
    result: ir.Value


def fuse_normalisation(model: ir.Model, context: PassContext) -> None:
    dialect = Dialect.of(model, context.target)
    # With its residual, the newer op is faster for one token and slower for many, so it suits a model that decodes.
    with_residual = dialect.has_own_ops and (
        CACHE_IN_PLACE in model.metadata_props or not dialect.normalises_faster_alone
    )
    for graph in list(model.graphs()):
        found = []
        for node in graph:
            if node.op_type in ("Div", "Mul", "RMSNormalization") and not node.domain:
                with contextlib.suppress(NoMatch):
                    found.append((node, _root_mean_square(node)))
        splice = Splice(model)
        summed: set[ir.Value] = set()
        for node, norm in found:
            residual = _residual(norm.x, graph) if with_residual and norm.x not in summed else None
            summed.add(norm.x)
            _write(splice, dialect, node, norm, residual)
        if found:
            remove_dead_code(model)
        if found and with_residual:
            graph.sort()
    if dialect.normalises_faster_alone:
        _keep_residuals_apart(model)


def _root_mean_square(node: ir.Node) -> _RootMeanSquare:
    result = node.outputs[0]
    expect(result.dtype == DataType.FLOAT and dims(result))
    width = fixed(dims(result)[-1])
    if node.op_type == "RMSNormalization":
        expect(node.attributes.get_int("axis", -1) == -1 and dims(operand(node, 1)) == (width,))
        return _RootMeanSquare(operand(node), node.attributes.get_float("epsilon", 1e-5), operand(node, 1), result)

    x, variance = _divided_by_root(node)
    expect(all(only_user(each) is node for each in filter(None, node.inputs) if each is not x))
    added = with_scalar(made_by(variance, "Add"))
    if added is None:
        raise NoMatch
    mean = made_by(added[0], "ReduceMean")
    square = made_by(mean.inputs[0], "Mul", "Pow")
    is_square = square.inputs[1] is x if square.op_type == "Mul" else scalar(square.inputs[1]) == 2
    expect(square.inputs[0] is x and is_square and reduces_last_axis(mean) and same_shape(x, result) and added[1] >= 0)
    # Around its mean, this is a layer normalisation, which ONNX Runtime fuses as a whole.
    expect(not ((centred := source_of(x, "Sub")) and source_of(centred.inputs[1], "ReduceMean")))

    scaling = only_user(result)
    if scaling is not None and scaling.op_type == "Mul" and not scaling.domain and scaling.graph is node.graph:
        weight = operand(scaling, int(scaling.inputs[0] is result))
        if weight.const_value is not None and dims(weight) == (width,):
            return _RootMeanSquare(x, added[1], weight, scaling.outputs[0])
    return _RootMeanSquare(x, added[1], None, result)


def _divided_by_root(node: ir.Node) -> tuple[ir.Value, ir.Value]:
    if node.op_type == "Div":
        return operand(node), operand(made_by(node.inputs[1], "Sqrt"))
    for side in (0, 1):
        if (inverse := source_of(node.inputs[side], "Reciprocal")) and (root := source_of(inverse.inputs[0], "Sqrt")):
            return operand(node, 1 - side), operand(root)
        if (power := source_of(node.inputs[side], "Pow")) and scalar(power.inputs[1]) == -0.5:
            return operand(node, 1 - side), operand(power)
    raise NoMatch


def _residual(x: ir.Value, graph: ir.Graph | None) -> ir.Node | None:
    add = source_of(x, "Add")
    if add is None or add.graph is not graph or x.shape is None or len(x.shape) != 3:
        return None
    return add if all(same_shape(operand(add, side), x) for side in (0, 1)) else None


def _write(splice: Splice, dialect: Dialect, node: ir.Node, norm: _RootMeanSquare, residual: ir.Node | None) -> None:
    has_op = dialect.has_standard("RMSNormalization")
    has_better_form = has_op or (dialect.runs_on_onnxruntime and node.op_type == "Mul")
    if residual is None and (node.op_type == "RMSNormalization" or not has_better_form):
        return
    op, last = splice.op, norm.result.producer()
    assert last is not None
    splice.begin(last)
    x = splice.use(norm.x)
    weight = op.tensor([1.0] * fixed(x.dims[-1])) if norm.weight is None else splice.use(norm.weight)
    replaced = {}
    if residual is not None:
        inputs = [splice.use(operand(residual)), splice.use(operand(residual, 1)), weight]
        results = splice.own_op("SkipSimplifiedLayerNormalization", inputs, [x.dims] * 4, epsilon=norm.epsilon)
        for statistic in results[1:3]:
            statistic.name = ""
        result, replaced[norm.x] = results[0], results[3]
    elif has_op:
        result = op.RMSNormalization(x, weight, epsilon=norm.epsilon)
    else:  # ONNX Runtime fuses this form when it loads the file.
        result = x / op.Sqrt(op.ReduceMean(op.Pow(x, op.tensor(2.0)), [-1]) + norm.epsilon) * weight
    splice.insert_before(last)
    for old, new in (replaced | {norm.result: result}).items():
        splice.replace(old, new)


def _keep_residuals_apart(model: ir.Model) -> None:
    """ONNX Runtime fuses Add and LayerNormalization into an op that is three times as slow on the CPU, but not Sum."""
    for node in standard_nodes(model.graph):
        if node.op_type == "LayerNormalization" and (add := source_of(node.inputs[0], "Add")):
            x = operand(node)
            ranks = [len(each.shape or ()) for each in filter(None, add.inputs)]
            if x.dtype == DataType.FLOAT and max(ranks) == 3 and min(ranks) > 1:
                substitute(add, "Sum", add.inputs)
