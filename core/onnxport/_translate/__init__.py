"""From a framework's graph to an ONNX graph."""

from onnxport._translate import lowering  # noqa: F401 - it fills the builder's tables of rewrites
