"""Captures a model as it is, and only if that fails, with stand-ins for what it is seen to use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import torch
from torch.export import ExportedProgram

from onnxport import OnnxportError, UnsupportedError
from onnxport_torch._base.call import FlatModel
from onnxport_torch._stand_ins.installing import meeting
from onnxport_torch._stand_ins.needs import Feature, Needs, survey


def with_stand_ins(
    model: FlatModel, examples: Sequence[torch.Tensor], capture: Callable[[], ExportedProgram]
) -> tuple[ExportedProgram, list[str]]:
    """What `capture` gives, and notes for the report."""
    try:
        return _dense(capture()), []
    except OnnxportError as error:
        failure = error
    for needs in _attempts(model, examples):
        try:
            with meeting(needs):
                return _dense(capture()), list(_notes(needs))
        except OnnxportError as error:
            failure = error
    raise failure


def _attempts(model: FlatModel, examples: Sequence[torch.Tensor]) -> Iterator[Needs]:
    """The model's ordinary path comes first, since that is what the file is verified against."""
    needs = survey(model, examples)
    if ordinary := Needs(needs.features - {Feature.EXPORT_FLAG}, needs.symbolics):
        yield ordinary
    if Feature.EXPORT_FLAG in needs.features:
        yield survey(model, examples, for_onnx=True)


def _dense(program: ExportedProgram) -> ExportedProgram:
    for node in program.graph.nodes:
        if node.users and getattr(node.meta.get("val"), "layout", torch.strided) != torch.strided:
            raise UnsupportedError(
                f"'{node.name}' is a sparse or nested tensor, which ONNX cannot hold; use a dense one"
            )
    return program


def _notes(needs: Needs) -> Iterator[str]:
    if Feature.EXPORT_FLAG in needs.features:
        yield "the file follows the model's own path for torch.onnx.is_in_onnx_export(), since the other cannot be captured"
    for function in needs.symbolics:
        yield f"{function.__name__} is exported as its symbolic says, not as its forward"
