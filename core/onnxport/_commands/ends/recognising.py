"""Tells from one of our files that its ends were edited, for a user who verifies it without those options."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._commands.ends.options import Ends, flag_of
from onnxport._model.graphs import SOURCE_LAYER

# The options that write each op. A pass may turn a division into a product.
_OPTIONS = {
    "Cast": ("input_dtype",),
    "Transpose": ("input_layout",),
    "Gather": ("reverse_channels",),
    "Mul": ("scale", "std"),
    "Sub": ("mean",),
    "Div": ("std",),
    "Expand": ("fix",),
}


def forgotten_edits(file: ir.Model, ends: Ends) -> str | None:
    """Advice, if `file` has edits that `ends` lacks. Their nodes come before the first layer, and belong to none."""
    if file.producer_name != "onnxport":
        return None
    flags: dict[str, None] = {}
    for node in file.graph:
        is_edit = SOURCE_LAYER not in node.metadata_props and str(node.name).startswith("/")
        if is_edit and (options := _OPTIONS.get(node.op_type)) and set(options).isdisjoint(ends.asked):
            flags[flag_of(options[0])] = None
    if not flags:
        return None
    return (
        "the file was exported with options that change what it takes; "
        f"repeat --input and those options, such as {', '.join(flags)}"
    )
