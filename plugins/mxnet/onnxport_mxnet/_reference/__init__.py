"""Real MXNet as the reference: `libmxnet` from the official wheel, through ctypes, in a worker process."""

from onnxport_mxnet._reference._model import MXNetReference, open_reference

__all__ = ["MXNetReference", "open_reference"]
