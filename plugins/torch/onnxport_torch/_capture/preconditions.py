"""What torch asks of an op's arguments and does not check. Without it the result is undefined, or the process dies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from onnxport import RejectedInputError
from onnxport_torch._base import private
from onnxport_torch._base.watching import by_name, stem_of
from onnxport_torch._capture.mutation import graphs_in, is_op
from onnxport_torch._stand_ins.quantised.overflow import has_overflowed

Given = Mapping[str, Any]
Demands = Iterator[tuple[object, str]]
"""For each demand, whether it is met, and what it is. A later one may rely on those before it."""

STOOD_IN = "onnxport.stood_in"
"""In the `meta` of a graph module that lacks some of the ops that the model runs."""
_LONGEST_RESULT = 2**27


def _within(values: torch.Tensor, low: float, end: float) -> bool:
    return not values.numel() or (low <= values.min().item() and values.max().item() < end)


def _ascends(values: torch.Tensor) -> bool:
    """Along the last axis, with NaN last, as `sort` leaves it."""
    if not values.dim():
        return True
    earlier, later = values[..., :-1], values[..., 1:]
    return bool(((earlier <= later) | later.isnan()).all())


def _bags(given: Given) -> Demands:
    offsets, count = given["offsets"].flatten(), given["indices"].numel()
    yield offsets[0] == 0 if len(offsets) else not count, "offsets that start at 0"
    yield _ascends(offsets) and _within(offsets, 0, count + 1), "offsets that ascend and stay within the indices"
    if given["include_last_offset"]:
        yield len(offsets) and offsets[-1] == count, "the number of indices as its last offset"
    yield _within(given["indices"], 0, len(given["weight"])), "indices within the table"


def _search(given: Given) -> Demands:
    boundaries, sorter = given.get("sorted_sequence", given.get("boundaries")), given.get("sorter")
    if sorter is not None:
        yield _within(sorter, 0, boundaries.shape[-1]), "a sorter within the sequence"
        boundaries = boundaries.gather(-1, sorter)
    yield _ascends(boundaries), "sorted boundaries"


def _unpool(given: Given) -> Demands:
    yield _within(given["indices"], 0, torch.Size(given["output_size"]).numel()), "indices within the output"


def _ctc(given: Given) -> Demands:
    steps, classes, targets = len(given["log_probs"]), given["log_probs"].shape[-1], given["targets"]
    lengths = torch.as_tensor(given["target_lengths"]).flatten()
    yield _within(torch.as_tensor(given["input_lengths"]), 0, steps + 1), "input lengths within the input"
    yield _within(lengths, 0, targets.shape[-1] + 1), "target lengths within the targets"
    if targets.dim() == 2:
        targets = targets[torch.arange(targets.shape[1]) < lengths[:, None]]
    yield targets.numel() == lengths.sum(), "target lengths that add up to the targets"
    yield _within(targets, 0, classes) and (targets != given["blank"]).all(), "targets that are classes, and not blank"


def _segments(given: Given) -> Demands:
    size, lengths, offsets = given["data"].shape[given["axis"]], given["lengths"], given["offsets"]
    if offsets is not None:
        yield _ascends(offsets) and _within(offsets, 0, size + 1), "offsets that ascend and stay within the data"
    elif lengths is not None:
        yield _within(lengths, 0, size + 1) and (lengths.sum(-1) == size).all(), "lengths that add up to the data"


def _packing(given: Given) -> Demands:
    yield _within(given["lengths"], 1, given["input"].shape[given["batch_first"]] + 1), "lengths within the sequence"


def _membership(given: Given) -> Demands:
    sets = filter(torch.is_tensor, given.values()) if given["assume_unique"] else ()
    yield all(each.unique().numel() == each.numel() for each in sets), "unique values, as assume_unique says"


def _fractional_pool(given: Given) -> Demands:
    yield _within(given["random_samples"], 0, 1), "samples from 0 to below 1"


def _regions(given: Given) -> Demands:
    yield _within(given["rois"][:, 0], 0, len(given["input"])), "regions of images that are in the batch"


def _sparse(given: Given) -> Demands:
    rows = zip(given["indices"], given["size"], strict=False)
    yield all(_within(row, 0, size) for row, size in rows), "indices within the size"


def _counts(given: Given) -> Demands:
    yield _within(given["self"], 0, _LONGEST_RESULT), f"values from 0 to below {_LONGEST_RESULT}"


def _repeats(given: Given) -> Demands:
    yield torch.as_tensor(given["repeats"]).double().abs().sum() < _LONGEST_RESULT, f"under {_LONGEST_RESULT} repeats"


def _division(given: Given) -> Demands:
    dividend, divisor = torch.as_tensor(given["self"]), torch.as_tensor(given["other"])
    if dividend.dtype in (torch.int32, torch.int64) and not divisor.is_floating_point():
        overflows = (dividend == torch.iinfo(dividend.dtype).min) & (divisor == -1)
        yield not overflows.any(), "a quotient that fits its dtype"


# These are common on floats, where they ask for nothing.
_ON_INTEGERS: dict[str, Callable[[Given], Demands]] = {
    **dict.fromkeys(("div", "floor_divide", "fmod", "remainder"), _division),
    "repeat_interleave": _repeats,
}
_DEMANDS = _ON_INTEGERS | {
    "bincount": _counts,
    "ctc_loss": _ctc,
    "embedding_bag": _bags,
    "isin": _membership,
    "pack_padded_sequence": _packing,
    "segment_reduce": _segments,
    "sparse_coo_tensor_with_dims_and_tensors": _sparse,
    **dict.fromkeys(("bucketize", "searchsorted"), _search),
    **dict.fromkeys(("fractional_max_pool2d", "fractional_max_pool3d"), _fractional_pool),
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _unpool),
    **dict.fromkeys(("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"), _regions),
}


@functools.cache
def _has_demands(op: Any) -> bool:
    return op.namespace in ("aten", "torchvision") and stem_of(op) in _DEMANDS


def has_preconditions(module: fx.GraphModule) -> bool:
    def takes_integers(node: fx.Node) -> bool:
        operands = private.tree_leaves([each.meta.get("val") for each in node.all_input_nodes])
        return any(torch.is_tensor(each) and not each.is_floating_point() for each in operands)

    if module.meta.get(STOOD_IN):
        return True
    nodes = (node for graph in graphs_in(module) for node in graph.nodes if is_op(node.target))
    demanding = (node for node in nodes if _has_demands(node.target))
    return any(stem_of(node.target) not in _ON_INTEGERS or takes_integers(node) for node in demanding)


def check_preconditions(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A handler for `Watching`."""
    if _has_demands(op):
        for is_met, demand in _DEMANDS[stem_of(op)](by_name(op, args, kwargs)):
            if not is_met:
                raise RejectedInputError(f"{stem_of(op)} needs {demand}")
    result = op(*args, **kwargs)
    if op.namespace == "quantized" and has_overflowed(op, args, result):
        raise RejectedInputError(
            f"torch's quantised {stem_of(op)} overflows on this processor; quantise the model with reduce_range=True"
        )
    return result
