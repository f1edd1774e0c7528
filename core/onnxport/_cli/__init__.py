"""The command line. It imports numpy and onnx only once a command needs them."""

from onnxport._cli.app import main

__all__ = ["main"]
