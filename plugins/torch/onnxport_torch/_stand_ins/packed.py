"""Packed sequences. A recurrent layer gets the padded batch and its lengths, as ONNX's layers do."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.utils import rnn

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.intercepting import Interceptor
from onnxport_torch._stand_ins.tools.operators import define
from onnxport_torch._stand_ins.tools.swapping import NoStandInError, swapped

_LONGEST = -1
"""The length that unpacking is told, so that its check of `total_length` asks nothing about the data."""


def _called_by(function: Any) -> bool:
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(None))


def _run(kind: str, x: Tensor, lengths: Tensor, states: list[Tensor], *settings: Any) -> list[Tensor]:
    packed = rnn.pack_padded_sequence(x, lengths)
    data, *last = getattr(torch, kind)(*packed[:2], states if kind == "lstm" else states[0], *settings)
    return [rnn.pad_packed_sequence(packed._replace(data=data), total_length=x.shape[0])[0], *last]


def _shapes(_kind: str, x: Tensor, _lengths: Tensor, states: list[Tensor], *settings: Any) -> list[Tensor]:
    width = states[0].shape[-1] * (2 if settings[-1] else 1)
    return [x.new_empty((*x.shape[:2], width)), *(each.new_empty(each.shape) for each in states)]


_RECURRENT = define(
    "packed_recurrent(str kind, Tensor input, Tensor lengths, Tensor[] hx, Tensor[] params, bool has_biases, "
    "int num_layers, float dropout, bool train, bool bidirectional) -> Tensor[]",
    _run,
    _shapes,
)


@dataclass(frozen=True)
class _Layout:
    """The note on `batch_sizes`."""

    lengths: Tensor
    is_real: Tensor
    """For each step and each sequence, whether it is no padding."""


class PackedSequences(Interceptor[_Layout]):
    def __init__(self) -> None:
        super().__init__()
        # The batch that some data was packed from, which spares the file the packing and the unpacking.
        self._sources: dict[int, tuple[Tensor, int, Tensor]] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for layer in (nn.RNN, nn.GRU, nn.LSTM):
                stack.enter_context(swapped(layer, "forward", self._forward))
            stack.enter_context(self)
            yield

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name == "size" and self.note_on(args[0]) and _called_by(rnn.pad_packed_sequence):
            return _LONGEST
        if name == "as_tensor" and hasattr(type(args[0]), "stacked"):  # The `tolist()` of a batch of any size.
            return function(args[0].stacked(), *args[1:], **kwargs)
        if name == "as_tensor" and isinstance(args[0], list):  # Unlike `torch.tensor`, it would fix sizes in the list.
            function = torch.tensor
        own: dict[str, Callable[..., Any]] = {private.PACK: self._pack, private.UNPACK: self._unpack}
        return own.get(name, function)(*args, **kwargs)

    def _pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = (x.transpose(0, 1) if batch_first else x).clone()
        layout = _Layout(lengths.clone(), torch.arange(x.shape[0])[:, None] < lengths)
        longest: Any = lengths.max().item()
        private.check_size(longest >= 1)
        private.check_size(longest <= x.shape[0])
        batch_sizes = (torch.arange(longest)[:, None] < lengths).sum(1)
        return self._data(x, layout), self.noted(batch_sizes, layout)

    def _data(self, padded: Tensor, layout: _Layout) -> Tensor:
        data = padded[layout.is_real]
        self._sources[id(data)] = data, private.writes_so_far(data), padded
        return data

    def _padded(self, data: Tensor, batch_sizes: Tensor) -> tuple[Tensor, _Layout]:
        """The batch, time first, with anything as its padding."""
        if (layout := self.note_on(batch_sizes)) is None:
            raise NoStandInError("a packed sequence is made outside the model, or by hand", "pack it in the model")
        _, version, padded = self._sources.get(id(data), (None, None, None))
        if padded is None or version != private.writes_so_far(data):
            places = layout.is_real.flatten().cumsum(0).view(layout.is_real.shape) - 1
            padded = data[places]
        return padded, layout

    def _unpack(
        self, data: Tensor, batch_sizes: Tensor, batch_first: bool, padding: float, length: int
    ) -> tuple[Tensor, Tensor]:
        padded, layout = self._padded(data, batch_sizes)
        padded = padded.masked_fill(~layout.is_real[(..., *[None] * (data.dim() - 1))], padding)
        if length is _LONGEST:
            padded = padded.index_select(0, torch.arange(batch_sizes.shape[0]))
        elif not statically_known_true(length == padded.shape[0]):
            beyond = padded.new_full((1, *padded.shape[1:]), padding)
            padded = torch.cat([padded, beyond]).index_select(0, torch.arange(length).clamp(max=padded.shape[0]))
        return padded.transpose(0, 1) if batch_first else padded, layout.lengths.clone()

    def _forward(self, original: Callable[..., Any], layer: Any, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, rnn.PackedSequence):
            return original(layer, input, hx)
        x, layout = self._padded(input.data, input.batch_sizes)
        kind = layer.mode.lower()
        if hx is None:
            count = layer.num_layers * (1 + layer.bidirectional)
            widths = [layer.proj_size or layer.hidden_size, *[layer.hidden_size] * (kind == "lstm")]
            states = [x.new_zeros(count, x.shape[1], width) for width in widths]
        else:
            hx = layer.permute_hidden(hx, input.sorted_indices)
            states = list(hx) if kind == "lstm" else [hx]
        weights = [weight for side in layer.all_weights for weight in side]
        settings = layer.bias, layer.num_layers, float(layer.dropout), layer.training, layer.bidirectional
        y, *last = _RECURRENT(kind, x, layout.lengths, states, weights, *settings)
        state = layer.permute_hidden(tuple(last) if kind == "lstm" else last[0], input.unsorted_indices)
        return input._replace(data=self._data(y, layout)), state
