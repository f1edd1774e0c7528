"""Compares an ONNX file with the model that it came from."""
