"""Single ONNX nodes in the newest opset's form, for the tests of lowering and legalisation."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import NameFixPass

from onnxport._model.sizes import Size
from onnxport._translate.building import schemas
from onnxport._translate.building.builder import Builder


@dataclass
class Data:
    """An input in the dtype under test. Its negative sizes are dynamic."""

    shape: tuple
    low: float = -3
    high: float = 3

    def draw(self, random, dtype):
        low = self.low if dtype.is_floating_point() or (dtype.is_integer() and dtype.is_signed()) else max(self.low, 0)
        # Eighths are exact in every float type.
        values = np.round(random.uniform(low, self.high, np.abs(self.shape).astype(int)) * 8) / 8
        return np.asarray(values if dtype.is_floating_point() else np.trunc(values)).astype(dtype.numpy())


@dataclass
class Case:
    op_type: str
    inputs: tuple
    attributes: dict
    outputs: int = 1
    since: int = schemas.OLDEST_OPSET
    """Older targets must be refused."""

    def __str__(self):
        return "-".join([self.op_type, *(f"{key}={value}" for key, value in self.attributes.items())]).replace(" ", "")

    def dtypes(self):
        index = next(index for index, operand in enumerate(self.inputs) if isinstance(operand, Data))
        allowed = schemas.signature(self.op_type, schemas.NEWEST_OPSET).input(index).dtypes
        floats_only = self.op_type in ("GridSample", "Col2Im", "QuantizeLinear")
        return [dtype for dtype in DTYPES if dtype in allowed and (dtype.is_floating_point() or not floats_only)]

    def draw(self, dtype):
        random = np.random.default_rng(0)
        return [operand.draw(random, dtype) for operand in self.inputs if isinstance(operand, Data)]

    def build(self, dtype, opset, *, as_written=False):
        """The model, and what the target opset lacks."""
        op, inputs, operands = Builder(opset), [], []
        for operand in self.inputs:
            if isinstance(operand, Data):
                dims = [size if size >= 0 else Size.named(f"size{-size}") for size in operand.shape]
                inputs.append(operand := op._parameter(dtype, dims, f"x{len(inputs)}"))
            operands.append(operand)
        if as_written:
            values = op._as_values(schemas.signature(self.op_type, opset), operands)
            results = op._emit_as_written(self.op_type, values, self.attributes, self.outputs)
        else:
            results = op.emit(self.op_type, *operands, outputs=self.outputs, **self.attributes)
        return model_of(op, inputs, results), op._opset_shortfalls


def model_of(op, inputs, results):
    outputs = [op.Identity(result) for result in results]
    constants = [value for value in op._initializers if value.uses()]
    graph = ir.Graph(
        inputs, outputs, nodes=op._scope.nodes, initializers=constants, opset_imports=op._imports, name="g"
    )
    return ir.Model(graph, ir_version=onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", op.opset)]))


def run(model, arrays, *, optimise=True):
    """Checks `model` and runs it in ONNX Runtime. bfloat16, which numpy lacks, enters and leaves as float32."""
    NameFixPass()(model)
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    graph, bfloat16, float32 = proto.graph, onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == bfloat16:
            inner, value.name, value.type.tensor_type.elem_type = value.name, f"{value.name}_float32", float32
            if value in graph.input:
                graph.node.insert(0, onnx.helper.make_node("Cast", [value.name], [inner], to=bfloat16))
            else:
                graph.node.append(onnx.helper.make_node("Cast", [inner], [value.name], to=float32))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    arrays = [array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in arrays]
    feeds = {value.name: array for value, array in zip(graph.input, arrays, strict=True)}
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def case(op_type, *inputs, outputs=1, since=schemas.OLDEST_OPSET, **attributes):
    return Case(op_type, inputs, attributes, outputs, since)


def cases(op_types, *inputs, **options):
    return [case(op_type, *inputs, **options) for op_type in op_types.split()]


DTYPES = [ir.DataType.from_short_name(name) for name in ("f32", "f64", "f16", "bf16", "b8")]
DTYPES += [ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (64, 32, 16, 8)]
X, IMAGE, ROW, CHANNELS = Data((-2, 3, -5)), Data((-2, 4, -6, -7)), Data((-5,)), Data((4,))
POSITIVE, UNIT, GRID = Data((-2, 3, -5), 1, 4), Data((-2, 5), -0.9, 0.9), Data((-2, 3, -5, 2), -1.6, 1.6)
BOXES = np.array([[0, 1, 13, 9], [3, 2, 3, 2.5], [-6, 4, 20, 15]])
SCATTERED = np.array([[[1, 0, 1], [1, -1, 1]]])

CASES = [
    *cases("Abs Neg Sign Relu Floor Ceil Round Sin Cos Tan Sinh Cosh Tanh Atan Asinh Exp Erf Sigmoid Softplus", X),
    *cases("Softsign HardSigmoid HardSwish Mish Gelu Swish Elu Selu Celu LeakyRelu ThresholdedRelu IsNaN IsInf", X),
    *cases("NonZero Size BitwiseNot Trilu Identity", X),
    *cases("Log Sqrt Reciprocal Acosh", POSITIVE),
    *cases("Asin Acos Atanh", UNIT),
    *cases("Add Mul Max Min Sum Mean Equal Less Greater LessOrEqual GreaterOrEqual PRelu", X, ROW),
    *cases("BitwiseAnd BitwiseOr BitwiseXor", Data((-2, 9), -120, 120), Data((9,), -120, 120)),
    *cases("Div Mod", X, POSITIVE),
    *cases("Softmax LogSoftmax Hardmax", X, axis=1),
    *cases("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", X, [0, -1]),
    *cases("ReduceProd ReduceLogSum ReduceLogSumExp", POSITIVE, [0], keepdims=0),
    *cases("ReduceSum ReduceMax", X, keepdims=0),
    *cases("ReduceSum ReduceSumSquare", X, [], noop_with_empty_axes=1),
    *cases("ArgMax ArgMin", X, axis=2, select_last_index=1),
    *cases("GlobalAveragePool GlobalMaxPool GlobalLpPool MeanVarianceNormalization", IMAGE),
    *cases("MaxPool AveragePool LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
    *cases("MaxPool AveragePool LpPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1]),
    *cases("AveragePool LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("MaxUnpool", Data((1, 1, 2)), np.array([[[1, 2]]]), kernel_shape=[2], strides=[2]),
    case("Sub", Data((-2, 3), 3, 6), Data((3,))),
    case("Pow", X, Data((-5,), 2, 2)),
    case("Mod", X, POSITIVE, fmod=1),
    case("SwiGLU", X, X),
    case("Gelu", X, approximate="tanh"),
    case("Clip", X, 1, 2),
    case("Where", np.array([True, False, True, True, False]), X, ROW),
    *(case("BitShift", Data((-2, 9), -30, 30), Data((9,), 0, 2), direction=side) for side in ("LEFT", "RIGHT")),
    case("Trilu", X, 1, upper=0),
    case("CumSum", X, 1),
    case("TopK", X, [2], outputs=2),
    case("Unique", X),
    case("Det", Data((-2, 3, 3))),
    case("MatMul", X, Data((-5, 2))),
    case("Gemm", Data((-2, 3)), Data((4, 3)), CHANNELS, transB=1, alpha=2.0),
    case("Einsum", X, Data((-5, 3)), equation="bij,ji->bi"),
    case("Einsum", X, Data((-2, 4, -5)), equation="...ij,...kj->...ki"),
    case("Einsum", X, X, ROW, equation="abc,abd,c"),
    case("Einsum", Data((3, -2, 3)), equation="iji->ji"),
    case("Shape", X, start=1, end=-1),
    case("Squeeze", Data((-2, 1)), [1]),
    case("Unsqueeze", X, [0, -1]),
    case("Reshape", Data((0, 3)), [3, 0], allowzero=1),
    case("Expand", ROW, [2, 1]),
    case("Tile", X, [1, 2, 1]),
    case("Split", X, [1, 2], axis=1, outputs=2),
    case("Split", X, axis=2, num_outputs=2, outputs=2),
    *(case("Pad", X, [1, 0, 2, 1], None, [-1, 1], mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
    case("CenterCropPad", X, [6, 2], axes=[1, 2]),
    case("OneHot", np.array([1, -1, 0], np.int32), 3, Data((2,))),
    case("GatherND", X, np.array([[1], [0]]), batch_dims=1),
    case("EyeLike", Data((-2, 3))),
    case("Range", Data((), 1, 1), Data((), 9, 9), Data((), 2, 2)),
    case("Dropout", X),
    *(
        case(op_type, POSITIVE, indices, Data(shape, 0, 2), reduction=reduction)
        for op_type, indices, shape in [("ScatterElements", SCATTERED, (1, 2, 3)), ("ScatterND", [[1], [1]], (2, 3, 5))]
        for reduction in ("add", "mul", "max")
    ),
    *(case("DepthToSpace", IMAGE, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    *(case("SpaceToDepth", Data((1, 2, -4, 6)), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("Conv", IMAGE, Data((4, 2, 3, 2)), CHANNELS, group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]),
    case("Conv", X, Data((2, 3, 2)), auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, Data((4, 2, 3, 2)), CHANNELS, group=2, strides=[2, 3], output_padding=[1, 0]),
    case("ConvTranspose", X, Data((3, 2, 2)), strides=[2], dilations=[2], pads=[3, 1]),
    case("Col2Im", Data((-2, 8, 6)), [4, 5], [2, 2], strides=[2, 2], pads=[0, 1, 0, 1]),
    case("DeformConv", IMAGE, Data((4, 2, 2, 2)), Data((-2, 16, 3, 7)), CHANNELS, Data((-2, 8, 3, 7)),
         group=2, offset_group=2, strides=[2, 1], pads=[0, 1, 0, 0]),
    case("BatchNormalization", IMAGE, CHANNELS, CHANNELS, CHANNELS, Data((4,), 1, 2)),
    case("InstanceNormalization", IMAGE, CHANNELS, CHANNELS),
    case("GroupNormalization", IMAGE, CHANNELS, CHANNELS, num_groups=2),
    case("LayerNormalization", X, Data((3, -5)), Data((3, -5)), axis=1),
    case("RMSNormalization", X, ROW),
    case("LpNormalization", POSITIVE),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("Resize", IMAGE, None, [1, 1, 2, 1.5], nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
    case("Resize", IMAGE, None, None, [4, 9], axes=[2, 3]),
    *(
        case("Resize", IMAGE, None, *target, axes=[2, 3], mode=mode, coordinate_transformation_mode=coordinates)
        for target, mode, coordinates in [
            ([[1.5, 0.75]], "linear", "half_pixel"),
            ([None, [9, 4]], "linear", "align_corners"),
            ([None, [9, 12]], "cubic", "pytorch_half_pixel"),
        ]
    ),
    case("Resize", IMAGE, None, None, [2, 4, 3, 3], mode="linear", antialias=1, since=18),
    *(
        case("GridSample", IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=align)
        for mode, padding, align in [
            ("linear", "zeros", 0), ("linear", "reflection", 1), ("nearest", "border", 0), ("cubic", "zeros", 1),
            ("cubic", "reflection", 0),
        ]
    ),
    case("GridSample", Data((1, 2, 3, -4, 5)), Data((1, 2, 2, 3, 3), -1.2, 1.2)),
    *(case("AffineGrid", Data((2, 2, 3)), [2, 1, 3, 4], align_corners=align) for align in (0, 1)),
    *(
        case("RoiAlign", IMAGE, BOXES, [1, 0, 1], output_height=2, output_width=3, sampling_ratio=ratio,
             spatial_scale=0.5, coordinate_transformation_mode=coordinates)
        for ratio, coordinates in [(0, "half_pixel"), (2, "output_half_pixel")]
    ),
    case("QuantizeLinear", X, 0.03125, np.int8(60)),
    case("DequantizeLinear", np.int8([[1, -5, 99]]), Data((3,), 1, 2), np.int8([0, 1, -2])),
    case("DFT", Data((-2, 4, 6, 1)), since=17),
    case("LSTM", X, Data((1, 8, 5), -1, 1), Data((1, 8, 2), -1, 1), Data((1, 16), -1, 1), hidden_size=2, outputs=3),
    case("GRU", X, Data((2, 6, 5), -1, 1), Data((2, 6, 2), -1, 1), Data((2, 12), -1, 1), np.int32([2, 1, 2]),
         hidden_size=2, direction="bidirectional", linear_before_reset=1, outputs=2),
    case("GRU", X, Data((1, 6, 5), -1, 1), Data((1, 6, 2), -1, 1), hidden_size=2, direction="reverse", outputs=2),
    case("RNN", X, Data((1, 2, 5), -1, 1), Data((1, 2, 2), -1, 1), hidden_size=2, activations=["Relu"], outputs=2),
    case("Attention", *[Data((-2, 2, -3, 4), -1, 1)] * 3, is_causal=1),
    case("Attention", Data((-2, -3, 8), -1, 1), *[Data((-2, -5, 4), -1, 1)] * 2, Data((-3, -5)),
         q_num_heads=4, kv_num_heads=2, scale=0.25),
]  # fmt: skip
