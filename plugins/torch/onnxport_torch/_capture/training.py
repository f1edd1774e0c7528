"""Finds layers that act differently because the model is in training mode."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport import InputError, PluginError
from onnxport_torch._base import private
from onnxport_torch._base.call import FlatModel
from onnxport_torch._base.running import on_trial, results_of
from onnxport_torch._base.watching import Watching, by_name, stem_of
from onnxport_torch._capture.locations import module_path, without_wrapper
from onnxport_torch._capture.mutation import graphs_in, is_op
from onnxport_torch._capture.tracing import rejected


def _updates_statistics(given: Mapping[str, Any]) -> bool:
    return given.get("running_mean") is not None and bool(given.get("training") or given.get("use_input_stats"))


def _trains(node: fx.Node, in_training_mode: bool) -> bool:
    if not is_op(node.target):
        return False
    op: Any = node.target
    given = dict(zip((each.name for each in private.schema_of(op).arguments), node.args, strict=False)) | dict(
        node.kwargs
    )
    if "running_mean" in given:
        return _updates_statistics(given)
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
        more = f" and {len(nodes) - 1} more" * (len(nodes) > 1)
        raise _in_training(f"'{module_path(nodes[0]) or nodes[0].name}'{more}")


def refuse_eager_training(flat: FlatModel, tensors: Sequence[torch.Tensor], *, in_training_mode: bool) -> None:
    """Like `refuse_training`, from one call to a model that has no capture."""
    culprits: list[str] = []

    def watch(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if _updates_statistics(by_name(op, args, kwargs)):
            culprits.append(_running_layer(flat) or stem_of(op))
            raise _in_training(culprits[0])  # Before it writes, which its schema does not own up to.
        if not in_training_mode or torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        state, result = torch.get_rng_state(), op(*args, **kwargs)
        if not torch.equal(state, torch.get_rng_state()):
            culprits.append(_running_layer(flat) or stem_of(op))
        return result

    try:
        with on_trial(flat), Watching(watch):
            results_of(flat, tensors)
    except (MemoryError, PluginError):
        raise
    except Exception as error:
        if not culprits:
            raise rejected(error) from error
    if culprits:
        raise _in_training(f"'{culprits[0]}'")


def _running_layer(flat: FlatModel) -> str:
    paths = {id(module): without_wrapper(path) for path, module in flat.named_modules()}
    callers = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((paths[caller] for caller in callers if caller in paths), "")


def _in_training(layers: str) -> InputError:
    return InputError(
        f"the model is in training mode, where {layers} would draw random numbers or update statistics; "
        "call model.eval() first"
    )
