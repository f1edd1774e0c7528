"""What a model changes as it runs. ONNX keeps nothing between runs, so results that depend on that are refused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from onnxport import UnsupportedError
from onnxport_torch._base.call import FlatModel
from onnxport_torch._base.running import run_eagerly
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.locations import without_wrapper
from onnxport_torch._capture.programs import tensor_inputs, weights_of

# These take only the shape and dtype of the tensor that they overwrite.
_OVERWRITING = ("copy", "fill", "zero")


def _stateful(where: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model keeps state from call to call in '{where}', and an ONNX model keeps none; "
        "take the state as an input and return the new state as an output"
    )


def notes_on_writes(
    program: ExportedProgram, written: set[str], graph: ir.Graph, inputs: Sequence[Input]
) -> Iterator[str]:
    for node, each in zip(tensor_inputs(program), inputs, strict=True):
        if node.name in written:
            yield f"the model writes to its input '{each.name}'; the ONNX model gives the same outputs, and does not"
    for name, (path, data) in weights_of(program).items():
        if name not in written:
            continue
        path = without_wrapper(path)
        uses = graph.initializers[path].uses() if path in graph.initializers else ()
        is_read = any(index or user.op_type not in _OVERWRITING for user, index in uses)
        if is_read and not isinstance(data, torch.nn.Parameter):
            raise _stateful(path)
        yield f"the model writes to '{path}'; the ONNX model starts from its present value on every run"


def notes_on_assignments(flat: FlatModel, inputs: Sequence[Input]) -> Iterator[str]:
    """The capture does not show whether a later call reads what was assigned, so the model is called twice."""
    if names := list(map(without_wrapper, flat.findings().assigned)):
        examples = [each.example for each in inputs]
        first, second = (run_eagerly(flat, examples, torch.clone, calls=calls) for calls in (1, 2))
        if [each.tobytes() for each in first] != [each.tobytes() for each in second]:
            raise _stateful(names[0])
        shown = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        yield f"the model assigns tensors to its attributes ({shown}); the ONNX model keeps nothing between runs"
