"""torch's own looks at a tensor's values that change no result: a hint for attention, and argument checks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch.distributions import Distribution

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.swapping import swapped


def _causal_only_if_told(_original: Any, _mask: Any, is_causal: bool | None = None, _size: Any = None) -> bool:
    """Without the hint, attention applies the mask, which gives the same."""
    return is_causal is True


def _unvalidated(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args[:3], **kwargs | {"validate_args": False})


@contextlib.contextmanager
def without_checks() -> Iterator[None]:
    with (
        swapped(*private.place_of(private.DETECT_CAUSAL_MASK), _causal_only_if_told),
        swapped(Distribution, "__init__", _unvalidated),
        swapped(*private.place_of(private.VALIDATE_SAMPLE), lambda *_: None),
    ):
        yield
