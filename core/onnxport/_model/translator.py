"""How a plugin says which function translates which op."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from onnxport._model.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])
_MARK = "__onnxport_translators__"


@dataclass(frozen=True, eq=False)
class Translator:
    """A function `(op, *inputs, **attributes)` that builds the ONNX nodes for the ops it names."""

    ops: tuple[str, ...]
    function: Callable[..., Any]
    ignores: Collection[str] = ()
    override: bool = False
    refusal: str | None = None
    """Why the ops cannot be exported, if so."""
    route: str = "translator"
    """How the report describes this way of translating."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)


def translates(*ops: str, ignores: Collection[str] = (), override: bool = False) -> Callable[[Function], Function]:
    """Marks a function as the translator of `ops`.

    A name is `domain::op` or `domain::op.overload`; the domain may be left out where it is the framework's name.
    The function takes the builder, the node's inputs, and its attributes as keywords (`lambda_` for `lambda`).
    An attribute that it neither takes nor lists in `ignores` stops the export, so nothing is dropped in silence.
    To replace another plugin's translator, say `override=True`.
    """

    def mark(function: Function) -> Function:
        setattr(function, _MARK, [*getattr(function, _MARK, ()), Translator(ops, function, ignores, override)])
        return function

    return mark


def refuses(*ops: str, reason: str) -> Translator:
    """Lists ops that cannot be exported, and why. Any plugin may translate them without `override`."""

    def refuse(*_inputs: object, **_attributes: object) -> NoReturn:
        raise UnsupportedError(reason)

    return Translator(ops, refuse, refusal=reason)


def translators_in(*sources: object) -> list[Translator]:
    """The translators among `sources`: marked functions, refusals, lists of them, and modules that hold these."""

    def find(source: object) -> Iterator[Translator]:
        if isinstance(source, Translator):
            yield source
        elif isinstance(source, list | tuple):
            for item in source:
                yield from find(item)
        elif inspect.isfunction(source) or isinstance(source, functools.partial):
            yield from getattr(source, _MARK, ())

    members = [list(vars(source).values()) if isinstance(source, ModuleType) else source for source in sources]
    return list(dict.fromkeys(find(members)))
