"""For each ONNX op, how the gradient of its result becomes the gradients of its inputs."""

from onnxport._commands.gradient.rules import elementwise, layers, movement, reductions, windows  # noqa: F401
from onnxport._commands.gradient.rules.table import COMPOSITES, RULES

__all__ = ["COMPOSITES", "RULES"]
