"""A decoder as a graph, and the loop in which a client runs it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from onnxport.plugin import Array, Capture, Dynamic
from onnxport_torch.libraries import sum_of, to_array
from onnxport_transformers._recipes.generating.caches import PAST, Layout, Slot, cache_keyword
from onnxport_transformers._recipes.job import BATCH, LENGTH, Arrays, Axes, Call, Job, takes
from onnxport_transformers._samples.preprocessing import Tensors

MERGED_DECODER = "onnx/decoder_model_merged.onnx"
EXAMPLE_BATCH, EXAMPLE_LENGTH, EXAMPLE_PAST = 2, 3, 5
PER_TOKEN = {0: BATCH, 1: LENGTH}


def example_tokens(job: Job) -> torch.Tensor:
    size = job.model.config.get_text_config(decoder=True).vocab_size
    return torch.randint(size, (EXAMPLE_BATCH, EXAMPLE_LENGTH), generator=torch.Generator().manual_seed(0))


def masks_and_positions(job: Job, layout: Layout) -> tuple[Tensors, Axes]:
    """Those that a model without an encoder takes."""
    past = EXAMPLE_PAST * bool(layout.slots)
    tensors = {
        "attention_mask": torch.ones(EXAMPLE_BATCH, past + EXAMPLE_LENGTH, dtype=torch.int64),
        "position_ids": torch.arange(past, past + EXAMPLE_LENGTH).repeat(EXAMPLE_BATCH, 1),
    }
    tensors = {name: each for name, each in tensors.items() if takes(job.model.forward, name)}
    axes: Axes = dict.fromkeys(tensors, PER_TOKEN)
    if layout.slots and "attention_mask" in axes:
        total = sum_of(PAST, Dynamic(LENGTH)) if layout.grows else "total_sequence_length"
        axes["attention_mask"] = {0: BATCH, 1: total}
    return tensors, axes


def decoder_graph(
    job: Job, layout: Layout, example: Tensors, axes: Axes, arguments: Callable[[Tensors], Mapping[str, Any]] = dict
) -> Capture:
    """`example` has the inputs other than the cache, and `arguments` turns them into the model's."""
    model, keyword, names = job.model, str(cache_keyword(job.model)), list(example)

    def step(inputs: Tensors) -> Tensors:
        given = arguments({name: inputs[name] for name in names})
        if not layout.slots:
            return {"logits": model(**given, use_cache=False)["logits"]}
        if not layout.grows and "attention_mask" in given:  # Without attention, a model wants that of the new tokens.
            mask, length = given["attention_mask"], inputs[names[0]].shape[1]
            given = {**given, "attention_mask": mask.index_select(1, torch.arange(length) + (mask.shape[1] - length))}
        cache = layout.holding(inputs)
        logits = model(**given, use_cache=True, **{keyword: cache})["logits"]
        return {"logits": logits, **layout.presents(cache)}

    cached = example["encoder_hidden_states"].shape[1] // 3 if "encoder_hidden_states" in example else 0
    if any(slot.state is not None for slot in layout.slots):
        per_token = {0: BATCH, 1: sum_of(Dynamic(LENGTH), special_at_one=True)}
        axes = {name: per_token if each == PER_TOKEN else each for name, each in axes.items()}
    past, past_axes = layout.example(EXAMPLE_BATCH, EXAMPLE_PAST, cached)
    return job.graph(step, example | past, axes | past_axes)


def positions_of(mask: Array, new: int) -> Array:
    """Padding does not count."""
    positions: Array = (mask.cumsum(1) - 1) * mask
    return positions[:, -new:]


def carried(slot: Slot, past: Array, outputs: Arrays) -> Array:
    """The keys and values of the encoder's states come once, from the first step."""
    return past if slot.of_encoder and past.size else outputs[slot.present]


@dataclass
class Decoding:
    """Feeds a decoder from step to step, by the names of its inputs and outputs alone."""

    call: Call
    graph: str
    inputs: Collection[str]
    layout: Layout
    fixed: Arrays
    """The inputs that are the same at each step."""

    def __post_init__(self) -> None:
        self._mask: Array | None = None
        self._carried: Arrays = {}

    def feed(self, new: Arrays, mask: Array | None = None) -> Array:
        """The logits for these further tokens. `mask` tells which of them are padding."""
        batch, count = next(iter(new.values())).shape[:2]
        mask = np.ones((batch, count), np.int64) if mask is None else mask
        if self._mask is None:
            self._mask = mask
            empty = {slot.past: torch.zeros(slot.sized(batch, 0), dtype=slot.dtype) for slot in self.layout.slots}
            self._carried = {name: to_array(each) for name, each in empty.items()}
        else:
            self._mask = np.concatenate([self._mask, mask], 1)
        if not self.layout.slots:  # Without a cache, each step starts from the first token.
            earlier = self._carried
            self._carried = {name: np.concatenate([earlier[name], new[name]], 1) for name in earlier} or new
        length = count if self.layout.slots else self._mask.shape[1]
        feeds = {"attention_mask": self._mask, "position_ids": positions_of(self._mask, length)}
        feeds |= new | self._carried | self.fixed
        outputs = self.call(self.graph, {name: feeds[name] for name in self.inputs})
        self._carried |= {slot.past: carried(slot, feeds[slot.past], outputs) for slot in self.layout.slots}
        return outputs["logits"][:, -count:]


def input_names(graph: Capture) -> list[str]:
    return [str(value.name) for value in graph.graph.inputs]


def cache_notes(job: Job, layout: Layout) -> list[str]:
    if layout.slots:
        return []
    name = type(job.model).__name__
    return [f"{name} has no cache that clients know, so the graph has none; give it all the tokens at each step"]
