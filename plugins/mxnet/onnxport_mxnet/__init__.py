"""Export MXNet models to ONNX, and import ONNX models. Neither needs MXNet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxport_mxnet._export_api import apply_op, export_model, get_model_metadata
    from onnxport_mxnet._import_api import import_model
else:

    def __getattr__(name):
        # Loading the plugin imports this package, and must not import numpy or onnx.
        if name not in __all__:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        if name == "import_model":
            from onnxport_mxnet import _import_api as api
        else:
            from onnxport_mxnet import _export_api as api

        return getattr(api, name)


__all__ = ["apply_op", "export_model", "get_model_metadata", "import_model"]
