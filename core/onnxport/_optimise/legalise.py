"""Rewrites the nodes that the target has no kernel for, so that every file loads and runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.contracts import Kernel, PassContext, Target
from onnxport._model.errors import UnsupportedError, UnsupportedOp
from onnxport._model.graphs import bodies, layer_of
from onnxport._optimise.dtypes import holds, nearest_dtypes
from onnxport._optimise.editing import attributes_of, node_like, op_set, operand, standard_nodes, typed_slots
from onnxport._translate.building import schemas
from onnxport._translate.building.rewrites import EXPANSIONS
from onnxport._translate.replace import replace_node

# These take every dtype.
_UNIVERSAL = op_set(
    "Cast CastLike Concat Constant ConstantOfShape Flatten Gather GatherElements GatherND Identity If Loop",
    "Reshape Scan Shape Slice Split Squeeze Transpose Unsqueeze",
)
_EVERYDAY = {DataType.FLOAT, DataType.BOOL, DataType.INT64}
_EVERYDAY_OPS = op_set("Add Div Equal Expand Greater Less Mul Not Range Sub")
# int64 does for uint64 here: these neither order nor divide.
_SIGN_BLIND = op_set("CumSum DepthToSpace Einsum MatMul NonZero ReduceProd ReduceSum Trilu Where")
_LAYERS_SHOWN = 5


def legalise(model: ir.Model, context: PassContext) -> list[str]:
    """Returns a note for each dtype whose precision some layers lose."""
    opset, target = model.opset_imports[""], context.target
    losses: dict[tuple[DataType, DataType], dict[str, None]] = defaultdict(dict)
    missing: dict[str, list[str]] = defaultdict(list)
    pending = list(model.graph.all_nodes())[::-1]
    while pending:
        node = pending.pop()
        if node.domain or node.op_type in _UNIVERSAL or schemas.signature(node.op_type, opset) is None:
            continue
        slots = typed_slots(node, opset)
        dtypes = {slot.variable: value.dtype for slot, value in slots if value.dtype and len(slot.dtypes) > 1}
        if _is_everyday(node, set(dtypes.values())) and _kernels(node.op_type, opset, target):
            continue
        wanted = nearest_dtypes(_working_kernels(node, opset, target), dtypes)
        changes = {name: dtype for name, dtype in (wanted or {}).items() if dtype != dtypes[name]}
        lost = [(dtypes[name], dtype) for name, dtype in changes.items() if not _is_exact(node, dtypes[name], dtype)]
        if wanted is None or lost or (not changes and _rounds(node)):
            if (nodes := expand_node(model, node)) is not None:
                pending += [*nodes, *(inner for new in nodes for body in bodies(new) for inner in body.all_nodes())]
                continue
            if wanted is None:
                missing[node.op_type].append(layer_of(node))
        for loss in lost:
            losses[loss][f"{layer_of(node)} ({node.op_type})"] = None
        if changes and not _runtime_casts_it(node, {dtypes[name] for name in changes}):
            compute_in(node, opset, changes)
            pending.append(node)
    if missing:
        raise _no_kernel(missing, opset, target)
    return [_note(*loss, list(layers)) for loss, layers in losses.items()]


def needs_float32(model: ir.Model, target: Target) -> bool:
    """Whether the model computes in float64 with an op that the target has only in narrower dtypes."""
    opset = model.opset_imports[""]
    for node in standard_nodes(model.graph):
        has_float64 = any(
            value is not None and value.dtype == DataType.DOUBLE for value in (*node.inputs, *node.outputs)
        )
        if has_float64 and node.op_type not in _UNIVERSAL and schemas.signature(node.op_type, opset):
            kernels = _working_kernels(node, opset, target)
            if not any(DataType.DOUBLE in dtypes for kernel in kernels for dtypes in kernel.values()):
                return True
    return False


def narrows_float64(model: ir.Model) -> bool:
    casts = (node for node in standard_nodes(model.graph) if node.op_type == "Cast")
    return any((operand(node).dtype, node.outputs[0].dtype) == (DataType.DOUBLE, DataType.FLOAT) for node in casts)


def _is_everyday(node: ir.Node, dtypes: set[DataType]) -> bool:
    """Spares ordinary nodes the search for a kernel."""
    if node.op_type in _EVERYDAY_OPS:
        return dtypes <= _EVERYDAY
    return dtypes <= {DataType.FLOAT} and node.op_type != "OneHot"


def _is_scatter_reduction(node: ir.Node) -> bool:
    return node.op_type.startswith("Scatter") and node.attributes.get_string("reduction", "none") != "none"


def _kernels(op_type: str, opset: int, target: Target) -> Sequence[Kernel]:
    assert target.kernels is not None
    return target.kernels(op_type, opset)


def _working_kernels(node: ir.Node, opset: int, target: Target) -> Sequence[Kernel]:
    if _is_scatter_reduction(node):
        return [{"T": set(DataType) - {DataType.FLOAT16, DataType.BFLOAT16, DataType.BOOL}}]
    if node.op_type == "Resize" and node.attributes.get_string("mode") == "cubic":
        return [{"T1": [DataType.FLOAT]}]
    return _kernels(node.op_type, opset, target)


def _is_exact(node: ir.Node, old: DataType, new: DataType) -> bool:
    return holds(new, old) or ((old, new) == (DataType.UINT64, DataType.INT64) and node.op_type in _SIGN_BLIND)


def _runtime_casts_it(node: ir.Node, dtypes: set[DataType]) -> bool:
    """ONNX Runtime widens float16 by itself, and other runtimes are faster without the casts."""
    takes_float16 = any(value is not None and value.dtype == DataType.FLOAT16 for value in node.inputs)
    sets_dtype = node.op_type.endswith("Like") or node.op_type == "Bernoulli"
    return dtypes == {DataType.FLOAT16} and takes_float16 and not sets_dtype and not _is_scatter_reduction(node)


def _rounds(node: ir.Node) -> bool:
    """Whether the kernel exists, but is less precise than its dtype."""
    dtype = node.outputs[0].dtype
    if dtype == DataType.DOUBLE and node.op_type == "Gemm":
        factors = (node.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
        return any(float(np.float32(factor)) != factor for factor in factors)
    if dtype == DataType.INT64 and node.op_type in ("Pow", "ReduceProd", "ReduceSum"):
        first = node.inputs[0]
        source = None if first is None else first.producer()
        widened = source is not None and source.op_type == "Cast" and source.inputs[0]
        narrow = widened and widened.dtype and widened.dtype.bitwidth <= 32 and not widened.dtype.is_floating_point()
        is_shape = source is not None and source.op_type == "Shape"
        return not is_shape and not (narrow and node.op_type == "ReduceSum")
    return dtype == DataType.DOUBLE and node.op_type == "Sigmoid"


def expand_node(model: ir.Model, node: ir.Node) -> list[ir.Node] | None:
    """Builds the node from simpler ops, and returns those. None if the core knows no way to."""
    expansion = EXPANSIONS.get(node.op_type)
    if expansion is None:
        return None
    try:
        return replace_node(
            model, node, lambda op, *inputs: expansion(op, node.op_type, inputs, attributes_of(node), len(node.outputs))
        )
    except UnsupportedError:
        return None  # It needs a rank or size that only the run knows.


def compute_in(node: ir.Node, opset: int, dtypes: Mapping[str, DataType]) -> None:
    """Casts the node's inputs to the dtypes given by type variable, and its outputs back."""
    signature = schemas.signature(node.op_type, opset)
    assert signature is not None
    for index, value in enumerate(node.inputs):
        if value is not None and (dtype := dtypes.get(signature.input(index).variable)):
            cast = node_like(node, "Cast", [value], {"to": int(dtype)}, dtype=dtype, shape=value.shape)
            node.prepend(cast)
            node.replace_input_with(index, cast.outputs[0])
    for index, value in enumerate(node.outputs):
        if value.dtype and (dtype := dtypes.get(signature.output(index).variable)):
            cast = node_like(node, "Cast", [None], {"to": int(value.dtype)}, dtype=value.dtype, shape=value.shape)
            node.append(cast)
            value.replace_all_uses_with(result := cast.outputs[0], replace_graph_outputs=True)
            cast.replace_input_with(0, value)
            value.name, result.name = result.name, value.name
            value.type = ir.TensorType(dtype)
    for name in signature.attribute_types.keys() & {"dtype", "output_datatype", "output_dtype"}:
        node.attributes[name] = ir.AttrInt64(name, int(node.outputs[0].dtype or 0))


def refuse_nodes(runtime: str, reasons: Mapping[ir.Node, str]) -> None:
    """Raises `UnsupportedError` with the layers of these nodes, if there are any."""
    layers: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for node, reason in reasons.items():
        layers[node.op_type, reason][layer_of(node)] = None
    if ops := [UnsupportedOp(*key, tuple(names)) for key, names in layers.items()]:
        raise UnsupportedError("\n".join([f"the file would not run in {runtime}:", *(f"  {op}" for op in ops)]), ops)


def _no_kernel(layers: Mapping[str, list[str]], opset: int, target: Target) -> UnsupportedError:
    ops = []
    for op_type, names in layers.items():
        older = (each for each in range(opset - 1, schemas.OLDEST_OPSET - 1, -1) if schemas.signature(op_type, each))
        with_kernel = (each for each in older if _kernels(op_type, each, target))
        working = None if _kernels(op_type, opset, target) else next(with_kernel, None)
        reason = f"it in opset {opset}; choose opset {working} or older" if working else "it in these dtypes"
        ops.append(UnsupportedOp(op_type, f"ONNX Runtime cannot run {reason}", tuple(dict.fromkeys(names))))
    return UnsupportedError("\n".join(["the file would not load:", *(f"  {op}" for op in ops)]), ops)


def _note(old: DataType, new: DataType, layers: list[str]) -> str:
    more = f" and {len(layers) - _LAYERS_SHOWN} more" if len(layers) > _LAYERS_SHOWN else ""
    return (
        f"Precision is lost: ONNX Runtime has no {old.numpy()} kernel for {', '.join(layers[:_LAYERS_SHOWN])}{more}, "
        f"so the file uses {new.numpy()} there."
    )
