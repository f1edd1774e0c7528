"""Rewrites an op from the newest opset's form to what an older opset has, so that no translator needs to."""

from onnxport._translate.lowering import (  # noqa: F401
    activations,
    arithmetic,
    einsum,
    forms,
    logic,
    normalisation,
    quantisation,
    regions,
    resize,
    sampling,
    sequences,
    windows,
)
