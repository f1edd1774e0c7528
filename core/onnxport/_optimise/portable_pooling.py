"""Writes padded pooling in the forms that every common runtime computes rightly."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxport._optimise.editing import (
    apply_rules,
    new_constant,
    node_like,
    operand,
    optional,
    set_input,
    small_array,
    source_of,
)


def make_pooling_portable(model: ir.Model) -> None:
    apply_rules(model, {"AveragePool": [_pad_outside, _keep_padding_apart], "MaxPool": [_keep_padding_apart]})


def _pad_outside(model: ir.Model, pool: ir.Node) -> None:
    """OpenCV 4 ignores `count_include_pad`. With uneven padding, ONNX Runtime 1.21 to 1.24 miscount."""
    pads = pool.attributes.get_ints("pads", [])
    if not any(pads) or not pool.attributes.get_int("count_include_pad") or pool.attributes.get_int("ceil_mode"):
        return
    x, before, after = operand(pool), pads[: len(pads) // 2], pads[len(pads) // 2 :]
    shape = None
    if x.shape is not None:
        added = zip(x.shape, [0, 0, *np.add(before, after).tolist()], strict=True)
        shape = ir.Shape([dim + more if isinstance(dim, int) else None if more else dim for dim, more in added])
    amounts = new_constant(model, f"{pool.name}/pads", np.array([0, 0, *before, 0, 0, *after], np.int64))
    pad = node_like(pool, "Pad", [x, amounts], dtype=x.dtype, shape=shape)
    pool.prepend(pad)
    pool.replace_input_with(0, pad.outputs[0])
    del pool.attributes["pads"]


def _keep_padding_apart(model: ir.Model, pool: ir.Node) -> None:
    """Older releases of ONNX Runtime move zeros into the pooling's own padding, and are right in one case only.

    They look at the bits of the value, so they leave padding with -0.0 alone.
    """
    pad = source_of(pool.inputs[0], "Pad")
    if pad is None or pad.attributes.get_string("mode", "constant") != "constant":
        return
    amounts, fill, dtype = small_array(pad.inputs[1]), small_array(optional(pad, 2)), operand(pad).dtype
    is_zero = optional(pad, 2) is None or (fill is not None and not fill.any())
    if amounts is None or not is_zero or dtype is None or not dtype.is_floating_point():
        return
    before, after = amounts.reshape(2, -1)
    is_even = np.array_equal(before, after) and before.max() < min(pool.attributes.get_ints("kernel_shape", [0]))
    is_plain = not any(pool.attributes.get_ints("pads", [])) and pool.attributes.keys().isdisjoint(
        {"auto_pad", "ceil_mode"}
    )
    if pool.op_type == "AveragePool" and is_even and is_plain:
        pool.attributes["count_include_pad"] = ir.AttrInt64("count_include_pad", 1)
    else:
        set_input(pad, 2, new_constant(model, f"{pad.name}/zero", np.array(-0.0, dtype.numpy())))
