"""Brings each op into the one form that translators see: the newest opset's, with nothing left implicit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxport._commands.importing.builder import ImportBuilder
from onnxport._commands.importing.calls import NEWEST_FORM, Call, defaults_of
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._translate.building.value import Value
from onnxport._translate.lowering.windows import windows_of

# The inputs that decide shapes, by their names in the schemas.
_DECIDE_SHAPES = {"shape", "axes", "axis", "starts", "ends", "steps", "pads", "repeats", "split", "depth"}
_DECIDE_SHAPES |= {"scales", "sizes", "roi", "image_shape", "block_shape", "output_shape", "training_mode"}
_ALSO_DECIDE = {"ConstantOfShape": {"input"}, "Range": {"start", "limit", "delta"}, "AffineGrid": {"size"}}
_ALSO_DECIDE |= {"Dropout": {"ratio"}, "TopK": {"K"}}

_INPUT_NAMES = {"k": "K", "value": "constant_value", "paddings": "pads"}
_WITHOUT_EFFECT = {"consumed_inputs", "output_sequence", "is_test", "broadcast"}
_PYTHON_TYPES: dict[str, Any] = {"INT": int, "FLOAT": int | float, "STRING": str, "GRAPH": Callable}
_PYTHON_TYPES["TENSOR"] = ir.TensorProtocol
_POOLS = {"MaxPool", "AveragePool", "LpPool"}
_WEIGHT_POSITIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}


def _flattened_softmax(op: ImportBuilder, call: Call) -> list[Value]:
    (x,) = call.inputs
    axis = x.axis(call.attributes.get("axis", 1))
    rows = op.reshape(x, [*x.dims[:axis], math.prod(x.dims[axis:])])
    return [op.reshape(op.emit(call.op_type, rows, axis=-1)[0], x.dims)]


def _old_resize(op: ImportBuilder, call: Call) -> list[Value]:
    """The nearest element is the one before where an axis grows, and the one after where it shrinks."""
    x, *rest = call.inputs
    scales = op._known(rest[0], "its input 'scales'") if rest else call.attributes["scales"]
    mode = call.attributes.get("mode", "nearest").removeprefix("bi")
    for part, rounding in ((np.minimum(scales, 1), "ceil"), (np.maximum(scales, 1), "floor")):
        settings = {"mode": mode, "nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
        x = op.Resize(x, None, part.astype(np.float32), **settings) if np.any(part != 1) else x
    return [x]


def _scatter(op: ImportBuilder, call: Call) -> list[Value]:
    return op.emit("ScatterElements", *call.inputs, **call.attributes)


def _grid_sample(op: ImportBuilder, call: Call) -> list[Value]:
    mode = call.attributes.get("mode", "linear").removeprefix("bi")
    return op.emit("GridSample", *call.inputs, **{**call.attributes, "mode": mode})


def _per_group_normalization(op: ImportBuilder, call: Call) -> list[Value]:
    x, *affine = call.inputs
    groups = op.arange(x.dims[1]) / (x.dims[1] // call.attributes["num_groups"])
    return op.emit("GroupNormalization", x, *(op.Gather(each, groups) for each in affine), **call.attributes)


def _batch_normalization(op: ImportBuilder, call: Call) -> list[Value]:
    if any(call.outputs[1:]):
        raise UnsupportedError("it is in training mode; export the model for inference")
    x, *statistics = call.inputs
    # Without `spatial`, each element has statistics of its own.
    flat = op.reshape(x, [x.dims[0], -1]) if statistics[0].rank > 1 else x
    vectors = (op.reshape(each, [-1]) for each in statistics)
    result = op.BatchNormalization(flat, *vectors, epsilon=call.attributes.get("epsilon"))
    return [op.reshape(result, x.dims)] * len(call.outputs)


def _aligned_at_axis(op: ImportBuilder, call: Call) -> list[Value]:
    """Before numpy's broadcasting, the second operand started at `axis`, and PRelu's at the channels."""
    x, other = call.inputs
    axis = call.attributes.get("axis", 1 if call.op_type == "PRelu" and other.rank == 1 else x.rank - other.rank)
    trailing = x.rank - other.rank - (axis + x.rank * (axis < 0))
    return op.emit(call.op_type, x, op.reshape(other, [*other.dims, *[1] * trailing]))


_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", "PRelu")
# Ops that meant something else, with the first opset in which they no longer do.
CHANGED: dict[str, tuple[float, Callable[[ImportBuilder, Call], list[Value]]]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _flattened_softmax)),
    **dict.fromkeys(_BROADCASTING, (7, _aligned_at_axis)),
    "BatchNormalization": (14, _batch_normalization),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _per_group_normalization),
    "Resize": (11, _old_resize),
    "Scatter": (math.inf, _scatter),
    "Upsample": (math.inf, _old_resize),
}


def _is_of_type(value: object, kind: str) -> bool:
    if kind.removesuffix("S") not in _PYTHON_TYPES:
        return True
    if kind in _PYTHON_TYPES:
        return isinstance(value, _PYTHON_TYPES[kind])
    return isinstance(value, list | tuple) and all(_is_of_type(item, kind.removesuffix("S")) for item in value)


def check_form(call: Call, schema: onnx.defs.OpSchema) -> None:
    if unknown := call.attributes.keys() - schema.attributes.keys():
        raise UnsupportedError(f"its attribute '{min(unknown)}' is not supported")
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in call.attributes:
            raise InputError(f"the attribute '{name}' is missing")
        if name in call.attributes and not _is_of_type(call.attributes[name], attribute.type.name):  # type: ignore[attr-defined]
            raise InputError(f"the attribute '{name}' has the wrong type")
    if not schema.min_input <= len(call.inputs) <= schema.max_input or len(call.outputs) > schema.max_output:
        raise InputError(f"the op cannot have {len(call.inputs)} inputs and {len(call.outputs)} outputs")
    for formal, value in zip(schema.inputs, call.inputs, strict=False):
        if value is None and formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            raise InputError(f"the input '{formal.name}' is missing")


def in_newest_form(op: ImportBuilder, call: Call, schema: onnx.defs.OpSchema) -> Call:
    """Old attributes become the inputs that replaced them, and old defaults are spelt out."""
    newest = onnx.defs.get_schema(call.op_type)
    attributes, inputs = dict(call.attributes), list(call.inputs)
    if schema.since_version != newest.since_version:
        defaults, positions = defaults_of(newest), [formal.name for formal in newest.inputs]
        changed = {name: value for name, value in defaults_of(schema).items() if defaults.get(name) != value}
        attributes = {name: value for name, value in (changed | attributes).items() if name not in _WITHOUT_EFFECT}
        for name in attributes.keys() - newest.attributes.keys():
            if (input_name := _INPUT_NAMES.get(name, name)) in positions:
                value, position = attributes.pop(name), positions.index(input_name)
                inputs += [None] * (position + 1 - len(inputs))
                is_element = isinstance(value, float) and name != "ratio"
                inputs[position] = op.tensor([value] if name == "k" else value, inputs[0].dtype if is_element else None)
    if call.op_type == "Resize":
        inputs = [None if index and value and 0 in value.dims else value for index, value in enumerate(inputs)]
    if call.op_type == "Range":  # ONNX's own function bodies pass vectors of one element.
        inputs = [op.reshape(value, []) for value in inputs]
    if call.op_type == "Pad" and any(inputs[3:]):  # ONNX's inference cannot read the int32 that its schema allows.
        inputs[3] = op.cast(inputs[3], ir.DataType.INT64)
    while inputs and inputs[-1] is None:
        inputs.pop()
    if call.op_type == "Split" and len(inputs) == 1:
        attributes.setdefault("num_outputs", len(call.outputs))
    return replace(call, inputs=inputs, attributes=attributes, opset=NEWEST_FORM)


def with_fixed_shapes(op: ImportBuilder, call: Call) -> Call:
    """Each input that decides a shape becomes a constant."""
    inputs, deciding = list(call.inputs), _DECIDE_SHAPES | _ALSO_DECIDE.get(call.op_type, set())
    if all(value is None or value.const_value is not None for value in inputs):
        return call
    for index, (formal, value) in enumerate(zip(onnx.defs.get_schema(call.op_type).inputs, inputs, strict=False)):
        if formal.name in deciding and value is not None and value.const_value is None:
            inputs[index] = op.tensor(op._known(value, f"its input '{formal.name}'"))
    return replace(call, inputs=inputs)


def with_explicit_windows(call: Call, expected: Sequence[ir.Value]) -> Call:
    """Convolutions and pools get `kernel_shape`, `strides`, `dilations` and `pads`, and lose `auto_pad`."""
    if call.op_type not in _POOLS and call.op_type not in _WEIGHT_POSITIONS:
        return call
    attributes, sizes = dict(call.attributes), call.inputs[0].dims[2:]
    if call.op_type in _WEIGHT_POSITIONS:
        attributes["kernel_shape"] = call.inputs[_WEIGHT_POSITIONS[call.op_type]].dims[2:]
    for name in ("strides", "dilations"):
        attributes[name] = attributes.get(name) or [1] * len(sizes)
    auto_pad, pads = attributes.pop("auto_pad", "NOTSET"), attributes.get("pads", ())
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InputError(f"'{auto_pad}' is not a value of auto_pad")
    settings: dict[str, Any] = {name: attributes[name] for name in ("kernel_shape", "strides", "dilations")}
    windows = windows_of(sizes, pads=pads, auto_pad=auto_pad, **settings)
    if call.op_type == "ConvTranspose" and (attributes.pop("output_shape", None) or auto_pad.startswith("SAME")):
        assert expected[0].shape is not None
        extras = list(attributes.get("output_padding") or [0] * len(sizes))
        for axis, (window, wanted) in enumerate(zip(windows, expected[0].shape.numpy()[2:], strict=True)):
            excess = int((sizes[axis] - 1) * window.stride + window.extent + extras[axis] - wanted)
            before = (max(excess, 0) + int(auto_pad != "SAME_UPPER")) // 2
            windows[axis] = replace(window, before=before, after=max(excess, 0) - before)
            extras[axis] += max(-excess, 0)
        attributes["output_padding"] = extras
    attributes["pads"] = [*(window.before for window in windows), *(window.after for window in windows)]
    return replace(call, attributes=attributes)
