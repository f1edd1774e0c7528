"""The ops that OpenCV 4 runs, once the rewrites have left only their sound forms."""


def _named(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


UNARY = _named(
    "Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor HardSigmoid Identity",
    "LeakyRelu Log Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh",
    "ThresholdedRelu",
)
ELEMENTWISE = _named("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Pow Sub Where")
REDUCTIONS = _named("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
KNOWN = (
    UNARY
    | ELEMENTWISE
    | REDUCTIONS
    | _named(
        "ArgMax ArgMin AveragePool BatchNormalization Concat Conv ConvTranspose CumSum DequantizeLinear Dropout GRU",
        "Gather Gemm GlobalAveragePool GlobalMaxPool LRN LSTM MatMul MaxPool PRelu Pad QuantizeLinear",
        "Reshape Resize Slice Softmax Squeeze Transpose",
    )
)
