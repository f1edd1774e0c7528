"""Runs samples through the model's own tokenizer, image processor or feature extractor."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from onnxport import InputError
from onnxport.plugin import Array
from onnxport_transformers._samples.built_in import Sound
from onnxport_transformers._source.files import Source
from onnxport_transformers._source.loading import blaming

Tensors = dict[str, torch.Tensor]

_TOKENIZERS = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "tokenizer_config.json")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_MOST_TOKENS, _LONGEST_SECONDS, _USUAL_SIDE = 512, 30, 224
_LOCAL: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


class Preprocessor:
    def __init__(self, source: Source, model: Any, reads: Sequence[str]) -> None:
        self._source, self._model = source, model
        self.notes: list[str] = []
        self.tokenizer = self._load("AutoTokenizer", self._folder_with(_TOKENIZERS))
        self._processor_folder = self._folder_with(_PROCESSORS)
        if model.config.model_type == "timm_wrapper":  # Its settings are in config.json.
            self._processor_folder = source.folder
        if self.tokenizer is None and not {"text", "pairs"}.isdisjoint(reads):
            self.notes.append("the model has no tokenizer, so the folder has none, and it was tried on made-up tokens")
        if self._processor_folder is None and "image" in reads:
            self.notes.append("the model has no image processor, so the folder has none")
        self.is_real = not self.notes

    def _folder_with(self, names: Sequence[str]) -> Path | None:
        found = [path.parent for name in names if (path := self._source.find(name))]
        return self._source.adapter if self._source.adapter in found else next(iter(found), None)

    def _load(self, loader: str, folder: Path | None) -> Any:
        with blaming(f"transformers cannot load the preprocessor of '{self._source.name}'"):
            return None if folder is None else getattr(transformers, loader).from_pretrained(folder, **_LOCAL)

    def _required(self, loader: str) -> Any:
        if self._processor_folder is None:
            raise InputError(f"'{self._source.name}' has no preprocessor_config.json; save its processor beside it")
        return self._load(loader, self._processor_folder)

    @functools.cached_property
    def _image_processor(self) -> Any:
        return self._load("AutoImageProcessor", self._processor_folder)

    @functools.cached_property
    def _extractor(self) -> Any:
        return self._required("AutoFeatureExtractor")

    @functools.cached_property
    def processor(self) -> Any:
        """For text and images together."""
        return self._required("AutoProcessor")

    @property
    def most_tokens(self) -> int:
        """The longest text to try. Some models count positions from 2."""
        positions = getattr(self._model.config.get_text_config(), "max_position_embeddings", None) or 0
        limits = [_MOST_TOKENS, getattr(self.tokenizer, "model_max_length", _MOST_TOKENS)]
        return int(min(*limits, positions - 2 if positions > 2 else _MOST_TOKENS))

    def __call__(self, kind: str, things: Sequence[Any]) -> Tensors:
        """One padded batch, in the model's dtype."""
        with blaming(f"the preprocessor of '{self._source.name}' fails on the {kind}"):
            if kind == "image":
                return self.fitted(self._images(things))
            if kind == "sound":
                return self.fitted(self._sounds(things))
            return self.texts(things)

    def fitted(self, batch: Mapping[str, Any]) -> Tensors:
        tensors = {name: each for name, each in batch.items() if isinstance(each, torch.Tensor)}
        return {
            name: each.to(self._model.dtype)
            if each.is_floating_point()
            else each.long()
            if each.dtype == torch.int32
            else each
            for name, each in tensors.items()
        }

    def texts(self, texts: Sequence[Any], most: int | None = None, side: str | None = None) -> Tensors:
        """Each text may be a pair."""
        most, tokenizer = most or self.most_tokens, self.tokenizer
        if tokenizer is None:
            rows = [{"input_ids": self._made_up(text, most)} for text in texts]
        else:
            parts = (text if isinstance(text, tuple) else (text,) for text in texts)
            rows = [dict(tokenizer(*each, truncation=True, max_length=most)) for each in parts]
        rows = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in rows]
        # Padded here, since many a decoder's tokenizer has no token for it.
        config, length = self._model.config.get_text_config(), max(len(row["input_ids"]) for row in rows)
        pad = next(
            each for each in (*(getattr(x, "pad_token_id", None) for x in (tokenizer, config)), 0) if each is not None
        )
        is_left = (side or getattr(tokenizer, "padding_side", "right")) == "left"

        def padded(name: str, values: list[int]) -> list[int]:
            filling = [max(pad, 0) if name == "input_ids" else 0] * (length - len(values))
            return filling + values if is_left else values + filling

        batch = {name: torch.tensor([padded(name, row[name]) for row in rows]) for name in rows[0]}
        if batch["input_ids"].max() >= getattr(config, "vocab_size", math.inf):
            raise InputError(
                f"the tokenizer of '{self._source.name}' has tokens that the model lacks; is it another's?"
            )
        return batch

    def _made_up(self, text: Any, most: int) -> list[int]:
        config = self._model.config.get_text_config()
        first = min(4, config.vocab_size - 1)  # Special tokens come first.
        tokens = [first + zlib.crc32(word.encode()) % (config.vocab_size - first) for word in str(text).split()]
        end = getattr(config, "eos_token_id", None) if self._model.config.is_encoder_decoder else None
        return [*tokens[: most - 1], end] if isinstance(end, int) else tokens[:most]

    def _images(self, images: Sequence[Any]) -> Mapping[str, Any]:
        if self._image_processor is not None:
            return dict(self._image_processor(images=list(images), return_tensors="pt"))
        config = self._model.config
        config = getattr(config, "vision_config", getattr(config, "encoder", config))
        size = getattr(config, "image_size", None) or _USUAL_SIDE
        height, width = size if isinstance(size, list | tuple) else (size, size)
        pixels = np.stack([np.asarray(each.resize((width, height)), np.float32) for each in images]) / 127.5 - 1
        channels = np.arange(getattr(config, "num_channels", 3)) % 3
        return {"pixel_values": torch.from_numpy(pixels[..., channels]).permute(0, 3, 1, 2).contiguous()}

    def _sounds(self, sounds: Sequence[Sound]) -> Mapping[str, Any]:
        rate = self._extractor.sampling_rate
        waves = [_resampled(each, rate)[: _LONGEST_SECONDS * rate] for each in sounds]
        # One that has a length of its own pads to that.
        padding = {} if hasattr(self._extractor, "n_samples") else {"padding": True}
        return dict(self._extractor(waves, sampling_rate=rate, return_tensors="pt", **padding))


def _resampled(sound: Sound, rate: int) -> Array:
    if sound.rate == rate:
        return sound.wave
    from scipy.signal import resample_poly

    return np.asarray(resample_poly(sound.wave, rate, sound.rate), np.float32)
