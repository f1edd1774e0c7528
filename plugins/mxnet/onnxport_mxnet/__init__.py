"""Export MXNet models to ONNX. Exporting needs no MXNet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxport_mxnet._api import export_model, get_model_metadata
else:

    def __getattr__(name):
        # Loading the plugin imports this package, and must not import numpy or onnx.
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        from onnxport_mxnet import _api

        return getattr(_api, name)


__all__ = ["export_model", "get_model_metadata"]
