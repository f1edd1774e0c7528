"""What plugins are written with, beside the names in `onnxport` itself."""

from typing import TYPE_CHECKING

from onnxport._contracts import Autograd, Check, Component, Framework, Importer, Pass, Reference, Runtime, flag
from onnxport._lazy import lazy_names
from onnxport._translator import Translator, refuses, translators_in
from onnxport._user_code import call_factory

if TYPE_CHECKING:
    from onnxport._capture import Capture, Training, arguments_of, source_node
    from onnxport._import.pipeline import import_onnx
    from onnxport._inputs import Dynamic, InputSpec, dynamic_dimensions, input_specs
    from onnxport._translate.builder import Step
    from onnxport._translate.sizes import Dim, Size, ceil_divide, maximum, minimum, product, static
    from onnxport._translate.value import Array, Operand
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "onnxport._capture": "Capture Training arguments_of source_node",
            "onnxport._import.pipeline": "import_onnx",
            "onnxport._inputs": "Dynamic InputSpec dynamic_dimensions input_specs",
            "onnxport._translate.builder": "Step",
            "onnxport._translate.sizes": "Dim Size ceil_divide maximum minimum product static",
            "onnxport._translate.value": "Array Operand",
        },
    )

__all__ = [
    "Array",
    "Autograd",
    "Capture",
    "Check",
    "Component",
    "Dim",
    "Dynamic",
    "Framework",
    "Importer",
    "InputSpec",
    "Operand",
    "Pass",
    "Reference",
    "Runtime",
    "Size",
    "Step",
    "Training",
    "Translator",
    "arguments_of",
    "call_factory",
    "ceil_divide",
    "dynamic_dimensions",
    "flag",
    "import_onnx",
    "input_specs",
    "maximum",
    "minimum",
    "product",
    "refuses",
    "source_node",
    "static",
    "translators_in",
]
