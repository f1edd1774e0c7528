"""What a decoder of transformers keeps between steps, as plain inputs and outputs.

That is keys and values, which grow with the text, and the states of recurrent layers, which do not. Nothing here knows
an architecture: the model's own cache, at two sizes, shows which tensors there are and which of their axes vary.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from onnxport import InputError, OnnxportError, UnsupportedError
from onnxport.plugin import Dynamic
from onnxport_torch._base.call import left_as_it_was, signature_of
from onnxport_torch._base.process import quiet
from onnxport_torch._base.trees import Path, leaves, map_tree, name_of
from onnxport_torch._capture.axes import Axis
from onnxport_torch._capture.tracing import first_line, users_line

PAST, PRESENT = "past_key_values", "present"
_KEYWORDS = ("cache", "past_key_values", "cache_params")
# Sizes that differ from each other, so that each axis shows which one it follows, even if it grows only now and then.
_PAST_LENGTH, _OTHER_LENGTH = 5, 259
_TOLERANCE = 1e-3
_WITHOUT = "export it without --cache"
Example = tuple[Any, Any]
"""An example with its dynamic axes, or a dict of examples with a list of those."""
State = dict[str, torch.Tensor]


def with_cache(model: Any, examples: Mapping[str, Example]) -> dict[str, Example]:
    """The examples of one step. From now on `model` takes its cache as `PAST` and gives it as `PRESENT`, in dicts."""
    parameters = signature_of(model).parameters
    keyword = next((each for each in _KEYWORDS if each in parameters), None)
    if model.config.is_encoder_decoder or keyword is None or "input_ids" not in examples:
        raise InputError(
            f"--cache is for decoder-only language models, and {type(model).__name__} is not one; leave out --cache"
        )
    tokens, axes = examples["input_ids"]
    try:
        with quiet(), left_as_it_was(model):
            step = _Step(model, keyword, tokens)
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:
        raise _refusal(model, f"fails with one: {first_line(error)}{users_line(error)}") from error
    model.register_forward_pre_hook(step.unpack, with_kwargs=True)
    model.register_forward_hook(step.pack)

    batch, length = tokens.shape
    axes = axes | {1: Axis(((Dynamic("length"), 1),), is_special_at_one=step.is_recurrent)}
    found = {name: (example, axes) for name, (example, _) in examples.items()}
    if step.grows and "attention_mask" in parameters:
        total = Axis(((Dynamic("past_length", may_be_empty=True), 1), (Dynamic("length"), 1)))
        found["attention_mask"] = torch.ones(batch, _PAST_LENGTH + length, dtype=torch.int64), {0: "batch", 1: total}
    elif "attention_mask" in parameters:  # No other input tells the length of the past.
        found["attention_mask"] = torch.ones(batch, _PAST_LENGTH + length, dtype=torch.int64), {0: "batch", 1: "total"}
    if "position_ids" in parameters:
        found["position_ids"] = torch.arange(_PAST_LENGTH, _PAST_LENGTH + length).repeat(batch, 1), axes
    return found | {PAST: (step.example, list(step.axes.values()))}


def _refusal(model: nn.Module, problem: str) -> UnsupportedError:
    return UnsupportedError(f"cannot export {type(model).__name__} with a cache, since it {problem}\n  try: {_WITHOUT}")


def _cache_in(output: Mapping[str, Any]) -> Any:
    return next((output[name] for name in _KEYWORDS if output.get(name) is not None), None)


def _tensors_of(cache: Any) -> State:
    """One with fewer axes counts the tokens so far, or holds the place of an unused layer."""
    return {name_of(path): tensor for path, tensor in leaves(cache) if tensor.dim() > 1}


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    least = _TOLERANCE * float(expected.nan_to_num(0, 0, 0).abs().median())
    return actual.shape == expected.shape and torch.allclose(actual, expected, _TOLERANCE, least, equal_nan=True)


def _without_windows(model: Any, own: Any) -> Any:
    """An empty cache that keeps every token, so that the mask alone applies a window. None if `own` is like that."""
    from transformers import cache_utils

    if not any(getattr(own, "is_sliding", ())):
        return None
    cache = type(own)(config=model.config)
    kinds = [each for each in cache_utils.DYNAMIC_LAYER_TYPE_MAPPING.values() if not getattr(each, "is_sliding", False)]

    def distance(first: type, second: type) -> int:
        return len(set(first.__mro__) ^ set(second.__mro__))

    for index, layer in enumerate(cache.layers):
        if getattr(layer, "is_sliding", False):
            nearest = min(kinds, key=lambda kind: distance(kind, type(layer)))
            cache.layers[index] = nearest(number_of_states=getattr(layer, "number_of_states", 1))
    return cache


class _Step:
    """Turns a dict of tensors into the model's kind of cache before each call, and back after it."""

    def __init__(self, model: Any, keyword: str, tokens: torch.Tensor) -> None:
        self._keyword = keyword
        self._template = self._filled(model, tokens[:, :_PAST_LENGTH])
        self.example = _tensors_of(self._template)
        if not self.example:
            raise _refusal(model, "returns none")
        longer = getattr(model.config.get_text_config(), "max_position_embeddings", None) or _OTHER_LENGTH
        longer = min(max(longer // 2, _PAST_LENGTH + 1), _OTHER_LENGTH)
        other = _tensors_of(self._filled(model, tokens[:1].repeat(1, longer)[:, :longer]))
        names = {(len(tokens), 1): "batch", (_PAST_LENGTH, longer): "past_length"}
        self.axes: dict[str, dict[int, str]] = {}
        for name, tensor in self.example.items():
            sizes = enumerate(zip(tensor.shape, other[name].shape, strict=True))
            varying = {axis: pair for axis, pair in sizes if pair[0] != pair[1]}
            # Another size, such as that of a compressed past, is a dimension of its own.
            self.axes[name] = {
                axis: names.setdefault(pair, f"past_size_{len(names) - 1}") for axis, pair in varying.items()
            }
        growing = [(name, axis) for name, axes in self.axes.items() for axis in axes if axes[axis] == "past_length"]
        self._length_at = growing[0] if growing else None
        self.grows, self.is_recurrent = bool(growing), len(growing) < len(self.axes)
        self._check(model, tokens)

    def _filled(self, model: Any, tokens: torch.Tensor) -> Any:
        own = _cache_in(model(input_ids=tokens, use_cache=True))
        if (plain := _without_windows(model, own)) is None:
            return own
        return _cache_in(model(input_ids=tokens, use_cache=True, **{self._keyword: plain}))

    def unpack(self, _: nn.Module, args: Any, kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        given = dict(kwargs)
        state, mask, length = given.pop(PAST), given.get("attention_mask"), given["input_ids"].shape[1]
        past = state[self._length_at[0]].shape[self._length_at[1]] if self._length_at else 0
        if mask is not None and not self.grows:
            given["attention_mask"] = mask.index_select(1, torch.arange(length) + (mask.shape[1] - length))

        def filled(path: Path, example: torch.Tensor) -> Any:
            if (name := name_of(path)) not in state:
                return example.new_full(example.shape, past)
            # A recurrent layer writes to its state.
            return state[name] if "past_length" in self.axes[name].values() else state[name].clone()

        return args, given | {self._keyword: map_tree(filled, self._template)}

    def pack(self, _: nn.Module, __: Any, output: Mapping[str, Any]) -> dict[str, Any]:
        packed = {PRESENT if name in _KEYWORDS else name: value for name, value in output.items()}
        present = _tensors_of(_cache_in(output))
        return packed | {PRESENT: {name: present[name] for name in self.example}}

    def _check(self, model: Any, tokens: torch.Tensor) -> None:
        """From zeros and an empty past, steps must give what the model gives without a cache, or with its own.

        Verification cannot show that, since both of its sides go through this class.
        """
        state = {}
        for name, tensor in self.example.items():
            empty = [
                size if self.axes[name].get(axis) in (None, "batch") else 0 for axis, size in enumerate(tensor.shape)
            ]
            state[name] = tensor.new_zeros(empty)
        pieces = tokens[:, :-2], tokens[:, -2:-1], tokens[:, -1:]
        ours = []
        for piece in pieces:
            _, given = self.unpack(model, (), {"input_ids": piece, "use_cache": True, PAST: state})
            output = model(**given)
            state = self.pack(model, (), output)[PRESENT]
            ours.append(output[0])
        if _is_close(torch.cat(ours, 1), model(input_ids=tokens, use_cache=False)[0]):
            return
        own, theirs = None, []
        for piece in pieces:
            output = model(input_ids=piece, use_cache=True, **{self._keyword: own})
            own = _cache_in(output)
            theirs.append(output[0])
        if not _is_close(torch.cat(ours, 1), torch.cat(theirs, 1)):
            raise _refusal(model, "keeps more between steps than the tensors in its cache")
