"""Quantized inputs.

On x86 without VNNI, MXNet's int8 kernels overflow 16 bits, and halve the weights that meet signed data. Small, even
weights or small data give the same results on every processor.
"""

import numpy as np

from tests.mxnet_plugin.harness import tensor, weight


def levels(shape, dtype="uint8", largest=None):
    limits = np.iinfo(dtype)
    return tensor(shape, dtype, max(limits.min, -(largest or 2**31)), largest or limits.max + 1)


def even_levels(shape, seed=0):
    return weight((np.random.default_rng(seed).integers(-31, 32, shape) * 2).astype("int8"))


def bounds(low, high, stored=True):
    return [(weight if stored else tensor)(np.array([end], "float32")) for end in (low, high)]


def calibration(low, high):
    return {"min_calib_range": low, "max_calib_range": high}
