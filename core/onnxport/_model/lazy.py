"""Defers heavy imports to their first use, so that the command line starts without numpy or onnx."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

# A third of a small export's time goes to importing these, for arithmetic on sizes that we do ourselves.
_UNUSED_BY_US = ("sympy", "onnx_ir._symbolic_shapes")


def lazy_names(module: str, names_by_home: Mapping[str, str]) -> Callable[[str], Any]:
    """A module-level `__getattr__`. `names_by_home` maps each module to the names in it, separated by spaces."""
    homes = {name: home for home, names in names_by_home.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        return getattr(importlib.import_module(homes[name]), name)

    return load


class _Deferred(ModuleType):
    """Imports the module of its name when first asked for anything. `importlib`'s LazyLoader does so on `import`."""

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)


def import_onnx_ir_without_sympy() -> None:
    """Leaves sympy until onnx_ir needs it. Only for onnxport's own processes, before they run a user's code.

    Stand-ins are in `sys.modules` during this one import, so it does nothing if another thread could get hold of them.
    """
    if "onnx_ir" in sys.modules or threading.active_count() > 1:
        return
    importlib.import_module("onnx")  # It and numpy load first, so that only onnx_ir meets the stand-ins.
    deferred = {name: _Deferred(name) for name in _UNUSED_BY_US if name not in sys.modules}
    sys.modules.update(deferred)
    try:
        importlib.import_module("onnx_ir")
    finally:
        for module in deferred.values():
            module.withdraw()
