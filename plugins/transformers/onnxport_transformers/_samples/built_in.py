"""Text that was written for this purpose, and images and sounds that are drawn from a seed."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from onnxport.plugin import Array, Component

_DRAWN, _RATE = 16, 16_000
_SIZES = [(240, 320), (256, 300), (330, 220), (200, 200), (224, 400)]
_VOWELS = [(730, 1090), (270, 2290), (300, 870), (530, 1840), (570, 840)]


class Sound(NamedTuple):
    wave: Array
    rate: int


@functools.cache
def of(kind: str) -> Sequence[Any]:
    if kind in ("image", "sound"):
        return [(_image if kind == "image" else _sound)(seed) for seed in range(_DRAWN)]
    passages = resources.files(__package__).joinpath("text.txt").read_text("utf-8").strip().split("\n\n\n")
    if kind == "passages":
        return passages
    sentences = [re.split(r"(?<=[.?!])\s+(?=[A-Z])", each) for each in passages]
    if kind == "pairs":  # A sentence with its own passage, and with another.
        return [(each[0], passages[index - step]) for index, each in enumerate(sentences) for step in (0, 1)]
    return [sentence for each in sentences for sentence in each]


def _image(seed: int) -> Any:
    """Soft colours, hard shapes and some letters."""
    Component.of_package("pillow", "transformers").require()
    from PIL import Image, ImageDraw

    rng, (height, width) = np.random.default_rng(seed), _SIZES[seed % len(_SIZES)]
    image = Image.fromarray(rng.integers(60, 256, (4, 5, 3), np.uint8)).resize(
        (width, height), Image.Resampling.BICUBIC
    )
    draw = ImageDraw.Draw(image)
    for index in range(8):
        corner = rng.uniform(0, 0.8, 2) * (width, height)
        box = [*corner, *(corner + rng.uniform(0.1, 0.4, 2) * (width, height))]
        (draw.ellipse if index % 2 else draw.rectangle)(box, tuple(rng.integers(0, 256, 3).tolist()))
    draw.text((width // 8, height // 3), f"GATE {seed + 12}", "black", font_size=width // 6)
    grain = rng.normal(0, 4, (height, width, 3))
    return Image.fromarray(np.clip(np.asarray(image) + grain, 0, 255).astype(np.uint8))


def _sound(seed: int) -> Sound:
    """Syllables: a voice's harmonics, loudest near the two resonances of a vowel."""
    rng, syllables = np.random.default_rng(seed), []
    for _ in range(5 + seed % 4):
        time = np.arange(int(rng.uniform(0.15, 0.3) * _RATE)) / _RATE
        pitch, formants = rng.uniform(100, 220), np.array(_VOWELS[rng.integers(len(_VOWELS))])
        harmonics = pitch * np.arange(1, 20)[:, None]
        strength = np.exp(-(((harmonics - formants) / 150) ** 2)).sum(1, keepdims=True) + 0.05
        voice = (strength * np.sin(2 * np.pi * harmonics * time * (1 - 0.2 * time))).sum(0)
        syllables.append(0.1 * voice * np.hanning(len(time)) + rng.normal(0, 0.003, len(time)))
    return Sound(np.concatenate(syllables).astype(np.float32), _RATE)
