"""For plugins whose library is built on torch. They capture each graph with `framework="torch"`, and need only this."""

from __future__ import annotations

from onnxport.plugin import Dynamic
from onnxport_torch._base.process import quiet
from onnxport_torch._base.tensors import from_array, to_array
from onnxport_torch._capture.axes import Axis
from onnxport_torch._sources.safety import safe_loading

__all__ = ["from_array", "quiet", "safe_loading", "sum_of", "to_array"]


def sum_of(*dimensions: Dynamic, special_at_one: bool = False) -> object:
    """For `dynamic_axes`: an axis as long as these together, such as a mask over a cache and the new tokens.

    `special_at_one` says that the model takes another path at the size 1, as a recurrent layer does for one token.
    """
    return Axis(tuple((each, 1) for each in dimensions), is_special_at_one=special_at_one)
