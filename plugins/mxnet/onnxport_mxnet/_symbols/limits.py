"""How large a model file may be. Each limit is far above real models, and docs/limits.md lists them all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from onnxport import InputError

MAX_SYMBOL_BYTES = 256 * 2**20
MAX_NAME_LENGTH = 4096
MAX_SUBGRAPH_DEPTH = 32
MAX_OUTPUTS = 2_000_000
MAX_ARRAYS = 1_000_000
MAX_UNPACKED_BYTES = 16 * 2**30
"""For all the sparse and compressed weights of a file, which take more room in ONNX than there."""
MAX_ARCHIVE_BYTES = 64 * 2**30
MAX_ARCHIVE_RATIO = 100
"""Of what an archive unpacks to, with those inside it, and its own size. Weights hardly shrink."""
SMALL_ARCHIVE_BYTES = 512 * 2**20
"""What any archive may unpack to."""
MAX_ARCHIVE_MEMBERS = 10_000
MAX_ARCHIVE_DEPTH = 4
MAX_PATH_PARTS = 32
MAX_SIDE_FILE_BYTES = 2**20
MAX_RANK = 32
MAX_ELEMENTS = 2**34
"""Of a shape that an attribute states."""
MAX_TABLE = 2**26
"""Of a table that a translator works out, such as the indices of a triangle."""
MAX_COUNT = 2**16
"""Of parts that a layer has, such as outputs, bins or the places in a window."""
MAX_UNROLLED = 1024
"""Of steps that each need a formula for their size, where that is dynamic."""
MAX_RETRIED_DEPTH = 6
"""Of nested loops whose bodies are translated twice, which doubles the time with each level."""


@contextlib.contextmanager
def needing_memory(what: str) -> Iterator[None]:
    """A file within the limits may still be too much for this machine."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{what} does not fit in memory; if the model is not that large, it is damaged") from None
