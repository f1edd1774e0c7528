"""How users describe a model's inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.sizes import Size

MOST_AXES, LARGEST_SIZE = 32, 2**40
_SYNTAX = "write NAME:SHAPE[:DTYPE], such as data:batch,3,224,224 or tokens:batch,length=128:int64"
_DTYPE_ALIASES = {"float": "float32", "half": "float16", "fp16": "float16", "fp32": "float32", "long": "int64"}
_DTYPE_NAME = re.compile(r"(u?int|b?float|fp)\d*|bool|half|double|long", re.IGNORECASE)
_DIMENSION = re.compile(r"(?P<fixed>\d{1,20})L?|(?P<free>-1|\?|\*|None)|(?P<name>[^\W\d]\w*)(=(?P<example>\d{1,12}))?")


@dataclass(frozen=True)
class Dynamic:
    """A dimension whose size may change from run to run."""

    name: str
    example: int | None = None
    """A size that the model accepts."""
    minimum: int = 1
    maximum: int | None = None
    optional: bool = False
    """Whether the model may turn out to fix it. If not, that is an error."""
    named: bool = True
    """Whether the user named it. One without a name may turn out to belong with another of the same size."""
    may_be_empty: bool = False
    """Whether the user asked for a size of 0 too."""


@dataclass(frozen=True)
class InputSpec:
    """One input. Without a name it counts by position; without a dtype the framework decides."""

    name: str | None
    dims: tuple[int | Dynamic, ...]
    dtype: ir.DataType | None = None
    example: Array | None = None

    @property
    def shape(self) -> ir.Shape:
        return ir.Shape([dim if isinstance(dim, int) else Size.named(dim.name) for dim in self.dims])


def dynamic_dimensions(specs: Sequence[InputSpec]) -> dict[str, Dynamic]:
    """The dynamic dimensions of `specs` by name, for `Capture.dynamic`."""
    found: dict[str, Dynamic] = {}
    for dim in (dim for spec in specs for dim in spec.dims if isinstance(dim, Dynamic)):
        if dim.name not in found or found[dim.name].example is None:
            found[dim.name] = dim
    return found


def input_specs(inputs: Any) -> list[InputSpec]:
    """Reads a list of inputs, a mapping from their names, or just one.

    Each is an array, a shape such as `("batch", 3, 224, 224)`, a pair of shape and dtype, or the text of an `--input`.
    """
    if inputs is None:
        return []
    if isinstance(inputs, Mapping):
        specs = [_spec(given, str(name), position) for position, (name, given) in enumerate(inputs.items())]
    else:
        several = isinstance(inputs, list | tuple) and not (inputs and (_is_shape(inputs) or _is_typed_shape(inputs)))
        specs = [_spec(given, None, position) for position, given in enumerate(inputs if several else [inputs])]
    names = [spec.name for spec in specs if spec.name]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"the input '{min(repeated)}' is given twice; give each input once")
    return specs


def _is_shape(given: object) -> bool:
    if isinstance(given, list) and given and all(isinstance(dim, str) for dim in given):
        return False  # A list of texts is a list of inputs, as the command line gives it.
    return isinstance(given, list | tuple) and all(
        dim is None
        or isinstance(dim, int | np.integer | Dynamic)
        or (isinstance(dim, str) and _DIMENSION.fullmatch(dim))
        for dim in given
    )


def _is_typed_shape(given: object) -> bool:
    if not isinstance(given, list | tuple) or len(given) != 2:
        return False
    return _is_shape(given[0]) and isinstance(given[1], str | type | np.dtype | ir.DataType)


def _spec(given: Any, name: str | None, position: int) -> InputSpec:
    if isinstance(given, InputSpec):
        return InputSpec(name or given.name, given.dims, given.dtype, given.example)
    if isinstance(given, str):
        return _parse(f"{name}:{given}" if name else given, position)
    if _is_shape(given) or _is_typed_shape(given):
        shape, dtype = (given, None) if _is_shape(given) else (given[0], parse_dtype(given[1]))
        return InputSpec(name, _dims(shape, name or f"input{position}"), dtype)
    if hasattr(given, "__array__"):
        array = np.asarray(given)
        return InputSpec(name, array.shape, parse_dtype(array.dtype), array)
    raise InputError(f"input {name or position} is a {type(given).__name__}; give an array or a shape")


def _parse(text: str, position: int) -> InputSpec:
    parts = [part.strip() for part in text.split(":")]
    # A name may hold colons, so the text is read from its end.
    has_dtype = len(parts) > 1 and ("," in parts[-2] or _DTYPE_NAME.fullmatch(parts[-1])) and parts[-1].isidentifier()
    dtype = parse_dtype(parts.pop()) if has_dtype else None
    shape, name = parts[-1].strip("()[] "), ":".join(parts[:-1]) or None
    if name is None and not re.match(r"[\d?*-]|\w+\s*,|\w+[xX]\d", shape):
        raise InputError(f"the input '{text}' has no shape; {_SYNTAX}")
    shape = re.sub(r"\s*=\s*", "=", shape)
    if not re.search(r"[,\s]", shape):
        # In 1x3x224x224 and Nx3xHxW, an x is a separator where it touches a digit or lies between capitals.
        shape = re.sub(r"(?<=\d)[xX]|[xX](?=\d)|(?<=[A-Z])x(?=[A-Z])", ",", shape)
    words = re.split(r"\s*[,\u00d7]\s*|\s+x\s+|\s+", shape.removesuffix(",").strip()) if shape else []
    if dtype is None and words and _DTYPE_NAME.fullmatch(words[-1]) and words[-1][-1].isdigit():
        raise InputError(f"the input '{text}' has its dtype in the shape; put a colon before {words[-1]}")
    return InputSpec(name, _dims(words, name or f"input{position}"), dtype)


def _dims(words: Sequence[Any], owner: str) -> tuple[int | Dynamic, ...]:
    if len(words) > MOST_AXES:
        raise InputError(f"the input '{owner}' has {len(words)} axes; the limit is {MOST_AXES}")
    dims: list[int | Dynamic] = []
    for axis, word in enumerate(words):
        if isinstance(word, Dynamic):
            dims.append(word)
        elif not (match := _DIMENSION.fullmatch(str(word))):
            raise InputError(f"'{word}' in the shape of '{owner}' is neither a size nor a name; {_SYNTAX}")
        elif match["fixed"]:
            if int(match["fixed"]) > LARGEST_SIZE:
                raise InputError(f"the size {word} in the shape of '{owner}' is above the limit of {LARGEST_SIZE}")
            dims.append(int(match["fixed"]))
        elif match["free"]:
            dims.append(Dynamic(f"{owner}_dim{axis}" if axis else "batch", optional=True))
        else:
            dims.append(Dynamic(match["name"], int(match["example"]) if match["example"] else None))
    return tuple(dims)


def parse_dtype(dtype: Any) -> ir.DataType:
    """An ONNX dtype from a numpy dtype or its name."""
    if isinstance(dtype, ir.DataType):
        return dtype
    if isinstance(dtype, str):
        dtype = _DTYPE_ALIASES.get(dtype.lower(), dtype.lower())
    try:
        parsed = ir.DataType.from_numpy(np.dtype(dtype))
    except (TypeError, ValueError):
        parsed = ir.DataType.STRING
    if parsed == ir.DataType.STRING:
        raise InputError(f"'{dtype}' is not a dtype of numbers; use one such as float32, float16, int64 or bool")
    return parsed
