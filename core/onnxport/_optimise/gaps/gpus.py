"""Checks a model against the published op tables of TensorRT and of ONNX Runtime's CUDA provider."""

from __future__ import annotations

import onnx_ir as ir

from onnxport._model.graphs import layer_of
from onnxport._optimise.constants import fold_constants
from onnxport._optimise.editing import is_used, op_set, operand, optional, small_array, standard_nodes
from onnxport._optimise.legalise import expand_node, refuse_nodes

# From the table of TensorRT 10.0's ONNX parser.
_IN_TENSORRT = op_set(
    "Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil Celu",
    "Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace DequantizeLinear",
    "Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm",
    "GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid",
    "HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less",
    "LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization Min Mish",
    "Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear RNN RandomNormal",
    "RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp",
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign",
    "Round Scan ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign",
    "SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor",
)
_MOST_IN_TOP_K = 3839
# From ONNX Runtime's table of kernels, with the ops that it builds from these. Newer releases have more.
_IN_CUDA = op_set(
    "Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Compress Concat ConcatFromSequence",
    "Constant ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Dropout Einsum Elu",
    "Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool",
    "GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish Identity If InstanceNormalization IsInf",
    "IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop MatMul MatMulInteger Max",
    "MaxPool Min Mod Mul Neg NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear RNN RandomNormal RandomNormalLike",
    "RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax",
    "ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round",
    "Scan ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert",
    "SequenceLength Shape Shrink Sigmoid Sign Sin Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt",
    "Squeeze Sub Sum Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor",
)
_LAYERS_SHOWN = 5


def fit_to_tensorrt(model: ir.Model) -> None:
    fold_constants(model)
    for node in list(standard_nodes(model.graph)):
        if _gap_in_tensorrt(node):
            expand_node(model, node)
    fold_constants(model)
    refuse_nodes("TensorRT", {node: gap for node in standard_nodes(model.graph) if (gap := _gap_in_tensorrt(node))})


def _gap_in_tensorrt(node: ir.Node) -> str | None:
    op_type, attributes = node.op_type, node.attributes
    if op_type not in _IN_TENSORRT:
        return "it has no such op"
    if op_type in ("AveragePool", "LpPool", "MaxPool") and set(attributes.get_ints("dilations", [])) - {1}:
        return "it pools without dilation only"
    if op_type in ("LayerNormalization", "MaxPool") and any(map(is_used, node.outputs[1:])):
        return "it gives only the first output"
    if op_type == "GridSample" and (shape := operand(node).shape) is not None and len(shape) != 4:
        return "it samples images with two spatial axes only"
    if op_type == "Resize" and (attributes.get_string("mode") == "cubic" or attributes.get_int("antialias")):
        return "it has neither cubic nor antialiased resizing"
    if op_type == "ScatterND" and attributes.get_string("reduction", "none") != "none":
        return "it scatters without a reduction only"
    if op_type == "TopK" and (count := small_array(node.inputs[1])) is not None and count.item() > _MOST_IN_TOP_K:
        return f"it picks at most {_MOST_IN_TOP_K} values"
    zero_point = optional(node, 2) if op_type in ("DequantizeLinear", "QuantizeLinear") else None
    if zero_point is not None and zero_point.const_value is not None and zero_point.const_value.numpy().any():
        return "its zero points must be 0"
    return None


def note_cuda_fallbacks(model: ir.Model) -> list[str]:
    """ONNX Runtime still runs these, but copies their tensors to the CPU and back."""
    slow = [node for node in standard_nodes(model.graph) if node.op_type not in _IN_CUDA]
    layers = list(dict.fromkeys(f"{layer_of(node)} ({node.op_type})" for node in slow))
    more = f" and {len(layers) - _LAYERS_SHOWN} more" if len(layers) > _LAYERS_SHOWN else ""
    note = f"CUDA's table has no kernel for {', '.join(layers[:_LAYERS_SHOWN])}{more}; expect the CPU to run these"
    return [note] if layers else []
