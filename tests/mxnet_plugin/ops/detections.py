"""Inputs that look like a detector's."""

import numpy as np
from hypothesis import strategies as st

FLOATS = st.sampled_from(["float32", "float32", "float64"])
SEEDS = st.integers(0, 999)


def corner_boxes(shape, seed=0, extent=1.0, dtype="float32"):
    """Boxes that often overlap, in the shape `(*shape, 4)`."""
    random = np.random.default_rng(seed)
    low = random.uniform(-0.1, 0.6, (*shape, 2))
    return (np.concatenate([low, low + random.uniform(0.05, 0.6, (*shape, 2))], -1) * extent).astype(dtype)


def regions(count, images, extent, seed=0, dtype="float32"):
    """Rows of an image's position in the batch and a box."""
    positions = np.random.default_rng(seed).integers(0, images, (count, 1))
    return np.concatenate([positions, corner_boxes((count,), seed, extent)], 1).astype(dtype)
