"""Lets the library generate, and notes what its model is given and gives at each step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from onnxport import UnsupportedError
from onnxport.plugin import Array
from onnxport_torch.libraries import to_array
from onnxport_transformers._recipes.generating.caches import Layout, cache_keyword
from onnxport_transformers._recipes.job import Arrays, Job

STEPS = 4
_GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True, "penalty_alpha": None}


@dataclass
class Generated:
    """The scenario follows these tokens, so that no near tie can lead the two sides apart."""

    tokens: list[Array] = field(default_factory=list)
    """The new ones at each step, which begin with the whole prompt."""
    logits: list[Array] = field(default_factory=list)
    """For the next token, before any rule such as a penalty."""
    calls: list[Arrays] = field(default_factory=list)
    cache: Any = None

    def results(self, label: str) -> Arrays:
        return results(label, self.logits)


def results(label: str, logits: Sequence[Array]) -> Arrays:
    return {f"logits after {label}": logits[0], f"logits of the steps after {label}": np.stack(logits[1:], 1)}


def generate(
    job: Job, inputs: Mapping[str, torch.Tensor], layout: Layout | None = None, steps: int = STEPS
) -> Generated:
    """With a `layout`, it also notes the calls, under the names of the graph's inputs."""
    model, run = job.model, Generated()
    keyword = cache_keyword(model) or ""
    prefix = "decoder_" * model.config.is_encoder_decoder

    def is_step(given: Mapping[str, Any]) -> bool:
        """Whisper first asks its model for the language, and may start again on the rest of a sound."""
        return given.get("use_cache") is not False and len(run.logits) < steps

    def before(_: object, __: object, given: dict[str, Any]) -> None:
        if is_step(given):
            tokens = to_array(given[f"{prefix}input_ids"])
            run.tokens.append(tokens[:, -1:] if run.tokens else tokens)
            if layout is not None:
                run.calls.append(_as_inputs(given, prefix, layout, given.get(keyword) if run.calls else None))

    def after(_: object, __: object, given: dict[str, Any], outputs: Any) -> None:
        if is_step(given):
            run.logits.append(to_array(outputs["logits"][:, -1].clone()))
            run.cache = outputs.get(keyword)

    model.generation_config.cache_implementation = None
    with (
        model.register_forward_pre_hook(before, with_kwargs=True),
        model.register_forward_hook(after, with_kwargs=True),
    ):
        job.ask(model.generate, **inputs, **_GREEDY, min_new_tokens=steps, max_new_tokens=steps)
    if len(run.logits) < 2:
        raise UnsupportedError(f"{type(model).__name__} generates in a way of its own, which no client can follow")
    return run


def _as_inputs(given: Mapping[str, Any], prefix: str, layout: Layout, cache: Any) -> Arrays:
    found = {name: given.get(prefix + name) for name in ("input_ids", "attention_mask", "position_ids")}
    if prefix and given.get("encoder_outputs") is not None:
        found |= {
            "encoder_hidden_states": given["encoder_outputs"][0],
            "encoder_attention_mask": given.get("attention_mask"),
        }
    if cache is not None:
        # A sliding window's layer has dropped tokens that the graph's keeps.
        whole = (each for each in layout.slots if prefix or not getattr(cache.layers[each.layer], "is_sliding", False))
        found |= {slot.past: slot.read(cache) for slot in whole}
    return {name: to_array(each.clone()) for name, each in found.items() if isinstance(each, torch.Tensor)}
