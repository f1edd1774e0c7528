import math

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

from tests.torch_plugin.harness import check


def takes_both_masks():
    """Newer releases of torch refuse a mask beside `is_causal`."""
    try:
        attend(*[torch.ones(1, 1, 2, 2)] * 3, torch.ones(2, 2, dtype=torch.bool), is_causal=True)
    except RuntimeError:
        return False
    return True


TAKES_BOTH_MASKS = takes_both_masks()


def tensors(batch, queries, keys):
    visible = torch.rand(queries, keys) > 0.3
    visible[0], visible[1, :2] = False, False
    return torch.randn(batch, 4, queries, 8), torch.randn(batch, 4, keys, 8), torch.randn(batch, 4, keys, 8), visible


def every_kind(query, key, value, visible):
    bias = (query[0, 0, :, :1] * key[0, 0, :, 0]).masked_fill(~visible, -math.inf)
    lowest = (~visible[1]).to(query.dtype) * torch.finfo(query.dtype).min
    return (
        attend(query, key, value, scale=-0.3),
        attend(query, key, value, is_causal=True),
        attend(query, key, value, visible),
        attend(query, key, value, visible, is_causal=TAKES_BOTH_MASKS),
        attend(query, key, value, bias.expand(query.shape[0], 1, -1, -1), scale=0.7),
        attend(query, key, value, lowest.expand(query.shape[0], 1, 1, -1)),
        attend(query, key[:, :2], value[:, :2, :, :5], visible[None], enable_gqa=True),
        attend(query[0], key[:1], value[0, :1], visible),
    )


@pytest.mark.parametrize("opset", [20, 23])
def test_masks_at_any_size(opset):
    others = [tensors(1, 7, 3), tensors(3, 2, 9)]
    program = check(every_kind, *tensors(2, 5, 6), dynamic=[[0, 2]] * 3 + [[0, 1]], others=others, opset_version=opset)
    assert any(node.op_type == "Attention" for node in program.model.graph) == (opset >= 23)


@pytest.mark.parametrize(("opset", "dtype"), [(20, torch.float16), (23, torch.float16), (23, torch.float64)])
def test_other_dtypes(opset, dtype):
    *floats, visible = tensors(2, 5, 6)
    check(every_kind, *(tensor.to(dtype) for tensor in floats), visible, opset_version=opset)


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(8, 2, 6, batch_first=True)

    def forward(self, x, padding):
        return self.attention(x, x, x, padding), self.layer(x, src_key_padding_mask=padding)


def padded_batch(batch, length):
    return torch.randn(batch, length, 8), torch.arange(length) > torch.arange(batch)[:, None] + 1


def test_layers():
    check(Padded(), *padded_batch(2, 5), dynamic=[[0, 1], [0, 1]], others=[padded_batch(3, 7)])


@pytest.mark.parametrize("norm_first", [False, True])
def test_fast_paths(norm_first):
    def fast(x, padding, weights):
        attention, norms = weights[:4], weights[8:]
        return (
            torch._native_multi_head_attention(x, x, x, 8, 2, *attention, padding, True, norm_first, 1),
            torch._transformer_encoder_layer_fwd(
                x, 8, 2, *attention, norm_first, norm_first, 1e-5, *norms, *weights[4:8], padding, 1
            ),
        )

    weights = [torch.randn_like(weight) / 2 for weight in Padded().layer.parameters()]
    check(fast, *padded_batch(2, 5), weights)
