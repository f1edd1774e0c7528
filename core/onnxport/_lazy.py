"""Defers a module's heavy names to their first use, so that the command line starts without numpy or onnx."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(module: str, names_by_home: Mapping[str, str]) -> Callable[[str], Any]:
    """A module-level `__getattr__`. `names_by_home` maps each module to the names in it, separated by spaces."""
    homes = {name: home for home, names in names_by_home.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        return getattr(importlib.import_module(homes[name]), name)

    return load
