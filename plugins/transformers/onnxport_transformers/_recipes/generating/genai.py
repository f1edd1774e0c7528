"""The configuration for onnxruntime-genai, which describes the graph as the passes left it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport_transformers._recipes.generating.caches import Layout

_USUAL_CONTEXT = 2048
# Set by the core where each attention can append to a buffer that is longer than the past.
_IN_PLACE = "onnxport.cache_in_place"
_SEARCH = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")


def fits(layout: Layout) -> bool:
    """Whether each layer has keys and values, all of one shape."""
    shapes = {slot.sized(1, 0) for slot in layout.slots}
    is_plain = all(slot.state is None and len(slot.shape) == 4 for slot in layout.slots)
    return is_plain and len(shapes) == 1 and len(layout.slots) == 2 * (layout.slots[-1].layer + 1)


def genai_config(model: Any, layout: Layout, _: Path, graphs: Mapping[str, ir.Model]) -> dict[str, bytes]:
    ((path, file),) = graphs.items()
    config, generation = model.config.get_text_config(decoder=True), model.generation_config
    _, heads, _, head_size = layout.slots[0].shape  # type: ignore[assignment]
    names = {value.name for value in file.graph.inputs}
    inputs = {name: name for name in ("input_ids", "attention_mask", "position_ids") if name in names}
    context = getattr(config, "max_position_embeddings", None) or _USUAL_CONTEXT
    end = _token("eos", generation, config, default=0)
    first_end = end[0] if isinstance(end, list) else end
    decoder = {
        "filename": path,
        "session_options": {"provider_options": []},
        "hidden_size": config.hidden_size,
        "head_size": head_size,
        "num_attention_heads": getattr(config, "num_attention_heads", heads),
        "num_key_value_heads": heads,
        "num_hidden_layers": len(layout.slots) // 2,
        "inputs": inputs | {f"past_{each}_names": f"past_key_values.%d.{each}" for each in ("key", "value")},
        "outputs": {"logits": "logits"} | {f"present_{each}_names": f"present.%d.{each}" for each in ("key", "value")},
    }
    logits = file.graph.outputs[0].shape
    described = {
        "type": "decoder",
        "vocab_size": logits[-1] if logits is not None and isinstance(logits[-1], int) else config.vocab_size,
        "context_length": context,
        "bos_token_id": _token("bos", generation, config, default=first_end),
        "eos_token_id": end,
        "pad_token_id": _token("pad", generation, config, default=first_end),
        "decoder": decoder,
    }
    search = {name: value for name in _SEARCH if (value := getattr(generation, name, None)) is not None}
    search |= {"max_length": context, "past_present_share_buffer": file.metadata_props.get(_IN_PLACE) == "1"}
    return {"genai_config.json": (json.dumps({"model": described, "search": search}, indent=2) + "\n").encode()}


def _token(kind: str, *configs: Any, default: int) -> Any:
    found = (getattr(each, f"{kind}_token_id", None) for each in configs)
    return next((each for each in found if each not in (None, [], -1)), default)
