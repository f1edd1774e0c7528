"""Each op, in each dtype and opset, loads in ONNX Runtime and computes what its newest form does in float32."""

import math

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_ir import DataType

import onnxport
from onnxport._optimise.legalise import legalise
from onnxport._targets.choice import DEFAULT_TARGET
from onnxport._translate.building import schemas
from onnxport._translate.building.rewrites import LOWERINGS
from onnxport.plugin import PassContext, Step
from tests.core.building import export_function
from tests.core.op_cases import CASES, Data, case, run

TOLERANCES = {DataType.FLOAT16: 4e-3, DataType.BFLOAT16: 3e-2}
# Their integer results are rounded in ways of their own.
FRACTIONAL = {"Erf", "ReduceL2", "ReduceMean", "ReduceLogSum", "ReduceLogSumExp", "Resize", "GridSample"}
ROUNDED_TO_FLOAT32 = ("Det", "Hardmax", "Resize-mode=linear-antialias")


def expected(each, arrays):
    """What ONNX Runtime gives for the node as written, in float32 or int32, or else ONNX's evaluator."""
    whole = not ir.DataType.from_numpy(arrays[0].dtype).is_floating_point() and each.op_type not in FRACTIONAL
    dtype = DataType.INT32 if whole and DataType.INT32 in each.dtypes() else DataType.FLOAT
    opset = {"Swish": 24, "RoiAlign": 21, "QuantizeLinear": 21, "DequantizeLinear": 21}.get(
        each.op_type, schemas.NEWEST_OPSET
    )
    model, _ = each.build(dtype, opset, as_written=True)
    arrays = [array.astype(dtype.numpy()) for array in arrays]
    if each.op_type == "GlobalLpPool":
        return [np.sqrt((arrays[0] ** 2).sum((2, 3), keepdims=True))]
    if each.op_type == "MeanVarianceNormalization":
        return [(arrays[0] - arrays[0].mean((0, 2, 3), keepdims=True)) / arrays[0].std((0, 2, 3), keepdims=True)]
    if each.op_type in ("OneHot", "Mod", "SpaceToDepth", "DepthToSpace", "Gemm", "PRelu", "Unique", "SwiGLU"):
        return ReferenceEvaluator(ir.to_proto(model)).run(None, {f"x{i}": array for i, array in enumerate(arrays)})
    return run(model, arrays)


def check(each, dtype, opset):
    if dtype == DataType.BFLOAT16 and opset < 13:
        return
    model, shortfalls = each.build(dtype, opset)
    assert bool(shortfalls) == (opset < each.since)
    if shortfalls:
        return
    notes, arrays = legalise(model, PassContext(DEFAULT_TARGET)), each.draw(dtype)
    if dtype == DataType.DOUBLE:
        assert bool(notes) == str(each).startswith(ROUNDED_TO_FLOAT32)
    declared = [value.shape for value in model.graph.outputs]
    for result, truth, shape in zip(run(model, arrays), expected(each, arrays), declared, strict=True):
        assert result.shape == truth.shape
        assert all(dim == size for dim, size in zip(shape, truth.shape, strict=True) if isinstance(dim, int))
        if result.dtype.kind == "f":
            tolerance = TOLERANCES.get(dtype, 1e-5)
            np.testing.assert_allclose(result, truth, rtol=tolerance, atol=tolerance * np.abs(truth).max(initial=1))
        elif each.op_type not in FRACTIONAL:
            np.testing.assert_array_equal(result, truth.astype(result.dtype))


def opsets_where_it_changes(op_type):
    signatures = {opset: schemas.signature(op_type, opset) for opset in range(11, schemas.NEWEST_OPSET + 1)}
    firsts = {max(each.schema.since_version, 11) if each else 11 for each in signatures.values()}
    return sorted(firsts | ({min(LOWERINGS[op_type].below, 28) - 1} if op_type in LOWERINGS else set()))


@pytest.mark.parametrize("each", CASES, ids=str)
def test_every_dtype_and_opset_runs(each):
    dtypes, opsets = each.dtypes(), opsets_where_it_changes(each.op_type)
    pairs = {(dtype, schemas.DEFAULT_OPSET) for dtype in dtypes}
    pairs |= {(dtype, opset) for dtype in {dtypes[0], DataType.INT64} & {*dtypes} for opset in opsets}
    pairs |= {(dtype, opsets[index % len(opsets)]) for index, dtype in enumerate(dtypes)}
    for dtype, opset in sorted(pairs):
        try:
            check(each, dtype, opset)
        except Exception as error:
            raise AssertionError(f"{dtype} in opset {opset}: {error}") from error


EXTREMES = [0, 1e-300, 1e-9, 0.3, 0.999999, 1, 1.000001, 2.5, 5.9, 6.1, 40, 710, 1e200, np.inf, np.nan]
FUNCTIONS = {
    "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh,
    "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh, "Erf": np.vectorize(math.erf),
    "Softplus": lambda x: np.logaddexp(x, 0), "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "LeakyRelu": lambda x: np.where(x < 0, x * 0.01, x),
}  # fmt: skip


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_functions_keep_float64_precision(op_type):
    x = np.array([*EXTREMES, *np.negative(EXTREMES)])
    model, _ = case(op_type, Data(x.shape)).build(DataType.DOUBLE, 20)
    assert not legalise(model, PassContext(DEFAULT_TARGET))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(model, [x])[0], FUNCTIONS[op_type](x), rtol=1e-13, atol=1e-305)


def test_a_float64_convolution_is_exact_at_any_size():
    random = np.random.default_rng(0)
    weight = random.normal(size=(3, 2, 3, 3))
    program = export_function(lambda op, x: op.Conv(x, weight), {"x": (("n", 2, "h", "w"), "float64")})
    for shape in [(1, 2, 3, 3), (2, 2, 6, 9)]:
        x = random.normal(size=shape)
        truth = np.einsum("nchwij,fcij->nfhw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), weight)
        np.testing.assert_allclose(program(x)[0], truth, atol=1e-13, rtol=0)


@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (lambda op, x: op.ReduceSum(x * 2**30 + 1, keepdims=0), (3**19 + 3**18) * 2**30 + 2),
        (lambda op, x: op.ReduceProd(x, keepdims=0), 3**37),
        (lambda op, x: op.Pow(op.Gather(x, 0) / 3**18, 39), 3**39),
        (lambda op, x: op.Gather(op.Relu(x * x), 0), 3**38),
    ],
)
def test_int64_keeps_its_last_digits(function, truth):
    assert export_function(function, {"x": (("n",), "int64")})(np.array([3**19, 3**18]))[0] == truth


def test_bodies_are_legalised_too():
    def repeat(op, x):
        return op.loop(lambda _, state: Step([op.Atan(state[0])]), [x], count=2)

    program = export_function(repeat, {"x": ((1,), "float64")}, optimize=False)
    np.testing.assert_allclose(program(np.ones(1))[0], math.atan(math.atan(1)), rtol=1e-14)


def test_lost_precision_is_reported_with_the_layer():
    (note,) = export_function(lambda op, x: op.Det(x), {"x": ((2, 2), "float64")}).report.notes
    assert "no float64 kernel for y0 (Det)" in note


def test_an_opset_without_a_kernel_is_refused():
    with pytest.raises(onnxport.UnsupportedError, match=r"RandomNormalLike \(1 node: y0\).* choose opset 21 or older"):
        export_function(lambda op, x: op.RandomNormalLike(x), {"x": (2,)}, opset=22)
