"""Decides which calls are interpreted, and sets up their variables."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any

from torch import autograd, jit, nn

from onnxport_torch._flow.places.source import definition_of, is_models
from onnxport_torch._flow.python.expressions import INTERPRETED, Expressions
from onnxport_torch._flow.python.stand_ins import standing_in
from onnxport_torch._flow.python.statements import Call, Handler
from onnxport_torch._flow.python.syntax import HELPER, statements_of
from onnxport_torch._flow.recording.joining import Variables
from onnxport_torch._flow.recording.regions import Recorder

# Python reads these from the very table that it is given.
_MODULE_NAMES = ("__name__", "__package__", "__spec__")


class Interpreter:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._handlers: list[Handler] = []
        self._prepared: set[int] = set()
        self._bodies: dict[tuple[str, CodeType], list[ast.stmt] | None] = {}

    @contextlib.contextmanager
    def in_place_of_forward(self, model: nn.Module) -> Iterator[None]:
        """torch calls a module's `forward` itself, so each gets one of its own for the time. No class changes."""
        with contextlib.ExitStack() as stack:
            for module in (each for each in model.modules() if not isinstance(each, jit.ScriptModule)):
                attributes, original = vars(module), module.forward
                if id(attributes) in self._prepared:
                    continue
                self._prepared.add(id(attributes))
                stack.callback(self._prepared.remove, id(attributes))
                if (forward := self.adapted(original)) is not original:
                    if "forward" in attributes:
                        stack.callback(attributes.__setitem__, "forward", original)
                    else:
                        stack.callback(attributes.pop, "forward", None)
                    attributes["forward"] = forward
            yield

    def adapted(self, function: Any) -> Any:
        """What to call in place of `function`."""
        if isinstance(function, nn.Module):
            return function if id(vars(function)) in self._prepared else functools.partial(self._call_stray, function)
        if function is next:
            return lambda iterator, *default: next(self._recorder.own(iterator), *default)
        if (stand_in := standing_in(function)) is not None:
            return functools.partial(self._call_stand_in, stand_in)  # A heap would follow a closure to the recorder.
        if isinstance(function, FunctionType):
            return self._function(function)
        if _is_apply(function):
            return self._applying(function.__self__)
        if isinstance(function, MethodType):
            inner = self.adapted(function.__func__)
            return function if inner is function.__func__ else MethodType(inner, function.__self__)
        if type(function) is functools.partial:
            return functools.partial(self.adapted(function.func), *function.args, **function.keywords)
        if isinstance(call := inspect.getattr_static(type(function), "__call__", None), FunctionType):
            return function if (inner := self._function(call)) is call else MethodType(inner, function)
        return function

    def _applying(self, kind: Any) -> Any:
        """`apply` of an autograd Function, through a subclass whose `forward` is interpreted."""
        if hasattr(kind, "symbolic") or (forward := self.adapted(kind.forward)) is kind.forward:
            return kind.apply
        return type(kind)(kind.__name__, (kind,), {"forward": staticmethod(forward)}).apply

    def _call_stand_in(self, stand_in: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.facts.abbreviated(stand_in(*args, **kwargs))

    def _call_stray(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a module that is not among the model's own."""
        with self.in_place_of_forward(module):
            return module(*args, **kwargs)

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        if (body := self._body(function)) is None:
            return self._through_decorator(function)

        @functools.wraps(function)
        def interpreted(*args: Any, **kwargs: Any) -> Any:
            return self._call(function, body, args, kwargs)

        del interpreted.__wrapped__
        setattr(interpreted, INTERPRETED, True)
        interpreted.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        return interpreted

    def _body(self, function: FunctionType) -> list[ast.stmt] | None:
        code, is_from_source = function.__code__, isinstance(function.__globals__, Variables)
        if not is_models(code.co_filename) or (is_from_source and code.co_name == "<lambda>"):
            return None
        if (key := (code.co_filename, code)) not in self._bodies:
            definition = definition_of(code, is_from_source=is_from_source)
            self._bodies[key] = None if definition is None else statements_of(definition)
        return self._bodies[key]

    def _through_decorator(self, function: FunctionType) -> FunctionType:
        """A copy of a wrapper, such as that of `torch.no_grad`, that calls the interpreted function."""
        inner = getattr(function, "__wrapped__", None)
        if not isinstance(inner, FunctionType) or (adapted := self._function(inner)) is inner:
            return function
        cells = [
            CellType(adapted) if cell != CellType() and cell.cell_contents is inner else cell
            for cell in function.__closure__ or ()
        ]
        copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells))
        copy.__kwdefaults__ = function.__kwdefaults__
        return functools.update_wrapper(copy, function)  # type: ignore[return-value]

    def _call(self, function: FunctionType, body: list[ast.stmt], args: Any, kwargs: Any) -> Any:
        code, outer = function.__code__, function.__globals__
        given = _parameters(function).bind(*args, **kwargs)
        given.apply_defaults()
        variables = Variables(outer, dict(zip(code.co_freevars, function.__closure__ or (), strict=True)))
        variables.update({name: outer[name] for name in _MODULE_NAMES if name in outer}, __builtins__=builtins)
        variables.update(given.arguments)
        used = [outer] if isinstance(outer, Variables) else [outer[name] for name in code.co_names if name in outer]
        roots = [variables, function, args, kwargs, *used]
        variables[HELPER] = Expressions(self._recorder, self.adapted, code.co_filename, variables, roots)
        return Call(self._recorder, self._handlers, code.co_filename, variables, roots).run(body)


def _is_apply(function: Any) -> bool:
    """Whether it is torch's own `apply` of an autograd Function. Newer releases have that in C."""
    kind = function.__self__ if isinstance(function, MethodType | BuiltinMethodType) else None
    if not isinstance(kind, type) or not issubclass(kind, autograd.Function):
        return False
    return bool(function == vars(autograd.Function)["apply"].__get__(None, kind))


def _parameters(function: FunctionType) -> inspect.Signature:
    """Its own, whatever it claims to have as a wrapper."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare)
