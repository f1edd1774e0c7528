"""Exports one function of a builder, for tests of what the builder, the lowerings and the passes do."""

import onnx
import onnx_ir as ir

import onnxport
from tests.core import toy


def export_function(function, inputs, *, outputs=1, **options):
    """The program of `function(op, *inputs)`, unverified, after ONNX's checker has passed it."""

    @onnxport.translates("function")
    def translate(op, *values):
        op.results = function(op, *values)
        op.results = [op.results] if outputs == 1 and not isinstance(op.results, list) else op.results
        return op.results[0]

    pick = onnxport.translates("pick")(lambda op, _, *, index: op.results[index])
    picks = [(f"y{index}", "pick", ["y0"], {"index": index}) for index in range(1, outputs)]
    model = toy.Model(("y0", "function", list(inputs)), *picks, outputs=[f"y{index}" for index in range(outputs)])
    program = onnxport.export(model, inputs, verify=False, plugins=[toy, translate, pick], **options)
    onnx.checker.check_model(ir.to_proto(program.model), full_check=True)
    return program
