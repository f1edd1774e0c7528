import pytest
import torch

from onnxport import UnsupportedError
from tests.torch_plugin.harness import check
from tests.torch_plugin.ops.values import LARGE, SPECIAL


def test_floats():
    check(
        lambda x: (x.bool(), x.half(), x.bfloat16().float(), x[3:-1].byte(), x[3:-1].int()), SPECIAL, tolerance=(0, 0)
    )


def test_integers_wrap():
    check(lambda x: (x.byte(), x.char(), x.int(), x.bool(), x.double(), x.byte().view(torch.int8)), LARGE)


def test_copy_broadcasts_and_converts():
    check(lambda x, y: torch.empty_like(x).copy_(y), torch.ones(2, 3).int(), torch.tensor([1.5, -2.5, 3]))


def test_bits_of_a_float():
    check(lambda x: x.view(torch.int32), SPECIAL, opset_version=26)
    with pytest.raises(UnsupportedError, match="opset 26"):
        check(lambda x: x.view(torch.int32), SPECIAL)
