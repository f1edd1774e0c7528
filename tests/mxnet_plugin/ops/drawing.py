"""Inputs and draws that the tests of tensor ops share."""

import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import tensor

FLOATS = ("float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
DTYPES = (*NUMBERS, "bool")

_ORDINARY = [0, 1, -1, 2, -3, 0.5, -0.5, 1.5, -2.5, 2.5, 0.25, 0.9, -0.7, 7, 3.75]
_NOT_FINITE = [np.nan, np.inf, -np.inf]


def awkward(dtype="float32", *, finite=False):
    """Zeros, ties and negatives, and unless `finite` also NaN and the infinities."""
    if dtype in FLOATS:
        return np.array(_ORDINARY + ([] if finite else _NOT_FINITE), dtype)
    return np.array([0, 1, 2, 3, 5, 4] if np.dtype(dtype).kind in "ub" else [0, 1, -1, 2, -3, 5, 4, -4]).astype(dtype)


def one(draw, *choices):
    return draw(st.sampled_from(choices))


def integer(draw, low, high):
    return draw(st.integers(low, high))


def flag(draw):
    return draw(st.booleans())


def version(draw):
    return one(draw, "1.9", "2.0")


def shape(draw, least=1, most=4, sizes=(2, 3, 4, 5, 1, 6)):
    """A shape whose sizes all differ, so that a mix-up of axes shows."""
    return tuple(draw(st.permutations(sizes))[: integer(draw, least, most)])


def axis(draw, rank):
    return integer(draw, -rank, max(rank - 1, 0))


def axes(draw, rank, least=0):
    chosen = draw(st.permutations(range(rank)))[: integer(draw, min(least, rank), rank)]
    return tuple(index - rank * flag(draw) for index in chosen)


def data(draw, dims, dtypes=NUMBERS):
    return tensor(dims, one(draw, *dtypes))


def awkward_data(draw, dims, dtype, *, finite=False):
    return np.asarray(np.random.default_rng(integer(draw, 0, 999)).choice(awkward(dtype, finite=finite), dims))


def distinct(dims, dtype="float32"):
    """Values without ties, in no order."""
    return np.random.default_rng(0).permutation(int(np.prod(dims))).reshape(dims).astype(dtype)
