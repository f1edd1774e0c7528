"""The shared mathematics, against numpy and Python's `math`."""

import math

import numpy as np
import pytest

from onnxport import functions
from tests.core.building import export_function

EDGES = [0.0, -0.0, 1, -1, 2, -3, 0.5, -0.5, 1.5, -2.5, 0.49999997, 0.1, 1e-9, -1e-6, 7.9, 8, 30.25, -20.75, 1e30]
FLOATS = np.array([*EDGES, np.inf, -np.inf, np.nan])
INTEGERS = np.array([0, 1, -1, 2, -2, 3, 12, -18, 39, 2**31 + 5, 2**53 + 1])
TABLE = np.array([[1, np.nan, np.inf, np.nan], [2, 2, -np.inf, np.inf], [np.inf, 0, -1, np.nan], [3, 0, 3, 0]])


def run(function, *arrays, **options):
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    result = export_function(lambda op, *values: function(op, *values, **options), inputs)(*arrays)
    return result[0] if isinstance(result, list | tuple) else result


def assert_close(actual, expected, dtype):
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(dtype)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, expected, rtol={2: 1e-3, 4: 3e-6, 8: 1e-10}[actual.itemsize], atol=1e-37)


def with_poles(function, at_pole):
    def apply(x):
        try:
            return function(x)
        except ValueError:
            return at_pole(x)
        except OverflowError:
            return math.inf

    return np.vectorize(apply, otypes=[float])


UNARY = {
    "trunc": np.trunc,
    "round_half_away": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "expm1": np.expm1,
    "log1p": np.log1p,
    "cbrt": np.cbrt,
    "lgamma": with_poles(math.lgamma, lambda x: math.inf),
    "gamma": with_poles(math.gamma, lambda x: math.copysign(math.inf, x) if x == 0 else math.nan),
}
BINARY = {
    "copysign": np.copysign,
    "hypot": np.hypot,
    "logaddexp": np.logaddexp,
    "fmod": np.fmod,
    "remainder": np.remainder,
    "floor_divide": np.floor_divide,
    "atan2": np.arctan2,
}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", UNARY)
def test_function_of_one_float(name, dtype):
    x = FLOATS.astype(dtype)
    assert_close(run(getattr(functions, name), x), UNARY[name](x.astype(float)), dtype)


@pytest.mark.parametrize("name", BINARY)
def test_function_of_two_floats(name):
    y = FLOATS.astype("float32")
    x = y[:, None]
    assert_close(run(getattr(functions, name), x, y), BINARY[name](x, y), "float32")


def test_logarithms_are_exact_at_powers_of_their_base():
    for base, count in (2, 100), (10, 11):
        powers = (float(base) ** np.arange(count)).astype("float32")
        np.testing.assert_array_equal(run(functions.log_base, powers, base=base), np.arange(count))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfinv_undoes_erf(dtype):
    x = np.array([0, 1e-8, -0.3, 0.5, 0.9, -0.999, 1 - 1e-7, 1, -1, 1.5], dtype)
    result = run(functions.erfinv, x)
    assert_close(np.vectorize(math.erf)(result[:7]).astype(dtype), x[:7], dtype)
    np.testing.assert_array_equal(result[7:], [np.inf, -np.inf, np.nan])


def test_digamma_is_the_slope_of_lgamma():
    x = np.array([0.01, 0.5, 1, 3.25, 40, -0.5, -7.3])
    slope = [(math.lgamma(at + 1e-6) - math.lgamma(at - 1e-6)) / 2e-6 for at in x]
    np.testing.assert_allclose(run(functions.digamma, x), slope, rtol=1e-6)


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide", "gcd", "lcm"])
def test_integer_arithmetic_is_exact(name):
    x, y = INTEGERS[:, None], INTEGERS[:9] if name in ("gcd", "lcm") else INTEGERS[1:]
    np.testing.assert_array_equal(run(getattr(functions, name), x, y), getattr(np, name)(x, y))


def test_integer_power_is_exact():
    exponents = np.array([0, 1, 2, 5, 39, 70])
    expected = INTEGERS[:, None] ** exponents
    np.testing.assert_array_equal(run(functions.integer_power, INTEGERS[:, None], exponents), expected)
    np.testing.assert_array_equal(run(functions.integer_power, INTEGERS, exponent=39), INTEGERS**39)
    np.testing.assert_array_equal(run(functions.integer_power, INTEGERS[1:5], exponent=-3), [1, -1, 0, 0])


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (functions.reduce_max, {"axes": [1]}, lambda x: x.max(1)),
        (functions.reduce_min, {"axes": [0], "keepdims": True}, lambda x: x.min(0, keepdims=True)),
        (functions.reduce_any, {"axes": []}, lambda x: x != 0),
        (functions.reduce_all, {"axes": [-1]}, lambda x: x.all(-1)),
        (functions.argmax, {"axis": 1}, lambda x: x.argmax(1)),
        (functions.argmin, {"axis": 0}, lambda x: x.argmin(0)),
        (functions.variance, {"axes": [1], "correction": 1}, lambda x: x.var(1, ddof=1)),
        (functions.cumprod, {"axis": 1}, lambda x: x.cumprod(1)),
    ],
)
def test_reduction(function, options, expected):
    np.testing.assert_array_equal(run(function, TABLE, **options), expected(TABLE))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sort_is_stable_with_nan_last(dtype):
    indices = run(lambda op, x: functions.sort(op, x)[1], TABLE.astype(dtype))
    np.testing.assert_array_equal(indices, np.argsort(TABLE, kind="stable"))
