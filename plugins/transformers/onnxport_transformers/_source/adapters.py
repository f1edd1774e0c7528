"""Merges a PEFT adapter, such as a LoRA, into its base model."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors
import torch

from onnxport import InputError, UnsupportedError
from onnxport.plugin import Component
from onnxport_transformers._source.files import read_json

# A merge only reorders sums, which stays within this many roundings of the output's size.
_ROUNDINGS = {torch.float32: 4096, torch.float16: 32, torch.bfloat16: 32}


def _shapes(adapter: Path) -> dict[str, list[int]]:
    """Of the adapter's weights, under the base model's names."""
    if (file := adapter / "adapter_model.safetensors").is_file():
        with safetensors.safe_open(file, "pt") as weights:
            shapes = {name: weights.get_slice(name).get_shape() for name in weights.keys()}  # noqa: SIM118
    else:
        stored = torch.load(adapter / "adapter_model.bin", "meta", weights_only=True)
        shapes = {name: list(weight.shape) for name, weight in stored.items()}
    return {re.sub(r"^base_model\.model\.|base_layer\.", "", name): shape for name, shape in shapes.items()}


def head_settings(adapter: Path, task: str) -> dict[str, Any]:
    """An adapter may bring a classifier, of whose size the base's configuration knows nothing."""
    if not task.endswith(("-classification", "-ranking")):
        return {}
    heads = [
        shape[0] for name, shape in _shapes(adapter).items() if re.match(r"(classifier|score)\.(out_proj\.)?w", name)
    ]
    return {"num_labels": heads[0], "ignore_mismatched_sizes": True} if heads else {}


def not_supplied(missing: Collection[str], adapter: Path) -> set[str]:
    return set(missing) - _shapes(adapter).keys()


def merged(model: Any, adapter: Path) -> Any:
    """Changes `model` in place."""
    Component.of_package("peft", "transformers").require()
    import peft

    if read_json(adapter / "adapter_config.json").get("megatron_config"):
        raise InputError("adapter_config.json sets megatron_config, which would import the code that it names")
    config = peft.PeftConfig.from_pretrained(str(adapter))
    if config.is_prompt_learning:
        raise UnsupportedError(f"'{adapter}' holds a learned prompt, which cannot be merged into weights as a LoRA can")
    _grow_vocabulary(model, _shapes(adapter))
    adapted = peft.PeftModel.from_pretrained(model, str(adapter), torch_device="cpu").eval()
    before = _answer(model)
    model = adapted.merge_and_unload(safe_merge=True)
    if before is not None and (after := _answer(model)) is not None:
        allowed = _ROUNDINGS[model.dtype] * torch.finfo(model.dtype).eps * before.abs().max()
        if (after - before).abs().max() > allowed:
            raise UnsupportedError(
                f"merging '{adapter}' changes the model's results, as it does where a LoRA adapts one of two tied "
                "weights; untie them in the base model (tie_word_embeddings=False)"
            )
    return model


def _grow_vocabulary(model: Any, shapes: dict[str, list[int]]) -> None:
    """An adapter that was trained with added tokens brings the larger table."""
    if model.main_input_name != "input_ids":
        return
    table = model.get_input_embeddings()
    name = next((name for name, each in model.named_modules() if each is table), None)
    if (shape := shapes.get(f"{name}.weight")) and shape[0] != table.weight.shape[0]:
        model.resize_token_embeddings(shape[0], mean_resizing=False)


def _answer(model: Any) -> torch.Tensor | None:
    if model.main_input_name != "input_ids":
        return None
    with torch.no_grad():
        answer: torch.Tensor = model(**model.dummy_inputs)[0].float()
    return answer
