"""`torch.onnx.is_in_onnx_export()`, behind which many models have a path for exporters."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.swapping import replaced


def answering(answer: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
    """The function itself is not replaced, since a model may have imported it by name."""
    owner, name = private.place_of(private.EXPORT_FLAG)
    usual, thread = getattr(owner, name), threading.get_ident()

    def read(settings: object) -> bool:
        return answer() if threading.get_ident() == thread else bool(usual.fget(settings))

    return replaced(owner, name, property(read, usual.fset))
