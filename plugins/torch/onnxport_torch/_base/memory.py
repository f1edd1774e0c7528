"""Everywhere that a model can keep something between calls, so that a change is seen and can be undone."""

from __future__ import annotations

import argparse
import collections
import contextlib
import dis
import functools
import io
import operator
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from onnxport_torch._base import private

Contents = dict[Any, Any]

_MOST_OBJECTS, _MOST_ITEMS, _LARGEST_ARRAY = 200_000, 20_000, 2**20
_ATOMS = (str, bytes, bool, int, float, complex, type(None))
_MODULE_TABLES = frozenset(vars(nn.Module()))
# Their objects, such as loggers and graphs, hold nothing of a model's.
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "onnx_ir", "onnxport", "onnxport_torch", "sympy", "torch"}
_HOLDERS = (nn.Module, types.SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass(frozen=True)
class Place:
    """A container, or some attributes of an object."""

    path: str
    read: Callable[[], Contents]
    write: Callable[[Contents], object]
    is_shared: bool
    """Whether it is reached only through a global, a class or a closure."""
    has_names: bool = True
    is_sequence: bool = False

    def name_of(self, key: object) -> str:
        return f"{self.path}.{key}".lstrip(".") if self.has_names and isinstance(key, str) else self.path


class Memory:
    """Follows attributes, containers and closures, and the globals and class attributes that the user's code names."""

    def __init__(self, *roots: object) -> None:
        self.places: list[Place] = []
        self.tensors: list[tuple[str, torch.Tensor]] = []
        self.generators: list[torch.Generator] = []
        self.iterators: list[str] = []
        """They cannot be looked into, nor wound back."""
        self.numbers: set[float] = set()
        """Those in the code and in the places."""
        self._names = {"forward", "__call__"}
        self._namespaces: dict[Any, set[str]] = {}
        self._seen: dict[int, object] = {}
        self._waiting = collections.deque(("", root, False) for root in roots)
        while self._waiting and len(self._seen) < _MOST_OBJECTS:
            self._visit(*self._waiting.popleft())
            if not self._waiting:
                self._visit_namespaces()

    def read(self) -> list[Contents]:
        return [place.read() for place in self.places]

    def changes(self, before: list[Contents]) -> list[str]:
        """The names of what differs from `before`."""
        names = (
            place.name_of(key)
            for place, old, new in zip(self.places, before, self.read(), strict=True)
            if not _is_untouched(old, new)
            for key in old | new
            if key not in private.RECURRENT_WEIGHTS and not (key in old and key in new and _equal(old[key], new[key]))
        )
        return list(dict.fromkeys(names))

    @contextlib.contextmanager
    def restored(self, *, shared: bool = True) -> Iterator[None]:
        saved = [(place, place.read()) for place in self.places if shared or not place.is_shared]
        try:
            yield
        finally:
            for place, contents in saved:
                if not _is_untouched(contents, place.read()):
                    place.write(contents)

    def _add(self, place: Place) -> None:
        self.places.append(place)
        contents = place.read()
        for key, item in contents.items() if len(contents) <= _MOST_ITEMS else ():
            if type(item) in (int, float):
                self.numbers.add(item)
            elif key not in _MODULE_TABLES or not isinstance(item, dict | set):
                self._follow(place.name_of(key), item, place.is_shared)
            elif item:
                self._follow(place.path, item, place.is_shared)

    def _follow(self, path: str, item: object, is_shared: bool) -> None:
        if not isinstance(item, _ATOMS):
            self._waiting.append((path, item, is_shared and not isinstance(item, nn.Module)))

    def _visit(self, path: str, item: Any, is_shared: bool) -> None:
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, torch.Tensor):
            self.tensors.append((path, item))
        elif isinstance(item, torch.Generator):
            self.generators.append(item)
        elif isinstance(item, type | types.ModuleType):
            self._note_namespaces(item)
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif (place := _container(path, item, is_shared)) is not None:
            self._add(place)
        elif isinstance(item, Iterator) and not isinstance(item, io.IOBase):
            self.iterators.append(path)
        for part in _parts(item):
            self._follow(path, part, is_shared)
        is_library = str(type(item).__module__).partition(".")[0] in _LIBRARIES
        if isinstance(item, _HOLDERS) or not (is_library or isinstance(item, torch.Tensor | type | types.ModuleType)):
            self._visit_object(path, item, is_shared)

    def _visit_object(self, path: str, item: Any, is_shared: bool) -> None:
        self._note_namespaces(type(item))
        if isinstance(item, torch.jit.ScriptModule):
            self._add(_attributes(path, item, lambda: private.script_attributes(item), is_shared))
            self._waiting += [(f"{path}.{name}".lstrip("."), child, False) for name, child in item.named_children()]
            return
        if hasattr(item, "__dict__"):
            self._add(_entries(path, vars(item), is_shared))
        if slots := _slots(type(item)):
            self._add(_attributes(path, item, lambda: _values(item, slots), is_shared))

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(_attributes(name, cell, functools.partial(_values, cell, ["cell_contents"]), True, False))
        if not code.co_filename.startswith((*_INSTALLED, "<frozen")):
            variables, names, numbers = _mentions(code)
            self._names |= names
            self.numbers |= numbers
            self._add(_entries("", function.__globals__, True, variables))
            self._add(_entries(function.__name__, vars(function), True))
            for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
                self._follow(f"a default argument of {function.__name__}", default, True)

    def _note_namespaces(self, owner: type | types.ModuleType) -> None:
        for each in owner.__mro__ if isinstance(owner, type) else [owner]:
            module = sys.modules.get(each.__module__) if isinstance(each, type) else each
            name = each.__module__ if isinstance(each, type) else each.__name__
            file = str(vars(module).get("__file__")) if module else ""
            if name.partition(".")[0] not in _LIBRARIES and not file.startswith(_INSTALLED):
                self._namespaces.setdefault(each, set())

    def _visit_namespaces(self) -> None:
        """Of the user's classes and Python modules, only the members that some code names can matter."""
        for owner, done in list(self._namespaces.items()):
            if names := (self._names & vars(owner).keys()) - done:
                done |= names
                self._add(_attributes(owner.__name__, owner, functools.partial(_members, owner, names), True))


def _is_untouched(old: Contents, new: Contents) -> bool:
    return list(old) == list(new) and all(map(operator.is_, old.values(), new.values()))


def _equal(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) in (tuple, list):
        return len(old) == len(new) and all(map(_equal, old, new))
    if type(old) is dict:
        return _equal(list(old.items()), list(new.items()))
    if type(old) is np.ndarray:
        return np.array_equal(old, new)
    if type(old) is torch.Tensor and old.layout == new.layout == torch.strided and old.device == new.device:
        return not torch.compiler.is_exporting() and old.dtype == new.dtype and torch.equal(old, new)
    return isinstance(old, _ATOMS) and bool(old == new)


@functools.lru_cache(4096)
def _mentions(code: types.CodeType) -> tuple[set[str], set[str], set[float]]:
    """The globals, all the names, and the numbers in some code."""
    variables = {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    numbers = {each for each in code.co_consts if type(each) in (int, float)}
    for inner in (_mentions(each) for each in code.co_consts if isinstance(each, types.CodeType)):
        variables, names, numbers = variables | inner[0], names | inner[1], numbers | inner[2]
    return variables, names, numbers


def _parts(item: Any) -> Iterable[object]:
    """What an object that cannot change holds."""
    if isinstance(item, tuple | frozenset):
        return item
    if isinstance(item, types.MethodType):
        return item.__self__, item.__func__
    if isinstance(item, functools.partial):
        return item.func, *item.args, *item.keywords.values()
    if isinstance(item, staticmethod | classmethod):
        return [item.__func__]
    return [item.fget, item.fset] if isinstance(item, property) else ()


def _slots(kind: type) -> list[str]:
    members = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def _values(owner: object, names: Iterable[str]) -> Contents:
    found = {}
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):  # It is not set yet.
            found[name] = getattr(owner, name)
    return found


def _members(owner: object, names: Iterable[str]) -> Contents:
    return _chosen(vars(owner), names)


def _chosen(table: Mapping[str, Any], keys: Iterable[str]) -> Contents:
    return {key: table[key] for key in keys if key in table}


def _attributes(path: str, owner: object, read: Callable[[], Contents], is_shared: bool, named: bool = True) -> Place:
    assign: Any = object.__setattr__ if _slots(type(owner)) else setattr  # A dataclass may be frozen.

    def write(contents: Contents) -> None:
        present = read()
        for name in present.keys() - contents.keys():
            delattr(owner, name)
        for name, item in contents.items():
            if name not in present or present[name] is not item:
                assign(owner, name, item)

    return Place(path, read, write, is_shared, named)


def _entries(path: str, table: dict[Any, Any], is_shared: bool, keys: Collection[str] | None = None) -> Place:
    def read() -> Contents:
        return dict(table) if keys is None else _chosen(table, keys)

    def write(contents: Contents) -> None:
        # Not by emptying the table, which another thread may be reading.
        kind: Any = collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict
        for key in read().keys() - contents.keys():
            kind.pop(table, key)
        for key, item in contents.items():
            kind.__setitem__(table, key, item)
            if isinstance(table, collections.OrderedDict):
                table.move_to_end(key)

    return Place(path, read, write, is_shared)


def _container(path: str, item: Any, is_shared: bool) -> Place | None:
    def whole(read: Callable[[], object], write: Callable[[Any], object]) -> Place:
        return Place(path, lambda: {0: read()}, lambda contents: write(contents[0]), is_shared)

    def refill(contents: Contents) -> None:
        item.clear()
        (item.update if isinstance(item, set) else item.extend)(contents.values())

    if isinstance(item, dict):
        return _entries(path, item, is_shared)
    if isinstance(item, list | set | collections.deque | bytearray):
        return Place(path, lambda: dict(enumerate(item)), refill, is_shared, is_sequence=True)
    if isinstance(item, np.ndarray) and item.flags.writeable and item.dtype.kind in "biufc":
        if item.nbytes <= _LARGEST_ARRAY:
            return whole(
                item.tobytes, lambda data: np.copyto(item, np.frombuffer(data, item.dtype).reshape(item.shape))
            )
    elif type(item) is random.Random:
        return whole(item.getstate, item.setstate)
    elif isinstance(item, np.random.RandomState):
        return whole(item.get_state, item.set_state)
    elif isinstance(item, np.random.Generator):
        return whole(lambda: item.bit_generator.state, functools.partial(setattr, item.bit_generator, "state"))
    return None
