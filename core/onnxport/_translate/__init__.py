"""From a framework's graph to an ONNX graph."""
