"""Export models to ONNX, and prove that the export computes what the original did."""

from typing import TYPE_CHECKING

from onnxport._errors import (
    InputError,
    MismatchError,
    NotVerifiedError,
    OnnxportError,
    PluginError,
    RejectedInputError,
    UnsupportedError,
)
from onnxport._hookspecs import hookimpl
from onnxport._lazy import lazy_names
from onnxport._translator import translates

if TYPE_CHECKING:
    from onnxport._compare import compare
    from onnxport._pipeline import export, record, verify
    from onnxport._program import GradientProgram, Program
    from onnxport._report import Report
    from onnxport._translate.builder import Builder
    from onnxport._translate.value import Value
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "onnxport._compare": "compare",
            "onnxport._pipeline": "export record verify",
            "onnxport._program": "GradientProgram Program",
            "onnxport._report": "Report",
            "onnxport._translate.builder": "Builder",
            "onnxport._translate.value": "Value",
        },
    )

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "GradientProgram",
    "InputError",
    "MismatchError",
    "NotVerifiedError",
    "OnnxportError",
    "PluginError",
    "Program",
    "RejectedInputError",
    "Report",
    "UnsupportedError",
    "Value",
    "compare",
    "export",
    "hookimpl",
    "record",
    "translates",
    "verify",
]
