"""The harness's own comparisons, which share no code with the verification that the product does."""

import numpy as np

SAMPLE_SIZE = 2000

# MXNet holds attributes, and computes some float64 functions, in float32.
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-6}
# Where an output is all near zero, what is left is the rounding of inputs of ordinary size.
_SMALLEST_SCALE = 0.01
# Two samples of one distribution exceed this Kolmogorov-Smirnov statistic about once in a million times.
_CRITICAL_DISTANCE = 2.7


def assert_same_layout(actual, expected, what):
    assert actual.dtype == expected.dtype, f"{what} is {actual.dtype}, but MXNet gives {expected.dtype}"
    assert actual.shape == expected.shape, f"{what} has shape {actual.shape}, but MXNet gives {expected.shape}"


def assert_same_values(actual, expected, what, tolerance=None):
    """Integers must be equal unless a tolerance is given. NaN and each infinity must be in the same places."""
    if tolerance is None:
        tolerance = _TOLERANCES.get(expected.dtype.name, 0)
    if expected.dtype.kind in "biu" and not tolerance:
        close = actual == expected
    else:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.abs(expected[np.isfinite(expected)])
        # A few huge values, such as those of a mask, must not widen the tolerance of the rest.
        typical = np.quantile(finite, 0.5, method="lower") if finite.size else 0
        scale = max(typical, min(finite.mean(), 1) if finite.size else 0, _SMALLEST_SCALE)
        close = np.isclose(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    if not np.all(close):
        first = tuple(map(int, np.argwhere(~close)[0]))
        with np.printoptions(threshold=60, linewidth=120):
            raise AssertionError(
                f"{what} differs in {np.count_nonzero(~close)} of {expected.size} places (tolerance {tolerance:g}), "
                f"first at {first}: {actual[first]}, but MXNet gives {expected[first]}\n"
                f"ONNX:\n{actual}\nMXNet:\n{expected}"
            )


def assert_same_distribution(actual, expected, what, separate_axes=0):
    for index in np.ndindex(expected.shape[:separate_axes]) if expected.size else ():
        ours, theirs = (np.sort(sample[index].astype(np.float64), axis=None) for sample in (actual, expected))
        points = np.concatenate([ours, theirs])
        gaps = np.searchsorted(ours, points, "right") - np.searchsorted(theirs, points, "right")
        distance = np.abs(gaps).max() / np.sqrt(2 * ours.size)
        assert distance < _CRITICAL_DISTANCE, (
            f"{what}{list(index) or ''} has another distribution: mean {ours.mean():g} and deviation {ours.std():g}, "
            f"but MXNet gives {theirs.mean():g} and {theirs.std():g}"
        )
