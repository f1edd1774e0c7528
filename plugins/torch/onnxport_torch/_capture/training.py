"""Finds layers that act differently because the model is in training mode."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport import InputError
from onnxport_torch._base import private
from onnxport_torch._capture.locations import module_path
from onnxport_torch._capture.mutation import graphs_in, is_op


def _trains(node: fx.Node, in_training_mode: bool) -> bool:
    if not is_op(node.target):
        return False
    op: Any = node.target
    given = dict(zip((each.name for each in private.schema_of(op).arguments), node.args, strict=False)) | dict(
        node.kwargs
    )
    if "running_mean" in given:
        return given["running_mean"] is not None and bool(given.get("training") or given.get("use_input_stats"))
    if "train" in given:
        return bool(given["train"] and given.get("p", given.get("dropout", True)))
    if "attention" in op.name() or "rrelu" in op.name():
        return bool(given.get("dropout_p") or given.get("training"))
    return in_training_mode and torch.Tag.nondeterministic_seeded in op.tags


def refuse_training(program: ExportedProgram, *, in_training_mode: bool) -> None:
    """Unless the model is known to be in training mode, only ops that say so count, and not every random one."""
    nodes = [
        node for graph in graphs_in(program.graph_module) for node in graph.nodes if _trains(node, in_training_mode)
    ]
    if nodes:
        layer = module_path(nodes[0]) or nodes[0].name
        more = f" and {len(nodes) - 1} more" * (len(nodes) > 1)
        raise InputError(
            f"the model is in training mode, where '{layer}'{more} would draw random numbers or update statistics; "
            "call model.eval() first"
        )
