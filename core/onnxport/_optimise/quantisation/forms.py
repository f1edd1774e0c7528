"""The forms that a layer can take for a target, from the smallest and fastest to the most precise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.contracts import Target
from onnxport._optimise.quantisation.layers import Layer
from onnxport._optimise.quantisation.rounding import Grid

WAYS = ("int8", "int4")
# The first opset with 4-bit types, and with a scale for each block.
BLOCKS_OPSET = 21
_CHANNELS_OPSET = 13
_SMALLEST_BLOCK, _BLOCK, _LARGE_BLOCK, _LARGEST_BLOCK = 16, 32, 64, 128
_LEAST_BLOCKS_IN_A_ROW = 8
_LEAST_4_BIT_TABLE_SHARE = 0.1
_OF_ONNX_RUNTIME = {"onnxruntime", "web"}
# x86 CPUs without VNNI add two products of an unsigned and a signed byte in 16 bits. 2 * 255 * 64 just fits.
_SAFE_FROM_SATURATION = Grid(-64, 64)
_WHOLE_BYTE = Grid(-127, 127)

Arithmetic = Literal["float", "blocks", "dynamic", "static"]
"""How the layer is computed. `float`: the weights are restored when the file loads. `blocks`: the runtime multiplies
by them as they are stored. `dynamic` and `static`: in integers, with the input's range measured on each run or once."""


@dataclass(frozen=True)
class Form:
    grid: Grid
    arithmetic: Arithmetic

    def __str__(self) -> str:
        if self.arithmetic in ("dynamic", "static"):
            return f"int8, {self.arithmetic} range"
        return "int4 weights" if self.grid.is_4_bit else "int8 weights"


@dataclass(frozen=True)
class Abilities:
    """Which quantised ops a target runs, and runs fast."""

    block_bits: tuple[int, ...]
    has_own_op: bool
    """Whether blocks are written as ONNX Runtime's MatMulNBits, and not as DequantizeLinear and MatMul."""
    dynamic: bool
    static: bool
    symmetric: bool
    """Whether it needs signed activations, no zero points and positive scales."""
    unpacks: bool
    """Whether it runs the nodes that take two weights out of a byte."""

    @classmethod
    def of(cls, target: Target, opset: int) -> Abilities:
        names = set(target.name.split("+"))
        has_own_op = names <= _OF_ONNX_RUNTIME
        if has_own_op:
            since = {4: (1, 17), 8: (1, 23)}
            block_bits = tuple(bits for bits in since if not target.version or target.version >= since[bits])
        elif opset >= BLOCKS_OPSET and "opencv" not in names:
            block_bits = (4,) if "tensorrt" in names else (4, 8)
        else:
            block_bits = ()
        dynamic = names <= {"default", *_OF_ONNX_RUNTIME} and target.device in ("", "cpu", "wasm")
        static = opset >= _CHANNELS_OPSET and "opencv" not in names
        return cls(block_bits, has_own_op, dynamic, static, "tensorrt" in names, "opencv" not in names)


def carries_state(graph: ir.Graph) -> bool:
    """Whether it takes tokens and a state that it gives back, as a decoder with a cache does.

    Such a model runs on one token at a time, so its speed is that of reading the weights.
    """

    def kinds(values: list[ir.Value]) -> set[tuple[int, object]]:
        floats = (value.shape for value in values if value.dtype and value.dtype.is_floating_point())
        return {(len(shape), shape[-1]) for shape in floats if shape is not None and len(shape) > 2}

    takes_tokens = any(value.dtype in (DataType.INT32, DataType.INT64) for value in graph.inputs)
    return takes_tokens and bool(kinds(list(graph.inputs)) & kinds(list(graph.outputs)))


def _large_block(layer: Layer) -> int | None:
    """Long rows run up to a tenth faster in large blocks, and have many columns to make up for the coarser steps."""
    if layer.main_use.role != "product":
        return None
    blocks = [_LARGEST_BLOCK, _LARGE_BLOCK] if layer.rows < layer.width else [_LARGE_BLOCK]
    fitting = (each for each in blocks if not layer.width % each and layer.width >= _LEAST_BLOCKS_IN_A_ROW * each)
    return next(fitting, None)


def forms_of(layer: Layer, way: str, can: Abilities, *, share: float, steps: bool, has_ranges: bool) -> list[Form]:
    """`share` is the layer's part of all the weights, and `steps` whether the model carries a state."""
    use = layer.main_use
    is_product = all(each.role in ("product", "table") for each in layer.uses) and use.role == "product"
    block = _BLOCK if layer.width >= _BLOCK else _SMALLEST_BLOCK

    def weights_only(grid: Grid, bits: int) -> Form:
        return Form(grid, "blocks" if is_product and bits in can.block_bits else "float")

    in_blocks = Grid(-127, 127, block)
    eight_bits = weights_only(in_blocks, 8) if is_product and 8 in can.block_bits else Form(_WHOLE_BYTE, "float")
    if way == "int4":
        is_unfit = layer.width < _SMALLEST_BLOCK or (use.role == "table" and share < _LEAST_4_BIT_TABLE_SHARE)
        four_bits = weights_only(Grid(-7 if can.symmetric else -8, 7, _large_block(layer) or block), 4)
        return [eight_bits] if is_unfit or not can.unpacks else [four_bits, eight_bits]
    if is_product and (not can.dynamic or (steps and eight_bits.arithmetic == "blocks")):
        return [eight_bits]
    # With many rows at once, a float product is faster than one by blocks.
    restored = Form(_WHOLE_BYTE, "float")
    if is_product:
        return [Form(_SAFE_FROM_SATURATION, "dynamic"), restored]
    if use.role == "convolution" and has_ranges and can.static:
        return [Form(_WHOLE_BYTE if can.symmetric else _SAFE_FROM_SATURATION, "static"), restored]
    return [restored]
