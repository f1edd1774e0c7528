from onnxport import passes
from onnxport.plugin import Pass


def fitting_pass(release: tuple[int, ...]) -> Pass:
    return Pass("fit to OpenCV", passes.fold_constants, order=850, required=True)
