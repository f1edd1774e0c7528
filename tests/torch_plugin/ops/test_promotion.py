import itertools

import pytest
import torch

from onnxport import Builder
from onnxport_torch._base.tensors import onnx_dtype
from onnxport_torch._ops.promotion import common_dtype
from tests.torch_plugin.harness import check

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def test_common_dtype_is_torchs_result_type():
    op = Builder(20)
    tensors = [torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in ((), (2,))]
    operands = [(tensor, op.full(tensor.shape, 1, onnx_dtype(tensor.dtype))) for tensor in tensors]
    for (first, ours), (second, other) in itertools.product(operands, [*operands, (True, True), (2, 2), (2.5, 2.5)]):
        assert common_dtype(ours, other) == onnx_dtype(torch.result_type(first, second)), (first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.uint8, torch.int8),
        (torch.int64, torch.float16),
        (torch.bool, torch.int32),
        (torch.float32, torch.float64),
    ],
)
def test_mixed_dtypes(first, second):
    def mix(x, y):
        return x + y, x * y[1], x / y, x < y, x == y[0], torch.where(x > 0, x, y), torch.cat([x, y]), x.clamp(min=y)

    check(mix, torch.tensor([0, 1, 200]).to(first), torch.tensor([1, -3, 100]).to(second))


def test_numbers_promote_by_kind():
    def mix(x):
        return x + 0.5, x > 0.5, x * True, 2**x, x.clamp(0.5), x.sin(), x.sum(), (x > 1) + 1

    check(mix, torch.arange(3).int())


def test_half_precision_keeps_numbers_that_it_cannot_hold():
    def scale(small, large):
        return small * 1e5, small / 1e-8, large * 1e-8, large / 70000, large.mean(), large.var(), large.norm()

    check(scale, torch.tensor([0, 1e-4, 3e-4]).half(), torch.tensor([30000, 30016, 29984]).half())


def test_sizes_as_numbers():
    def by_size(x):
        n = x.shape[0]
        return x + n, n - x, x / n, x**n, x.long() % n, x.long() ** n, x < n, x.clamp(max=n), x.masked_fill(x > 1, n)

    check(by_size, torch.arange(4.0), dynamic=[[0]], others=[(torch.arange(7.0),)])
