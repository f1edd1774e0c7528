"""The pass that fits a model to one release of OpenCV, or refuses it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir import DataType
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass, ShapeInferencePass

from onnxport import Builder, Value, passes
from onnxport.plugin import Pass
from onnxport_opencv import _ops  # noqa: F401 - fills the table
from onnxport_opencv._floats import compute_in_floats
from onnxport_opencv._flow import unroll
from onnxport_opencv._kinds import KNOWN
from onnxport_opencv._ranks import RANKS, merge_reshapes
from onnxport_opencv._rules import FIVE, OPS, Release
from onnxport_opencv._suppression import mark_survivors

# Each round opens one level of loops or of rewrites that are built on others.
_MOST_ROUNDS = 60
_TAKES_THREE_AXES = (4, 11)
_MOST_CHANNELS = 512
_ALL_IN_FLOATS = "OpenCV 4 computes in float32 and returns float32, so whole numbers are exact only up to 16,777,216"


@functools.cache
def fitting_pass(release: Release) -> Pass:
    """It comes after the core's own passes, which would undo some of it."""
    return Pass("fit to OpenCV", functools.partial(_fit, release=release), order=950, required=True)


def _fit(model: ir.Model, *, release: Release) -> list[str]:
    refused = _rewrite_ops(model, release)
    _refuse(model, release, refused)
    _compute_constant_outputs(model)
    if release < FIVE:
        refused = RANKS.apply(model, release)[1]
        passes.fold_constants(model)
        merge_reshapes(model)
        compute_in_floats(model)
        _refuse(model, release, refused)
    RemoveUnusedNodesPass()(model)
    _read_every_input(model)
    ends = (*model.graph.inputs, *model.graph.outputs)
    has_other_dtypes = release < FIVE and any(value.dtype != DataType.FLOAT for value in ends)
    return [_ALL_IN_FLOATS] if has_other_dtypes else []


def _refuse(model: ir.Model, release: Release, refused: Mapping[ir.Node, str]) -> None:
    """Names each layer once, since the later nodes of one mostly fail through the first."""
    advice = "" if all(map(_is_fixed, model.graph.inputs)) else "; try inputs of fixed shapes"
    first: dict[str, tuple[ir.Node, str]] = {}
    for node in model.graph:
        if reason := refused.get(node) or (_gap(node, release) if release < FIVE else None):
            first.setdefault(passes.layer_of(node), (node, reason + advice * ("before the run" in reason)))
    passes.refuse_nodes(f"OpenCV {release[0]}.{release[1]}", dict(first.values()))


def _rewrite_ops(model: ir.Model, release: Release) -> dict[ir.Node, str]:
    """Returns the nodes that need a rewrite and cannot get it."""
    refused: dict[ir.Node, str] = {}
    for _ in range(_MOST_ROUNDS):
        _settle(model)
        if release < FIVE and mark_survivors(model):
            continue
        was_unrolled, refused = unroll(model, ("If", "Loop", "Scan") if release < FIVE else ("Loop",))
        refused = refused if release < FIVE else {}  # It has loops, though it fails on some.
        if was_unrolled:
            continue
        changed, more = OPS.apply(model, release)
        refused |= more
        if not changed:
            break
    return refused


def _settle(model: ir.Model) -> None:
    """Rewrites need constants and sizes, more of which become known with each round."""
    RemoveUnusedNodesPass()(model)
    passes.fold_constants(model)
    passes.apply_rules(model, {"Identity": [lambda _, node: passes.forward(node.outputs[0], passes.operand(node))]})
    open_shapes = {value: value.shape for node in model.graph for value in node.outputs if not _is_fixed(value)}
    if not open_shapes or not all(map(_is_fixed, model.graph.inputs)):
        return
    for value in open_shapes:
        value.shape = None
    NameFixPass()(model)
    with contextlib.suppress(Exception):  # The sizes then stay open, and the ops that need them are refused.
        ShapeInferencePass(strict_mode=False, check_type=False)(model)
    for value, shape in open_shapes.items():
        value.shape = value.shape if _is_fixed(value) else shape
    passes.fold_constants(model)


def _is_fixed(value: ir.Value) -> bool:
    return value.shape is not None and value.shape.is_static()


def _gap(node: ir.Node, release: Release) -> str | None:
    """Why OpenCV 4 cannot run a node that no rewrite is left for."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if node.op_type in ("Range", "Shape", "Size"):
        return "it needs sizes that are fixed before the run"
    if not node.domain and node.op_type not in KNOWN:
        return "it has no such op"
    if any(value.dtype == DataType.DOUBLE and (value.is_graph_input() or value.is_graph_output()) for value in values):
        return "it has no float64"
    if release < _TAKES_THREE_AXES and any(value.is_graph_input() and _is_like_an_image(value) for value in values):
        return "its Python interface takes an input of three axes for an image with channels; add a fourth axis"
    if any(value.const_value is None and 0 in (value.shape or ()) for value in values):
        return "it has no empty tensors"
    return None


def _is_like_an_image(value: ir.Value) -> bool:
    last = value.shape[-1] if value.shape is not None and len(value.shape) == 3 else None
    return last is not None and not (isinstance(last, int) and last > _MOST_CHANNELS)


def _compute_constant_outputs(model: ir.Model) -> None:
    """OpenCV gives only outputs that depend on an input."""
    for output in list(model.graph.outputs):
        node = passes.source_of(output, "Identity")
        if node is not None and passes.operand(node).const_value is not None and model.graph.inputs:
            passes.set_input(node, 1, model.graph.inputs[0])
            passes.replace_node(model, node, _plus_nothing)


def _read_every_input(model: ir.Model) -> None:
    """OpenCV fails when it is given an input that no node reads."""
    for value in model.graph.inputs:
        if not passes.is_used(value):
            copy = ir.Value(name=f"{value.name}/unused", type=value.type, shape=value.shape)
            model.graph.insert_before(model.graph[0], ir.node("Identity", [value], outputs=[copy], name=copy.name))


def _plus_nothing(op: Builder, constant: Value, x: Value) -> Value:
    first = op.cast(op.Slice(op.reshape(x, [1, -1]), [0], [1], [1]), DataType.FLOAT)
    zero = op.reshape(op.cast(op.Abs(first) < 0, DataType.FLOAT), [1] * constant.rank)
    dtype = constant.dtype if constant.dtype != DataType.BOOL else DataType.FLOAT
    return op.cast(op.cast(constant, dtype) + op.cast(zero, dtype), constant.dtype)
