"""What a model changes as it runs. ONNX keeps nothing between runs, so results that depend on that are refused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from onnxport import PluginError, UnsupportedError
from onnxport_torch._base.call import FlatModel
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.calls import Trial
from onnxport_torch._capture.locations import without_wrapper
from onnxport_torch._capture.programs import tensor_inputs, weights_of
from onnxport_torch._capture.tracing import rejected

# These take only the shape and dtype of the tensor that they overwrite.
_OVERWRITING = ("copy", "fill", "zero")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + ", ..." * (len(names) > 3)


def _stateful(names: Sequence[str]) -> UnsupportedError:
    where = f" in {_listed(names)}" if names else " or draws random numbers outside torch"
    return UnsupportedError(
        f"the model keeps state from call to call{where}, and an ONNX model keeps none; "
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
            raise _stateful([path])
        yield f"the model writes to '{path}'; the ONNX model starts from its present value on every run"


def notes_on_changes(flat: FlatModel, inputs: Sequence[Input], *, writes_weights: bool) -> list[str]:
    """The capture does not show whether what this call changed matters to a later one, so the model is called."""
    if flat.findings().changed or flat.memory().iterators:
        return try_calls(flat, inputs)
    if writes_weights:
        try_calls(flat, inputs)  # `notes_on_writes` has the notes.
    return []


def try_calls(flat: FlatModel, inputs: Sequence[Input]) -> list[str]:
    """Raises if a call's results depend on the calls before it. Gives a note on any other change."""
    try:
        trial = Trial(flat, inputs)
    except (MemoryError, PluginError):
        raise
    except Exception as error:
        raise rejected(error) from error
    if trial.finds_state():
        raise _stateful(trial.changed or flat.memory().iterators)
    note = f"the model changes {_listed(trial.changed)} as it runs; the ONNX model keeps nothing between runs"
    return [note] * bool(trial.changed)
