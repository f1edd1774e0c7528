"""Moves padding with zeros into the convolution that follows."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._optimise.editing import apply_rules, operand, optional, record_merge, set_input, small_array, source_of


def fuse_padding(model: ir.Model) -> None:
    apply_rules(model, {"Conv": [_fuse]})


def _fuse(model: ir.Model, conv: ir.Node) -> None:
    pad = source_of(conv.inputs[0], "Pad")
    if pad is None or pad.attributes.get_string("mode", "constant") != "constant":
        return
    amounts, fill, axes = (small_array(optional(pad, index)) for index in (1, 2, 3))
    shape = operand(pad).shape
    if amounts is None or shape is None or conv.attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return
    if (optional(pad, 2) and (fill is None or fill.any())) or (optional(pad, 3) and axes is None):
        return
    spatial = len(shape) - 2
    pads = list(conv.attributes.get_ints("pads", [0] * 2 * spatial))
    for side, row in enumerate(amounts.reshape(2, -1).tolist()):
        for index, amount in enumerate(row):
            axis = (index if axes is None else int(axes[index]) % len(shape)) - 2
            if amount < 0 or (amount and axis < 0):
                return
            if amount:
                pads[side * spatial + axis] += amount
    conv.attributes.pop("auto_pad", None)
    conv.attributes["pads"] = ir.AttrInt64s("pads", pads)
    record_merge(conv, pad)
    set_input(conv, 0, operand(pad))
