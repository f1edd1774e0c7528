"""The user's own text, images and sound, and the built-in ones that stand in for the rest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnxport import InputError
from onnxport.plugin import Component
from onnxport_transformers._samples import built_in
from onnxport_transformers._samples.built_in import Sound

_LARGEST_FILE_BYTES = 256 << 20
_IMAGES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_KINDS = "text (.txt), an image (.png, .jpg, ...), sound (.wav), or a folder of those"


@dataclass
class Given:
    texts: list[str] = field(default_factory=list)
    images: list[Any] = field(default_factory=list)
    sounds: list[Sound] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    def check_fit(self, task: str, reads: Sequence[str]) -> None:
        wanted = ["text" if each == "pairs" else each for each in reads]
        for kind, things in (("text", self.texts), ("image", self.images), ("sound", self.sounds)):
            if things and kind not in wanted:
                raise InputError(f"the task {task} reads {' and '.join(wanted)}, and no {kind}; check --data")

    def covers(self, reads: Sequence[str]) -> bool:
        """Whether the samples are real. The built-in text is, and the built-in images and sounds are not."""
        return ("image" not in reads or bool(self.images)) and ("sound" not in reads or bool(self.sounds))

    def of(self, kind: str) -> Sequence[Any]:
        """`kind` is text, passages, pairs, image or sound."""
        if kind == "pairs" and self.texts:
            return [self._pair(index) for index in range(len(self.texts))]
        own = {"image": self.images, "sound": self.sounds}.get(kind, self.texts)
        return own or built_in.of(kind)

    def _pair(self, index: int) -> tuple[str, str]:
        """A tab parts a query from its passage. A line without one goes with the next line."""
        first, _, second = self.texts[index].partition("\t")
        return first, second or self.texts[(index + 1) % len(self.texts)]


def read_given(data: Sequence[Any], texts: Sequence[str] | None) -> Given:
    given = Given([texts] if isinstance(texts, str) else list(texts or ()))
    if not all(each.strip() for each in given.texts):
        raise InputError("--text is empty; give some words")
    for each in data:
        if not isinstance(each, str | os.PathLike):
            raise InputError(f"the data holds a {type(each).__name__}; give the path of {_KINDS}")
        path = Path(each)
        inside = (file for file in path.glob("[!.]*") if file.suffix.lower() in (".txt", ".wav", *_IMAGES))
        if not (files := sorted(inside) if path.is_dir() else [path]):
            raise InputError(f"the folder '{path}' holds nothing to verify on; give {_KINDS}")
        for file in files:
            _add(file, given)
    return given


def _add(file: Path, given: Given) -> None:
    if not file.is_file():
        raise InputError(f"'{file}' does not exist; --data takes a file, and --text takes words")
    if file.stat().st_size > _LARGEST_FILE_BYTES:
        raise InputError(f"'{file}' is over {_LARGEST_FILE_BYTES >> 20} MB; give a part of it")
    suffix = file.suffix.lower()
    if suffix in (".txt", ".tsv", ".md"):
        given.texts += _lines(file)
    elif suffix == ".wav":
        given.sounds.append(_sound(file))
    elif suffix in _IMAGES:
        given.images.append(_image(file))
    else:
        raise InputError(f"'{file}' is not a kind of file that a task reads; give {_KINDS}")
    given.files.append(file)


def _lines(file: Path) -> list[str]:
    content = file.read_bytes()
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"'{file}' is not text in UTF-8; save it in that encoding") from None
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        raise InputError(f"'{file}' holds no text; give one text on each line")
    return lines


def _image(file: Path) -> Any:
    Component.of_package("pillow", "transformers").require()
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"'{file}' is not an image that can be read: {error}") from None


def _sound(file: Path) -> Sound:
    Component.of_package("scipy", "transformers").require()
    from scipy.io import wavfile

    try:
        rate, samples = wavfile.read(file)
    except Exception as error:  # A damaged header fails in many ways.
        raise InputError(f"'{file}' is not an uncompressed WAV file: {error}") from None
    wave = samples.astype(np.float32)
    if samples.dtype.kind != "f":
        half = 2.0 ** (8 * samples.itemsize - 1)
        wave = (wave - half * (samples.dtype.kind == "u")) / half
    if not 1000 <= rate <= 768_000 or len(wave) < rate // 10 or not np.isfinite(wave).all():
        raise InputError(f"'{file}' holds less than a tenth of a second of sound, or is damaged")
    return Sound(wave.mean(1) if wave.ndim == 2 else wave, rate)
