"""An exported model as a thinc layer, which predicts and trains in ONNX Runtime."""

from onnxport.plugin import Component

Component.of_package("thinc", "thinc").require()

from onnxport_thinc._layer import ProgramWrapper  # noqa: E402

__all__ = ["ProgramWrapper"]
