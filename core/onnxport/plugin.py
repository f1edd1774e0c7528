"""What plugins are written with, beside the names in `onnxport` itself."""

from typing import TYPE_CHECKING

from onnxport._model.contracts import (
    Autograd,
    Check,
    Component,
    Differentiable,
    Drawing,
    Framework,
    Importer,
    Library,
    Nudgeable,
    OnDevices,
    Pass,
    PassContext,
    Placed,
    Precise,
    Probe,
    Reference,
    Runtime,
    SecondOpinion,
    Target,
    flag,
)
from onnxport._model.findings import Finding
from onnxport._model.lazy import lazy_names
from onnxport._model.translator import Translator, refuses, translators_in
from onnxport._plugins.user_code import call_factory

if TYPE_CHECKING:
    from onnxport._commands.bundle.exporting import capture, export_bundle
    from onnxport._commands.bundle.libraries import export_folder, verify_folder
    from onnxport._commands.importing.pipeline import import_onnx
    from onnxport._model.arrays import Array
    from onnxport._model.bundle import Bundle, Request
    from onnxport._model.capture import Capture, Training, arguments_of, source_node
    from onnxport._model.inputs import Dynamic, InputSpec, dynamic_dimensions, input_specs
    from onnxport._model.sizes import Dim, Size, ceil_divide, maximum, minimum, product, static
    from onnxport._translate.building.builder import Step
    from onnxport._translate.building.value import Operand
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "onnxport._commands.bundle.exporting": "capture export_bundle",
            "onnxport._commands.bundle.libraries": "export_folder verify_folder",
            "onnxport._model.bundle": "Bundle Request",
            "onnxport._model.capture": "Capture Training arguments_of source_node",
            "onnxport._commands.importing.pipeline": "import_onnx",
            "onnxport._model.inputs": "Dynamic InputSpec dynamic_dimensions input_specs",
            "onnxport._translate.building.builder": "Step",
            "onnxport._model.sizes": "Dim Size ceil_divide maximum minimum product static",
            "onnxport._model.arrays": "Array",
            "onnxport._translate.building.value": "Operand",
        },
    )

__all__ = [
    "Array",
    "Autograd",
    "Bundle",
    "Capture",
    "Check",
    "Component",
    "Differentiable",
    "Dim",
    "Drawing",
    "Dynamic",
    "Finding",
    "Framework",
    "Importer",
    "InputSpec",
    "Library",
    "Nudgeable",
    "OnDevices",
    "Operand",
    "Pass",
    "PassContext",
    "Placed",
    "Precise",
    "Probe",
    "Reference",
    "Request",
    "Runtime",
    "SecondOpinion",
    "Size",
    "Step",
    "Target",
    "Training",
    "Translator",
    "arguments_of",
    "call_factory",
    "capture",
    "ceil_divide",
    "dynamic_dimensions",
    "export_bundle",
    "export_folder",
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
    "verify_folder",
]
