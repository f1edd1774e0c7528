import onnx
from onnx.reference import ReferenceEvaluator

from onnxport import hookimpl


class Mine:
    name, description = "mine", "My runtime 1.0"

    def load(self, path):
        evaluator = ReferenceEvaluator(onnx.load(path))
        return lambda inputs: evaluator.run(None, inputs)


@hookimpl
def onnxport_runtimes():
    return [Mine()]
