"""What a recipe is given, and how it turns a step of the model into a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from onnxport.plugin import Array, Capture, Dynamic
from onnxport_torch.libraries import to_array
from onnxport_transformers._samples import built_in
from onnxport_transformers._samples.given import Given
from onnxport_transformers._samples.preprocessing import Preprocessor, Tensors
from onnxport_transformers._source.loading import blaming
from onnxport_transformers._source.tasks import Task

Axes = dict[str, dict[int, Any]]
Arrays = dict[str, Array]
Call = Callable[[str, Mapping[str, Array]], Arrays]

MODEL = "onnx/model.onnx"
# transformers.js knows the batch of an empty cache by this name.
BATCH, LENGTH = "batch_size", "sequence_length"
_MOST_GIVEN = 8


class _Step(nn.Module):
    def __init__(self, model: nn.Module, step: Callable[[Tensors], Tensors]) -> None:
        super().__init__()
        self.model, self.step, self.training = model, step, False

    def forward(self, inputs: Tensors) -> Tensors:
        return self.step(inputs)


@dataclass(frozen=True)
class Job:
    task: Task
    model: Any
    whole: Any
    """The SentenceTransformer around the model, if there is one."""
    preprocessor: Preprocessor
    given: Given
    capture: Callable[..., Capture]

    def graph(self, step: Callable[[Tensors], Tensors], example: Tensors, axes: Axes) -> Capture:
        """`step` as a graph, whose inputs and outputs have the names of its keys."""
        module = _Step(self.model if self.whole is None else self.whole, step)
        return self.capture(module, (example,), framework="torch", input_names=list(example), dynamic_axes=axes)

    def ask(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs the library itself."""
        with blaming(f"{type(self.model).__name__} fails on the sample for {self.task.name}"), torch.no_grad():
            return function(*args, **kwargs)

    def few(self, kind: str, least: int = 2) -> Sequence[Any]:
        """The samples for the scenario. Two of them differ in size, so that a batch is padded."""
        own = self.given.images if kind == "image" else self.given.sounds if kind == "sound" else self.given.texts
        samples = self.given.of(kind)[:_MOST_GIVEN] if own else ()
        return [*samples, *built_in.of(kind)[: max(least - len(samples), 0)]]

    def example(self, kinds: Sequence[str], taker: Callable[..., Any]) -> tuple[Tensors, Axes]:
        """Inputs to capture `taker` with. An axis is dynamic if the preprocessor lets it vary."""
        first: Tensors = {}
        axes: Axes = {}
        for index, kind in enumerate(kinds):
            samples = built_in.of(kind)
            one, other = (taken_by(taker, self.preprocessor(kind, each)) for each in (samples[:2], samples[2:5]))
            if kind in ("text", "pairs"):  # Both may have been cut to the same length.
                other = {
                    name: each[:, 1:]
                    for name, each in taken_by(taker, self.preprocessor(kind, [*samples[:2], samples[0]])).items()
                }
            first |= one
            axes |= varying_axes(one, other, f"{kind}_{BATCH}" if index else BATCH)
        return first, axes


def varying_axes(one: Tensors, other: Tensors, batch: str = BATCH) -> Axes:
    """Axes that vary together share a name."""
    names: dict[object, Any] = {}
    axes: Axes = {name: {} for name in one}
    for name, tensor in one.items():
        for axis, sizes in enumerate(zip(tensor.shape, other[name].shape, strict=True)):
            if sizes[0] == sizes[1]:
                continue
            if axis == 0:
                axes[name][axis] = batch
            elif name.startswith("pixel") and axis >= tensor.dim() - 2:
                # Clients give a mask of any size, which the model scales.
                side = ("mask_" if "mask" in name else "") + ("width" if axis == tensor.dim() - 1 else "height")
                axes[name][axis] = Dynamic(side, optional=True)
            else:
                axes[name][axis] = names.setdefault(sizes, f"{name}_length" if names else LENGTH)
    return axes


def takes(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def taken_by(function: Callable[..., Any], batch: Tensors) -> Tensors:
    """A preprocessor may give more than the model takes."""
    return {name: each for name, each in batch.items() if takes(function, name)}


def arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: to_array(each) for name, each in tensors.items()}


def in_batches(things: Sequence[Any], size: int, most: int) -> list[Sequence[Any]]:
    """Up to `most` batches. A few things go one by one, so that some can be held out."""
    size = max(min(size, len(things) // 8), 1)
    return [things[start : start + size] for start in range(0, min(len(things), size * most), size)]
