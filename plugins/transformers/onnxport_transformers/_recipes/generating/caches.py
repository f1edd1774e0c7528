"""A decoder's cache as named tensors, under the names that clients use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache

from onnxport.plugin import Dynamic
from onnxport_transformers._recipes.job import BATCH, Axes, takes
from onnxport_transformers._samples.preprocessing import Tensors

PAST = Dynamic("past_sequence_length", may_be_empty=True)
_PAST_OF_ENCODER = Dynamic("past_encoder_sequence_length", may_be_empty=True)
_KEYS = {"keys": "key", "values": "value"}
_PLAIN = ("DynamicLayer", "DynamicSlidingWindowLayer")
_KNOWN = (*_PLAIN, "DummyLayer", "LinearAttentionLayer", "LinearAttentionAndFullAttentionLayer")
_WITH_WINDOW = "LinearAttentionAndSlidingWindowAttentionLayer"


def cache_keyword(model: Any) -> str | None:
    """It depends on the version of transformers, and the names in the file must not."""
    return next((name for name in ("cache", "past_key_values", "cache_params") if takes(model.forward, name)), None)


@dataclass(frozen=True)
class Slot:
    """One tensor of the cache."""

    past: str
    present: str
    layer: int
    attribute: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    of_encoder: bool = False
    state: int | None = None
    """Set for the state of a recurrent or convolutional layer, which does not grow."""

    def sized(self, batch: int, length: int) -> tuple[int, ...]:
        return (
            (batch, *self.shape[1:]) if self.state is not None else (batch, *self.shape[1:-2], length, self.shape[-1])
        )

    def read(self, cache: Any) -> torch.Tensor:
        if isinstance(cache, EncoderDecoderCache):
            cache = cache.cross_attention_cache if self.of_encoder else cache.self_attention_cache
        found = getattr(cache.layers[self.layer], self.attribute)
        tensor: torch.Tensor = found if self.state is None else found[self.state]
        return tensor


class _Growing(DynamicLayer):  # type: ignore[no-untyped-call]
    """Keeps every token, as clients expect. The mask alone then applies a sliding window."""

    def get_seq_length(self) -> int:
        return 0 if self.keys is None else self.keys.shape[-2]


class _OfEncoder(_Growing):  # type: ignore[no-untyped-call]
    """Takes from the model only the keys and values that it was not given, and then holds just those.

    So one graph serves the first step, where that is all of them, and the later steps, where it is none.
    """

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> Any:
        keys, values = self.keys, self.values
        assert keys is not None and values is not None
        if keys.shape[-2] > key_states.shape[-2]:
            raise ValueError("the cache holds more of the encoder's states than there are")
        self.keys, self.values = key_states[:, :, keys.shape[-2] :], value_states[:, :, keys.shape[-2] :]
        return torch.cat([keys, self.keys], -2), torch.cat([values, self.values], -2)


@dataclass(frozen=True)
class Layout:
    slots: Sequence[Slot]
    layers: Sequence[Callable[[], Any]]
    """Each makes an empty layer."""

    @property
    def grows(self) -> bool:
        return any(slot.state is None for slot in self.slots)

    def example(self, batch: int, past: int, of_encoder: int = 0) -> tuple[Tensors, Axes]:
        generator = torch.Generator().manual_seed(0)
        tensors, axes = {}, {}
        for slot in self.slots:
            shape = slot.sized(batch, of_encoder if slot.of_encoder else past)
            tensors[slot.past] = torch.randn(shape, generator=generator).to(slot.dtype)
            length = {len(shape) - 2: _PAST_OF_ENCODER if slot.of_encoder else PAST} if slot.state is None else {}
            axes[slot.past] = {0: BATCH, **length}
        return tensors, axes

    def holding(self, inputs: Mapping[str, torch.Tensor]) -> Any:
        own, cross = DynamicCache(), DynamicCache()
        own.layers = [make() for make in self.layers]
        cross.layers = [_OfEncoder() for _ in self.layers]  # type: ignore[no-untyped-call]
        seen = next((inputs[each.past].shape[-2] for each in self.slots if each.state is None), 1)
        for slot in self.slots:
            layer: Any = (cross if slot.of_encoder else own).layers[slot.layer]
            tensor = inputs[slot.past]
            layer.dtype, layer.device = tensor.dtype, tensor.device
            if slot.state is None:
                setattr(layer, slot.attribute, tensor)
                layer.is_initialized = True
            else:
                _set_state(layer, slot, tensor, seen)
        if not any(slot.of_encoder for slot in self.slots):
            return own
        both = EncoderDecoderCache(own, DynamicCache())
        both.cross_attention_cache, both.is_updated = cross, dict.fromkeys(range(len(self.layers)), False)
        return both

    def presents(self, cache: Any) -> Tensors:
        return {slot.present: slot.read(cache) for slot in self.slots}


def _set_state(layer: Any, slot: Slot, tensor: torch.Tensor, seen: int) -> None:
    """A state of zeros is the same as none, so the model always goes on from one."""
    getattr(layer, slot.attribute)[slot.state] = tensor.clone()  # The model writes into it.
    getattr(layer, f"is_{slot.attribute}_initialized")[slot.state] = True
    layer.has_previous_state[slot.state] = True
    layer.cumulative_length_linear = torch.full((), seen)
    if slot.attribute == "conv_states":
        layer.conv_kernel_size[slot.state] = tensor.shape[-1]


def layout_of(cache: Any, config: Any) -> Layout:
    """From a cache that the model has filled. One of an unknown kind has no slots."""
    is_double = type(cache) is EncoderDecoderCache
    own = cache.self_attention_cache if is_double else cache
    if type(own) is not DynamicCache or any(type(each).__name__ not in (*_KNOWN, _WITH_WINDOW) for each in own.layers):
        return Layout((), ())
    slots: list[Slot] = []
    for index, layer in enumerate(own.layers):
        slots += _keys_of(layer, index, "decoder." * is_double)
        if is_double and index < len(cache.cross_attention_cache.layers):
            slots += _keys_of(cache.cross_attention_cache.layers[index], index, "encoder.")
        slots += _states_of(layer, index, config)
    return Layout(slots, list(map(_maker, own.layers)))


def _maker(layer: Any) -> Callable[[], Any]:
    name, count = type(layer).__name__, getattr(layer, "number_of_states", None)
    kind: Any = getattr(cache_utils, "LinearAttentionAndFullAttentionLayer" if name == _WITH_WINDOW else name)
    return _Growing if name in _PLAIN else kind if count is None else lambda: kind(number_of_states=count)


def _keys_of(layer: Any, index: int, part: str) -> Iterator[Slot]:
    for attribute, word in _KEYS.items():
        if (tensor := getattr(layer, attribute, None)) is not None and tensor.dim() > 2:
            past, present = (f"{prefix}.{index}.{part}{word}" for prefix in ("past_key_values", "present"))
            yield Slot(past, present, index, attribute, tuple(tensor.shape), tensor.dtype, part == "encoder.")


def _states_of(layer: Any, index: int, config: Any) -> Iterator[Slot]:
    is_state_space = any(name.startswith(("mamba_", "ssm_", "state_size")) for name in vars(config))
    for attribute, word in (("conv_states", "conv"), ("recurrent_states", "ssm" if is_state_space else "recurrent")):
        states = {key: each for key, each in getattr(layer, attribute, {}).items() if each is not None}
        for state, tensor in states.items():
            name = f"{word}.{index}" + f".{state}" * (len(states) > 1)
            yield Slot(
                f"past_{name}", f"present_{name}", index, attribute, tuple(tensor.shape), tensor.dtype, state=state
            )
