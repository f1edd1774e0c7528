"""The ops that stand-ins leave in a captured graph. Each has a translator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

NAMESPACE = "stand_in"
_LIBRARY: Any = torch.library.Library(NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]


def define(schema: str, body: Callable[..., Any], shapes: Callable[..., Any] | None = None) -> Any:
    """A new op. `shapes` is needed if `body` cannot run on tensors without data."""
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, body, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{NAMESPACE}::{name}", shapes or body, lib=_LIBRARY)
    return getattr(getattr(torch.ops, NAMESPACE), name).default
