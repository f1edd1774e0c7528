"""Turns MXNet's attribute strings into the values that a translator's annotations ask for."""

from __future__ import annotations

import contextlib
import math
import re
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import onnx_ir as ir
from onnx_ir import DataType

from onnxport import InputError, UnsupportedError
from onnxport.plugin import arguments_of
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_CODE, DTYPES_BY_NAME
from onnxport_mxnet._symbols.limits import MAX_COUNT, MAX_ELEMENTS, MAX_RANK

Parsed = TypeVar("Parsed")

_MAX_NESTING = 8
_MAX_LENGTH = 2**20
_TOKEN = re.compile(r"[()\[\],]|[^()\[\],\s]+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,20}L?")
_FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_WORDS = {"none": None, "null": None, "true": True, "false": False}
_CLOSERS = {"(": ")", "[": "]"}
_NUMPY_CLASS = re.compile(r"<(?:class|type) 'numpy\.(\w+?)_?'>")
_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "True or False",
    str: "text",
    types.NoneType: "None",
    DataType: "a dtype such as float32",
}


@dataclass(frozen=True)
class AtMost:
    """In an annotation, limits an integer, or the product of a tuple with one size for each axis."""

    limit: int

    def check(self, value: object) -> None:
        sizes = value if isinstance(value, tuple) else (value,)
        if len(sizes) > MAX_RANK:
            raise InputError(f"it has {len(sizes):,} axes, and the limit is {MAX_RANK}")
        if (total := math.prod(abs(size) for size in sizes if size)) > self.limit:
            amount = f"{value} makes {total:,}, which" if isinstance(value, tuple) else f"{value:,}"
            raise InputError(f"{amount} is over the limit of {self.limit:,}")


Axes = tuple[int, ...]
Shape = Annotated[tuple[int, ...], AtMost(MAX_ELEMENTS)]
Length = Annotated[int, AtMost(MAX_ELEMENTS)]
Count = Annotated[int, AtMost(MAX_COUNT)]


class _MisfitError(Exception):
    """The value is not of the type that was tried."""


def parse_attribute(text: str, annotation: Any) -> Any:
    """The value of type `annotation` that MXNet reads in `text`."""
    value = _parse(text, annotation)
    for part in (annotation, *typing.get_args(annotation)):
        if isinstance(limit := getattr(part, "__metadata__", [None])[0], AtMost):
            limit.check(value)
    return value


def attribute_of(node: ir.Node, name: str, default: Parsed, annotation: Any = None) -> Parsed:
    """An attribute of a node that has no translator at work on it. Its type is that of `default` unless given."""
    text = arguments_of(node)[1].get(name)
    parsed: Parsed | None = None if text is None else parse_attribute(text, (annotation or type(default)) | None)
    return default if parsed is None else parsed


def _parse(text: str, annotation: Any) -> Any:
    options = _options(annotation)
    value = _literal(text) if len(text) <= _MAX_LENGTH else text
    # An exact fit wins, so that `int | tuple[int, ...]` keeps 3 apart from (3,).
    for exact in (True, False):
        for option in options:
            with contextlib.suppress(_MisfitError):
                return _convert(value, option, exact) if option is not str else _text(text, value, options)
    shown = text if len(text) <= 60 else f"{text[:57]}..."
    if any(typing.get_origin(option) is Literal for option in options):
        raise UnsupportedError(f"the value {shown!r} is not supported, only {_describe(annotation)}")
    raise InputError(f"expected {_describe(annotation)}, got {shown!r}")


def _options(annotation: Any) -> tuple[Any, ...]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        options = [option for argument in arguments for option in _options(argument)]
        return tuple(sorted(options, key=lambda option: option is str))
    if origin is Annotated:
        return _options(arguments[0])
    return (types.NoneType if annotation is None else annotation,)


def _text(text: str, value: object, options: tuple[Any, ...]) -> str | None:
    return None if value is None and types.NoneType in options else text


def _literal(text: str) -> object:
    """A number, a bool, None, nested tuples of those, or else the text itself."""
    stack: list[list[object]] = [[]]
    closers: list[str] = []
    after_item = False
    for token in _TOKEN.findall(text):
        if token == "," and after_item and closers:
            after_item = False
        elif closers and token == closers[-1]:
            closers.pop()
            items = tuple(stack.pop())
            stack[-1].append(items)
            after_item = True
        elif after_item or token in ",)]" or len(closers) > _MAX_NESTING:
            return text.strip()
        elif token in _CLOSERS:
            closers.append(_CLOSERS[token])
            stack.append([])
        else:
            stack[-1].append(_scalar(token))
            after_item = True
    return stack[0][0] if stack[0] and not closers else text.strip()


def _scalar(token: str) -> object:
    if _INTEGER.fullmatch(token):
        return int(token.removesuffix("L"))
    if _FLOAT.fullmatch(token):
        return float(token)
    return _WORDS.get(token.lower(), token)


def _convert(value: object, annotation: Any, exact: bool) -> object:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        return _convert_tuple(value, arguments, exact)
    if origin is Literal:
        for choice in arguments:
            with contextlib.suppress(_MisfitError):
                if (str(value) if isinstance(choice, str) else _convert(value, type(choice), exact)) == choice:
                    return choice
        raise _MisfitError
    if type(value) is annotation:
        return value
    if exact:
        raise _MisfitError
    if annotation is DataType:
        return _convert_dtype(value)
    if isinstance(value, tuple) and len(value) == 1 and annotation in (int, float):
        value = value[0]
    if isinstance(value, int | float):
        if annotation is float:
            return float(value)
        if annotation is int and abs(value) < 2**64 and float(value).is_integer():
            return int(value)
        if annotation is bool and value in (0, 1):
            return bool(value)
    raise _MisfitError


def _convert_tuple(value: object, arguments: tuple[Any, ...], exact: bool) -> tuple[object, ...]:
    if not isinstance(value, tuple):
        if exact:
            raise _MisfitError
        value = () if value is None or value == "" else (value,)
    item_types = arguments[:1] * len(value) if arguments[-1:] == (...,) else arguments
    if len(item_types) != len(value):
        raise _MisfitError
    return tuple(_convert_item(item, item_type) for item, item_type in zip(value, item_types, strict=True))


def _convert_item(item: object, annotation: Any) -> object:
    if type(item) is annotation:
        return item
    for exact in (True, False):
        for option in _options(annotation):
            with contextlib.suppress(_MisfitError):
                return _convert(item, option, exact)
    raise _MisfitError


def _convert_dtype(value: object) -> DataType:
    if type(value) is int and value in DTYPES_BY_CODE:
        return DTYPES_BY_CODE[value]
    if isinstance(value, str) and (name := _NUMPY_CLASS.sub(r"\1", value)) in DTYPES_BY_NAME:
        return DTYPES_BY_NAME[name]
    raise _MisfitError


def _describe(annotation: Any) -> str:
    descriptions = []
    for option in _options(annotation):
        origin, arguments = typing.get_origin(option), typing.get_args(option)
        if origin is Literal:
            descriptions.append(", ".join(map(repr, arguments)))
        elif origin is tuple:
            size = "" if arguments[-1] is ... else f" of {len(arguments)}"
            descriptions.append(f"a tuple{size} (each item {_describe(arguments[0])})")
        else:
            descriptions.append(_DESCRIPTIONS.get(option, str(option)))
    return " or ".join(descriptions)
