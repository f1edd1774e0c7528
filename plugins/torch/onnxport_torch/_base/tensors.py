"""Tensors on their way between torch, numpy and ONNX. A complex tensor is a real one with a last axis of 2."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir import tensor_adapters

from onnxport import UnsupportedError
from onnxport.plugin import Array

# numpy lacks some of torch's dtypes, so their bits cross as integers of the same width.
_BITS = {1: torch.uint8, 2: torch.int16}


def onnx_dtype(dtype: torch.dtype) -> ir.DataType:
    try:
        return tensor_adapters.from_torch_dtype(dtype)
    except TypeError:
        raise UnsupportedError(f"ONNX has no dtype for {dtype}") from None


def torch_dtype(dtype: ir.DataType) -> torch.dtype:
    return tensor_adapters.to_torch_dtype(dtype)


def to_array(tensor: torch.Tensor) -> Array:
    """Shares memory with `tensor` where it can."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if tensor.is_floating_point() and tensor.dtype.itemsize in _BITS:
        return tensor.view(_BITS[tensor.dtype.itemsize]).numpy().view(onnx_dtype(tensor.dtype).numpy())
    return tensor.numpy()


def from_array(array: Array, *, is_complex: bool = False) -> torch.Tensor:
    """A copy, which a model may write to."""
    array = np.array(array, order="C")
    dtype = torch_dtype(ir.DataType.from_numpy(array.dtype))
    if dtype.is_floating_point and dtype.itemsize in _BITS:
        array = array.view(f"i{dtype.itemsize}")
    tensor = torch.from_numpy(array).view(dtype)
    return torch.view_as_complex(tensor) if is_complex else tensor


def identity_of(tensor: torch.Tensor) -> object:
    """What tied weights have in common."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def lazy_weight(tensor: torch.Tensor, name: str) -> ir.TensorProtocol:
    """`tensor` for the ONNX graph, with no copy before it is needed."""
    if tensor.device.type == "cpu":
        return ir.Tensor(to_array(tensor), name=name)
    shape = ir.Shape([*tensor.shape, *[2] * tensor.is_complex()])
    return ir.LazyTensor(lambda: ir.Tensor(to_array(tensor)), onnx_dtype(tensor.dtype.to_real()), shape, name=name)
