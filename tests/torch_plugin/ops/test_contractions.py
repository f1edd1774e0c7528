import pytest
import torch

from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import numbers

EQUATIONS = {
    "bHqd, bHkd -> bHqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "bA": [(2, 3)],
    "i...i": [(3, 2, 3)],
    "...i->i": [(2, 3, 4)],
    "ij,ij->j": [(1, 3), (4, 1)],
    ",i,ij,jk->k": [(), (2,), (2, 3), (3, 4)],
    "ij,jk": [(2, 0), (0, 3)],
}


@pytest.mark.parametrize(("dtype", "opset"), [(torch.float32, 20), (torch.int64, 20), (torch.float32, 11)])
def test_equations(dtype, opset):
    def contract(*operands):
        return [torch.einsum(equation, *own) for equation, own in zip(EQUATIONS, operands, strict=True)]

    operands = [[numbers(*shape, dtype=dtype) for shape in shapes] for shapes in EQUATIONS.values()]
    check(contract, *operands, dynamic=True, opset_version=opset)
