"""Translates in the other direction: from ONNX into a framework's own ops, at fixed shapes."""
