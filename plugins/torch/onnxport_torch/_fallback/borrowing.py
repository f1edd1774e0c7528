"""Gets one op's translation from torch's exporter, and trusts it only as far as samples bear it out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes.common import InlinePass

from onnxport import UnsupportedError
from onnxport.plugin import Array
from onnxport_torch._base.running import run_eagerly
from onnxport_torch._base.tensors import from_array, to_array
from onnxport_torch._fallback.decomposing import traced
from onnxport_torch._fallback.single_op import SingleOp

_MOST_SAMPLED_ELEMENTS = 2**24
_TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-3}
_HALF_TOLERANCE = 3e-2


def borrow(single: SingleOp, opset: int) -> tuple[ir.Graph, bool]:
    """The ONNX graph, and whether it was checked. Raises if it is wrong on a sample."""
    program, _ = traced(single, single.op)
    exported = torch.onnx.export(program, opset_version=opset, optimize=False, verbose=False)
    assert exported is not None
    model = InlinePass()(exported.model).model
    if model.opset_imports[""] != opset:
        raise UnsupportedError(f"it cannot write opset {opset}")
    return model.graph, _check(single, model)


def _samples(single: SingleOp) -> Iterator[list[torch.Tensor]]:
    """Plain data, then ties and zeros, then what ops with a narrow domain accept, and the same at other sizes."""
    generator = torch.Generator().manual_seed(0)

    def draw(like: torch.Tensor, kind: str) -> torch.Tensor:
        if not (like.is_floating_point() or like.is_complex()):
            low, high = {"plain": (0, 2), "ties": (-3, 4), "narrow": (1, 3), "zeros": (0, 1)}[kind]
            return torch.randint(low, high, like.shape, generator=generator).to(like.dtype)
        drawn = torch.randn(like.shape, generator=generator, dtype=torch.promote_types(like.dtype, torch.float32))
        if kind == "ties" and not like.is_complex():
            drawn = drawn.round() + 0.0  # No negative zeros.
        return (drawn.sigmoid() if kind == "narrow" else drawn).to(like.dtype)

    for growth in (0, 3) if any(single.dims) else (0,):
        zeros = single.zeros(growth)
        if sum(each.numel() for each in zeros) <= _MOST_SAMPLED_ELEMENTS:
            yield from ([draw(each, kind) for each in zeros] for kind in ("plain", "ties", "narrow", "zeros"))


def _check(single: SingleOp, model: ir.Model) -> bool:
    if torch.Tag.nondeterministic_seeded in single.op.tags:
        return False
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])
    checked = False
    for sample in _samples(single):
        try:
            expected = run_eagerly(single.model(single.op, sample), sample)
        except (RuntimeError, IndexError, ValueError):  # The op itself rejects these values.
            continue
        feeds = {value.name: to_array(each) for value, each in zip(model.graph.inputs, sample, strict=True)}
        if not _agree(session.run(None, feeds), expected):
            raise UnsupportedError("its translation gives wrong values")
        checked = True
    return checked


def _agree(results: Sequence[Array], expected: Sequence[Array]) -> bool:
    for got, wanted in zip(map(from_array, results), map(from_array, expected), strict=True):
        if got.shape != wanted.shape or got.dtype != wanted.dtype:
            return False
        tolerance = _TOLERANCE.get(wanted.dtype, _HALF_TOLERANCE) if wanted.is_floating_point() else 0
        if not torch.allclose(got, wanted, rtol=tolerance, atol=tolerance / 10, equal_nan=True):
            return False
    return True
