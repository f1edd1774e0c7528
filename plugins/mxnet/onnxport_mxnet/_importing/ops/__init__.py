"""Translators from ONNX's ops to MXNet's, by family. They use only ops that both MXNet 1.9 and 2.0 load."""

from onnxport.plugin import Translator, refuses
from onnxport_mxnet._importing import nodes
from onnxport_mxnet._importing.ops import (  # noqa: F401
    binary,
    indexing,
    layout,
    normalization,
    products,
    quantization,
    recurrent,
    reduction,
    resize,
    unary,
    windows,
)

_REFUSED = {
    "Compress NonMaxSuppression NonZero Unique": "the shape of its result depends on the data",
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike": (
        "MXNet would draw other random numbers"
    ),
    "Pack": "ONNX defines it in uint32, which MXNet 1.9 lacks",
    "SequenceMap": "its body runs over a sequence",
}

TRANSLATORS: list[Translator] = [
    *nodes.TRANSLATORS,
    *(refuses(*(f"onnx::{name}" for name in names.split()), reason=reason) for names, reason in _REFUSED.items()),
]
