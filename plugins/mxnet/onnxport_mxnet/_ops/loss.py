"""Loss layers. A training head becomes what it computes in the forward pass."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport import Builder, Value, translates

# MXNet takes the logarithm of no smaller probability.
_LEAST_PROBABILITY = 1e-8


@translates(
    "SoftmaxOutput",
    "Softmax",
    ignores=["grad_scale", "ignore_label", "use_ignore", "normalization", "out_grad", "smooth_alpha"],
)
def softmax_output(op: Builder, x: Value, *, multi_output: bool = False, preserve_shape: bool = False) -> Value:
    if multi_output or preserve_shape or x.rank == 2:
        return op.Softmax(x, axis=x.axis(1 if multi_output else -1))
    if x.rank == 4 and x.dtype == DataType.FLOAT:
        op.note(
            f"'{op.source.name}' normalises over all axes but the first, as in training; "
            "MXNet with oneDNN wrongly takes the last axis alone, so its outputs differ"
        )
    return op.reshape(op.Softmax(op.Flatten(x), axis=1), x.dims)


@translates("WarpCTC", ignores=["input_length", "label_length"])
def warp_ctc(op: Builder, x: Value) -> Value:
    """An op of MXNet's warp-ctc plugin. Only its backward pass is CTC's."""
    return op.Softmax(x, axis=x.rank - 1)


@translates("LogisticRegressionOutput", "_sparse_LogisticRegressionOutput", ignores=["grad_scale"])
def logistic_output(op: Builder, x: Value) -> Value:
    return op.Sigmoid(x)


@translates("LinearRegressionOutput", "_sparse_LinearRegressionOutput", ignores=["grad_scale"])
@translates("MAERegressionOutput", "_sparse_MAERegressionOutput", ignores=["grad_scale"])
@translates("SVMOutput", ignores=["margin", "regularization_coefficient", "use_linear"])
@translates("MakeLoss", ignores=["grad_scale", "valid_thresh", "normalization"])
@translates("IdentityAttachKLSparseReg", ignores=["sparseness_target", "penalty", "momentum"])
def gradient_only(op: Builder, x: Value, moving_average: Value | None = None) -> Value:
    return x


@translates("softmax_cross_entropy")
def softmax_cross_entropy(op: Builder, x: Value, label: Value) -> Value:
    op.expect_range(label, 0, x.dims[1] - 1)
    op.require_equal(x.dims[0], label.dims[0], "the batch sizes of the scores and the labels")
    chosen = op.GatherElements(op.Softmax(x, axis=1), op.Unsqueeze(op.cast(label, DataType.INT64), [1]), axis=1)
    return -op.ReduceSum(op.Log(op.Max(chosen, _LEAST_PROBABILITY)), [0], keepdims=0)
