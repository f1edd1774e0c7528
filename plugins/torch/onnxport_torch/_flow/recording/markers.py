"""Ops that mark, in a flat captured graph, where regions begin and end and which values cross their borders.

A region is a branch, with the parts 0 and 1, or a loop, whose body is part 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

FREE = -1
"""In the shape of a `cross`: a size that is only known at run time."""

# Events. A branch begins with its condition, and a loop with its count and its first condition.
BRANCH, LOOP, ENTER, LEAVE, END, DROP = "branch", "loop", "enter", "leave", "end", "drop"
REPEAT = "repeat"
"""Gives the condition for a loop's next pass."""
HOLDS = "holds"
"""The first value is a copy that stands for the others, as the items of a list."""

# Roles of a crossing value, and its sources.
CHOSEN = "chosen"
"""After a branch: from a value of each side."""
INDEX, CARRIED = "index", "carried"
"""In a loop's body: from the count, and from a value before the loop."""
FINAL = "final"
"""After a loop: from a carried value, and what it is at the end of the body."""

_LIBRARY: Any = torch.library.Library("onnxport_flow", "FRAGMENT")  # type: ignore[no-untyped-call]
# Or torch would compute them where their inputs are constants.
_TAGS = (torch.Tag.nondeterministic_seeded,)
_LIBRARY.define("mark(Tensor[] values, str event, int region, int part) -> ()", tags=_TAGS)
_LIBRARY.define("cross(Tensor[] sources, SymInt[] shape, str role, int region) -> Tensor", tags=_TAGS)


def _crossed(sources: Sequence[torch.Tensor], shape: Sequence[Any], role: str, region: int) -> torch.Tensor:
    new_size = torch.library.get_ctx().new_dynamic_size
    return sources[0].new_empty([new_size() if isinstance(size, int) and size == FREE else size for size in shape])


torch.library.register_fake("onnxport_flow::mark", lambda *_: None, lib=_LIBRARY)
torch.library.register_fake("onnxport_flow::cross", _crossed, lib=_LIBRARY)
mark, cross = torch.ops.onnxport_flow.mark.default, torch.ops.onnxport_flow.cross.default
