"""A gradient that the model takes as it runs.

torch.export records ops above autograd, and so misses the tensors that autograd saves inside them. Here the same
tracer listens below autograd, where the forward and the backward pass are both plain ops.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, disable_proxy_modes_tracing, get_proxy_mode


@contextlib.contextmanager
def below_autograd() -> Iterator[None]:
    above: Any = get_proxy_mode()
    with disable_proxy_modes_tracing(), ProxyTorchDispatchMode(above.tracer, above.tracing_mode):
        yield
