"""Export models to ONNX, and check them against the original."""

from typing import TYPE_CHECKING

from onnxport._model.errors import InputError, OnnxportError, PluginError, RejectedInputError, UnsupportedError
from onnxport._model.lazy import lazy_names
from onnxport._model.translator import translates
from onnxport._model.version import VERSION
from onnxport._plugins.hookspecs import hookimpl
from onnxport._report.errors import MismatchError, NotVerifiedError

if TYPE_CHECKING:
    from onnxport._commands.compare import compare
    from onnxport._commands.export import export
    from onnxport._commands.record import record
    from onnxport._commands.stages.program import GradientProgram, Program
    from onnxport._commands.verify import verify
    from onnxport._report.report import Report
    from onnxport._translate.building.builder import Builder
    from onnxport._translate.building.value import Value
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "onnxport._commands.compare": "compare",
            "onnxport._commands.export": "export",
            "onnxport._commands.record": "record",
            "onnxport._commands.verify": "verify",
            "onnxport._commands.stages.program": "GradientProgram Program",
            "onnxport._report.report": "Report",
            "onnxport._translate.building.builder": "Builder",
            "onnxport._translate.building.value": "Value",
        },
    )

__version__ = VERSION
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
