import numpy as np

from tests.mxnet_plugin.harness import Case, assert_refused, check, each, node, run_onnx, tensor, weight

SPECIAL = np.array([1, np.nan, np.inf], "float32")


def hawkes(dtype):
    shapes = [(3, 4), (4,), (4,), (3, 4), (3, 6)]
    inputs = [tensor(shape, dtype, 0.1, 1) for shape in shapes]
    inputs += [tensor((3, 6), "int32", 0, 4), tensor((3,), dtype, 0, 7, whole=True), tensor((3,), dtype, 10, 12)]
    return Case("_contrib_hawkesll", inputs, outputs=2)


def integer_product(x, *others, rows=None, **attributes):
    """The weights stay small, since MXNet's sums overflow 16 bits on x86 without VNNI."""
    prepared = node("_contrib_intgemm_prepare_weight", "w", "largest")
    inputs = {"x": x, "w": weight((16, 64), low=-1, high=1), "largest": weight(np.array([12], "float32"))}
    if rows is not None:
        prepared, inputs["rows"] = node("_contrib_intgemm_take_weight", prepared, "rows"), weight(rows)
    inputs |= {f"other{index}": other for index, other in enumerate(others)}
    names = [name for name in inputs if name.startswith("other")]
    return Case(node("_contrib_intgemm_fully_connected", "x", prepared, *names, **attributes), inputs, dynamic=(0,))


ON_CPU = [
    Case("_contrib_quadratic", [(2, 3)], {"a": 1.5, "b": -2, "c": 0.25}),
    Case("_contrib_quadratic", [tensor((2, 3), "int32")], {"a": 1.5, "b": -2, "c": 0.25}),
    Case("_contrib_quadratic", [tensor((2, 3), "float64")], {"b": 0.1}),
    Case("_contrib_gradientmultiplier", [(2, 3)], {"scalar": -2}),
    Case("_contrib_allclose", [(2, 3), (2, 3)], numpy=True),
    Case("_contrib_allclose", [tensor((2, 3), "uint8")] * 2, {"atol": 8, "rtol": 0.5}, numpy=True),
    Case("_contrib_allclose", [SPECIAL, SPECIAL], numpy=True),
    Case("_contrib_allclose", [SPECIAL, SPECIAL], {"equal_nan": False}, version="2.0"),
    hawkes("float32"),
    hawkes("float64"),
    *(Case("_contrib_intgemm_maxabsolute", [(rows, 5)]) for rows in (0, 3)),
    Case("_contrib_intgemm_prepare_data", [(3, 64), np.array([1.5], "float32")]),
    integer_product((3, 64), weight((1,)), weight((16,)), num_hidden=16),
    integer_product(tensor((3, 2, 64), "int8"), num_hidden=16, no_bias=True, flatten=False, out_type="int32"),
    integer_product((3, 64), weight((1,)), rows=np.arange(15, 0, -2, "int32"), num_hidden=8, no_bias=True),
]
# MXNet has these only on a GPU, so they are checked against their definitions.
FFT, INVERSE_FFT = Case("_contrib_fft", [(2, 3, 2, 6)]), Case("_contrib_ifft", [(3, 10)])
SKETCH = Case("_contrib_count_sketch", [(3, 9), tensor((1, 9), low=0, high=4, whole=True), (1, 9)], {"out_dim": 4})
CASES = [*ON_CPU, FFT, INVERSE_FFT, SKETCH]


@each(ON_CPU)
def test_case(case):
    check(case)


def test_fourier_transforms():
    spectrum = np.fft.fft(FFT.arrays()["x0"]).astype(np.complex64)
    np.testing.assert_allclose(run_onnx(FFT)[0], spectrum.view(np.float32), atol=1e-5)
    signal = np.fft.ifft(INVERSE_FFT.arrays()["x0"].view(np.complex64), norm="forward")
    np.testing.assert_allclose(run_onnx(INVERSE_FFT)[0], signal.real, atol=1e-5)


def test_count_sketch():
    x, buckets, signs = SKETCH.arrays().values()
    np.testing.assert_allclose(run_onnx(SKETCH)[0], x * signs @ (np.arange(4) == buckets.T), atol=1e-5)


def test_refusals():
    assert_refused(Case("_contrib_getnnz", [(2, 3)]), "CSR")
    assert_refused(Case("_contrib_intgemm_prepare_weight", [(8, 64), (1,)]), "laid out for one processor")
    stored = [(2, 64), weight((8, 64), "int8"), weight((1,)), weight((8,))]
    assert_refused(Case("_contrib_intgemm_fully_connected", stored, {"num_hidden": 8}), "unknown processor")
