"""ONNX back to MXNet."""
