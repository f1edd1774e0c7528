"""Rewrites one op in simpler ones, by torch's own rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from onnxport import UnsupportedError
from onnxport_torch._base import private
from onnxport_torch._capture.assumptions import Condition, guards_of
from onnxport_torch._capture.graph import Converter, Names
from onnxport_torch._capture.mutation import without_hidden_writes
from onnxport_torch._capture.programs import tensor_inputs
from onnxport_torch._capture.sizes import Sizes
from onnxport_torch._capture.tracing import Tracer, trace
from onnxport_torch._fallback.single_op import SingleOp
from onnxport_torch._stand_ins.installing import meeting
from onnxport_torch._stand_ins.library import python_body
from onnxport_torch._stand_ins.needs import Feature, Needs


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """One step only, so that the ops that it leads to still reach their translators."""

    def composite(*args: Any, **kwargs: Any) -> Any:
        with private.DisableTorchFunction():  # Or the tracer would record the op itself again.
            return op.decompose(*args, **kwargs)

    if private.can_decompose(op):
        return composite
    return private.DECOMPOSITIONS.get(op) or getattr(op, "impl_aten", None) or python_body(op)


def traced(single: SingleOp, function: Callable[..., Any], tracer: Tracer = trace) -> tuple[ExportedProgram, Sizes]:
    """The program of `function` on the node's arguments, and what its symbols stand for. It fixes no dynamic size."""
    zeros = single.zeros()
    program, sizes = tracer(single.model(function, zeros), zeros, single.dims), Sizes()
    for node, dims in zip(tensor_inputs(program), single.dims, strict=True):
        for axis, dim in dims.items():
            size = node.meta["val"].shape[axis]
            if isinstance(size, int) or size.node.expr.is_number:
                raise UnsupportedError(f"it would fix the dynamic size {dim}")
            sizes.known.setdefault(size.node.expr, dim)
    return program, sizes


def decompose(single: SingleOp, interpreting: Tracer) -> tuple[ir.Graph, list[Condition]]:
    """The simpler ops, and what torch's rule took for granted about dynamic sizes."""
    function = decomposition_of(single.op)
    assert function is not None
    with meeting(Needs(set() if single.op.namespace == "aten" else {Feature.NUMPY})):
        try:
            program, sizes = traced(single, function)
        except Exception:
            if single.op.namespace == "aten":
                raise
            program, sizes = traced(single, function, interpreting)  # The user's body may have branches and loops.
    guards = guards_of(node.meta["val"] for node in tensor_inputs(program))
    conditions = [(guard, place, sizes.known) for guard, place in guards.items()]
    program, _ = without_hidden_writes(program)
    converter = Converter(sizes, Names())
    examples: list[torch.Tensor] = [node.meta["val"] for node in tensor_inputs(program)][: len(single.tensors)]
    inputs = [converter.value(converter.names.new("input"), example) for example in examples]
    results = converter.run_program(program, [*inputs, *[None] * len(single.sizes)])
    return converter.finish(inputs, results, "decomposition"), conditions
