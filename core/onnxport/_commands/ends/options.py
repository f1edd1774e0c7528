"""Reads the options that edit a model's ends."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from onnxport._io.arrays import UNNAMED, read_arrays
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.options import check_types

PREPARING = ("input_dtype", "input_layout", "reverse_channels", "scale", "mean", "std")
# Larger exponents are beyond every float type, and would take long to write out as a fraction.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")


@dataclass(frozen=True)
class Ends:
    """All but `start_after` take a value, a mapping from the names of inputs to values, or texts `[NAME=]VALUE`."""

    start_after: Collection[str] = ()
    fix: Any = None
    input_dtype: Any = None
    input_layout: Any = None
    reverse_channels: Any = None
    scale: Any = None
    mean: Any = None
    std: Any = None

    def __post_init__(self) -> None:
        check_types(Ends, vars(self))

    @property
    def asked(self) -> list[str]:
        """The options that are set."""
        return [name for name in vars(self) if self.by_input(name)]

    def by_input(self, option: str) -> dict[str | None, Any]:
        """The values of an option. One that names no input stands under None."""
        given = getattr(self, option)
        if given is None or given is False:
            return {}
        if isinstance(given, Mapping):
            return {str(name): value for name, value in given.items() if value is not None}
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, list | tuple | set) or not all(isinstance(each, str) for each in texts):
            return {None: given}
        found: dict[str | None, Any] = {}
        for text in texts:
            name, sign, value = text.partition("=")
            name, value = (name.strip(), value.strip()) if sign else (None, text.strip())
            if name in found and option != "start_after":
                raise InputError(f"{flag_of(option)} is given twice; write NAME=VALUE, once for each input")
            found[name] = value
        return found

    @property
    def files(self) -> list[Path]:
        return [Path(each).expanduser() for each in self.by_input("fix").values() if is_file_name(each)]


def flag_of(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def unknown_name(kind: str, name: str, known: Collection[str], option: str) -> InputError:
    close = difflib.get_close_matches(name, known) or list(known)[:5]
    return InputError(f"{flag_of(option)}: the model has no {kind} '{name}'; some that it has are {', '.join(close)}")


def is_file_name(given: object) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith((".npy", ".npz")))


def numbers(given: Any, option: str) -> Array:
    """From a number, an array, or a text such as `1/255` or `[0.485, 0.456, 0.406]`."""
    with contextlib.suppress(ValueError, TypeError, ZeroDivisionError, OverflowError):
        if isinstance(given, str):
            values = [_number(word) for word in re.split(r"\s*,\s*|\s+(?=[^/\s])(?<!/ )", given.strip("()[] ,"))]
            array = np.array(values[0] if len(values) == 1 else values)
        else:
            array = np.asarray(given)
        if array.dtype.kind not in "OSUc":
            return array
    raise InputError(f"{flag_of(option)} is {given!r}; give a number such as 0.5 or 1/255, or several with commas")


def _number(word: str) -> int | float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    parts = [part.strip() for part in word.split("/")]
    if len(parts) > 2 or not all(map(_NUMBER.fullmatch, parts)):
        raise ValueError(word)
    value = Fraction(parts[0]) / Fraction(parts[1] if len(parts) == 2 else 1)
    return int(value) if value.denominator == 1 and abs(value) < 2**63 else float(value)


def fixed_value(name: str, given: Any) -> Array:
    if not is_file_name(given):
        return numbers(given, "fix")
    arrays = read_arrays(Path(given).expanduser())
    if (array := arrays.get(name, arrays.get(UNNAMED.format(0)))) is None:
        raise InputError(f"--fix: '{given}' has no array '{name}'; it has: {', '.join(arrays)}")
    return array
