"""Captures a model as it is, and only if that fails, with stand-ins for what it is seen to use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.export import ExportedProgram

from onnxport import OnnxportError, UnsupportedError
from onnxport_torch._base import private
from onnxport_torch._base.call import FlatModel
from onnxport_torch._capture.assumptions import NOTES
from onnxport_torch._capture.exporting_flag import avoiding_unrolled_paths
from onnxport_torch._capture.locations import source_line
from onnxport_torch._capture.mutation import graphs_in
from onnxport_torch._capture.preconditions import STOOD_IN
from onnxport_torch._stand_ins.installing import meeting
from onnxport_torch._stand_ins.library import writing_body
from onnxport_torch._stand_ins.needs import Feature, Needs, survey

_QUANTISED = (torch.quint8, torch.qint8, torch.qint32, torch.quint4x2)


def with_stand_ins(
    model: FlatModel, examples: Sequence[torch.Tensor], capture: Callable[[], ExportedProgram]
) -> ExportedProgram:
    """What `capture` gives. If every attempt fails, the last one's error is raised."""
    try:
        with avoiding_unrolled_paths() as avoided:
            return _translatable(capture())
    except OnnxportError as error:
        failure = error
    if avoided:
        with contextlib.suppress(OnnxportError):
            return _translatable(capture())
    model.findings().needs_autograd = "does not require grad" in str(failure)
    for needs in _attempts(model, examples):
        try:
            with meeting(needs):
                program = _translatable(capture())
        except OnnxportError as error:
            failure = error
        else:
            program.graph_module.meta[STOOD_IN] = True
            program.graph_module.meta.setdefault(NOTES, []).extend(_notes(needs))
            return program
    raise failure


def _attempts(model: FlatModel, examples: Sequence[torch.Tensor]) -> Iterator[Needs]:
    """The model's ordinary path comes first, since that is what the file is verified against."""
    needs = survey(model, examples)
    if ordinary := Needs(needs.features - {Feature.EXPORT_FLAG}, needs.symbolics):
        yield ordinary
    if Feature.EXPORT_FLAG in needs.features:
        yield survey(model, examples, for_onnx=True)


def _translatable(program: ExportedProgram) -> ExportedProgram:
    """torch captures some things for which only a stand-in leads to ONNX."""
    for node in (node for graph in graphs_in(program.graph_module) for node in graph.nodes):
        example = node.meta.get("val")
        if writing_body(node.target):
            problem = f"the op {node.target} writes to its arguments; return new tensors from it"
        elif not node.users or not isinstance(example, torch.Tensor):
            continue
        elif private.ends_a_vmap(node.target):
            problem = "this use of torch.vmap cannot be exported; write it with broadcasting"
        elif example.layout != torch.strided:
            problem = f"'{node.name}' is a sparse or nested tensor, which ONNX cannot hold; use a dense one"
        elif any(each is dtype for each in node.args for dtype in _QUANTISED):
            problem = f"'{node.name}' is a quantised tensor, which ONNX cannot hold; dequantise it"
        else:
            continue
        raise UnsupportedError(problem + (f"\n  at {line}" if (line := source_line(node)) else ""))
    return program


def _notes(needs: Needs) -> Iterator[str]:
    if Feature.EXPORT_FLAG in needs.features:
        yield "the file follows the model's path for torch.onnx.is_in_onnx_export(), as the other cannot be captured"
    for function in needs.symbolics:
        yield f"{function.__name__} is exported as its symbolic says, not as its forward"
