"""numpy inside a model. On weights it runs as it is. On what depends on an input, torch's own numpy stands in."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.intercepting import Interceptor
from onnxport_torch._stand_ins.tools.known import Known
from onnxport_torch._stand_ins.tools.swapping import NoStandInError, swapped

_REMEDY = "write this step with torch's ops, or as a torch.library custom op with a translator"
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OTHER_OPERATORS = ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem", "bool")


def _beyond_torch(what: str) -> NoStandInError:
    return NoStandInError(f"it uses {what} on values that depend on an input", _REMEDY)


def _to_torch(item: Any) -> Any:
    if isinstance(item, TracedArray):
        return item.array
    if isinstance(item, np.ndarray | np.generic):
        return private.torch_numpy().asarray(torch.from_numpy(np.array(item)))
    if isinstance(item, np.dtype) or (isinstance(item, type) and issubclass(item, np.generic)):
        return private.torch_numpy().dtype(np.dtype(item).name)
    return item


def _from_torch(item: Any) -> Any:
    if isinstance(item, private.torch_numpy().dtype("bool").__class__):
        return np.dtype(item.name)
    return TracedArray(item) if isinstance(item, private.torch_numpy().ndarray) else item


def _call(owner: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Calls torch's version of a function or a method of numpy's."""
    if not hasattr(owner, name):
        raise _beyond_torch(f"numpy's {name}")
    args, kwargs = fx.node.map_aggregate((args, kwargs), _to_torch)
    try:
        return fx.node.map_aggregate(getattr(owner, name)(*args, **kwargs), _from_torch)
    except NotImplementedError as error:
        raise _beyond_torch(f"this form of numpy's {name}") from error


def created(name: str, *args: Any, **kwargs: Any) -> Any:
    """What numpy's function of this name makes, for a dynamic size."""
    if (
        name == "arange"
        and "dtype" not in kwargs
        and not any(isinstance(each, float | torch.SymFloat) for each in args)
    ):
        return TracedArray(private.torch_numpy().asarray(torch.arange(*args, **kwargs)))
    return _call(private.torch_numpy(), name, *args, **kwargs)


class TracedArray:
    """What `Tensor.numpy()` gives. numpy hands its functions' work to it, by its protocols for other arrays."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`, by which code often picks its path."""
        return np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if isinstance(getattr(type(self.array), name, None), property):
            return _from_torch(getattr(self.array, name))
        return functools.partial(_call, self.array, name)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return (_call(self.array, "__getitem__", index) for index in range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _beyond_torch("code outside torch and numpy's own functions")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            raise _beyond_torch(f"numpy's {ufunc.__name__}.{method}")
        return self.__array_function__(ufunc, (), args, kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        name, owner = function.__name__, private.torch_numpy()
        written = [kwargs.get("out"), *args[:1] * (name.startswith(("put", "fill", "copyto", "place")))]
        if any(type(each) is np.ndarray for each in private.tree_leaves(written)):
            raise _beyond_torch(f"numpy's {name} to write to a plain array")
        for part in getattr(function, "__module__", "numpy").split(".")[1:]:
            owner = getattr(owner, part, None)
        if "out" in kwargs and isinstance(kwargs["out"], tuple):
            (kwargs["out"],) = kwargs["out"]
        return _call(owner, name, *args, **kwargs)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: _call(self.array, name, *others)


for _name in (*(prefix + each for each in _BINARY for prefix in ("", "r", "i")), *_OTHER_OPERATORS):
    setattr(TracedArray, f"__{_name}__", _operator(f"__{_name}__"))


class Arrays(Interceptor[None]):
    def __init__(self, known: Known) -> None:
        super().__init__()
        self._known = known

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self, swapped(torch, "from_numpy", _from_numpy), _converting("array"), _converting("asarray"):
            yield

    def call(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name in ("numpy", "__array__"):
            if (data := self._known.value(args[0])) is not None:
                with private.outside_the_capture():
                    array: Any = function(data.detach().clone(), *args[1:], **kwargs)
                array.flags.writeable = False  # A write would have to reach the tensor.
                return array
            if name == "__array__":
                raise _beyond_torch("numpy directly, without .numpy(),")
            return TracedArray(private.torch_numpy().asarray(args[0].detach()))
        if name in ("tensor", "as_tensor", "asarray") and args and type(args[0]) is TracedArray:
            return function(args[0].array.tensor, *args[1:], **kwargs)
        return function(*args, **kwargs)


def _converting(name: str) -> contextlib.AbstractContextManager[None]:
    """numpy does not hand these functions over."""

    def convert(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_traced = any(type(each) is TracedArray for each in private.tree_leaves(args[:1]))
        return _call(private.torch_numpy(), name, *args, **kwargs) if is_traced else original(*args, **kwargs)

    return swapped(np, name, convert)


def _from_numpy(original: Callable[..., Any], array: Any) -> Any:
    return array.array.tensor if type(array) is TracedArray else original(array)
