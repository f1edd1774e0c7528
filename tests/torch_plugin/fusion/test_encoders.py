import math
from collections import Counter

import onnx
import pytest
import torch
from onnxruntime.transformers import optimizer
from torch.nn import functional

import onnxport
from onnxport.plugin import Pass
from tests.torch_plugin.fusion import layers
from tests.torch_plugin.fusion.harness import Exported, masks, session_of

TOKENS = {0: "batch", 1: "length"}


def tokens(*sizes):
    return torch.randn(*sizes, layers.WIDTH)


def encoder(**options):
    file = Exported(layers.Encoder(), tokens(2, 5), torch.ones(2, 5, dtype=torch.bool), dynamic=[TOKENS] * 2, **options)
    for batch, length in (1, 1), (3, 7), (2, 600):
        for mask in masks(batch, length):
            file.agrees(tokens(batch, length), mask)
    return file


def test_an_encoder_is_fused_and_keeps_the_fast_normalisation(tmp_path):
    file = encoder()
    assert file.ops["Attention"] == 2 and not file.ops["Softmax"] and not file.ops["Transpose"]
    session_of(file.proto, optimized_model_filepath=str(tmp_path / "loaded.onnx"))
    assert Counter(node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node)["LayerNormalization"] == 3


def test_projections_stay_plain_products_for_a_lossy_pass():
    class Idle:
        @onnxport.hookimpl
        def onnxport_passes(self):
            return [Pass("idle", lambda model: None, lossy=True)]

    file = encoder(plugins=[Idle()], lossy=["idle"])
    assert file.outer_ops["MatMul"] == 8 and file.ops["MultiHeadAttention"] and not file.ops["Softmax"]


def test_onnxruntimes_optimiser_fuses_a_default_export():
    file = encoder(target=None)
    assert not any(node.domain for node in file.model.graph.all_nodes())
    model = optimizer.optimize_by_fusion(file.proto, "bert", layers.HEADS, layers.WIDTH)
    assert model.get_fused_operator_statistics()["Attention"] == 2


@pytest.mark.parametrize("batch_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_torchs_own_attention_across_two_sequences(batch_first):
    def inputs(batch, length, other, padding):
        pair = (tokens(batch, each) if batch_first else tokens(each, batch) for each in (length, other))
        return *pair, padding

    dynamic = [{int(not batch_first): "batch", int(batch_first): name} for name in ("length", "other")]
    example = inputs(2, 3, 5, torch.zeros(2, 5, dtype=torch.bool))
    file = Exported(layers.Own(batch_first=batch_first), *example, dynamic=[*dynamic, {0: "batch", 1: "other"}])
    assert file.ops["MultiHeadAttention"] and not file.ops["Softmax"]
    for mask in masks(3, 9):
        file.agrees(*inputs(3, 4, 9, ~mask))


def by_hand(query, key, value):
    return (query * 0.3 @ key.transpose(2, 3)).softmax(-1) @ value


def in_three_axes(query, key, value):
    return by_hand(*(each.flatten(0, 1)[:, None] for each in (query, key, value)))[:, 0]


def by_bmm(query, key, value):
    query, key, value = (each.flatten(0, 1) for each in (query, key, value))
    return torch.bmm(torch.bmm(query, key.transpose(1, 2)).div(4).softmax(-1), value)


def by_einsum(query, key, value):
    return torch.einsum("bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", query, key).softmax(-1), value)


def causal(query, key, value):
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def heads_shifted(query, key, value):
    return by_hand(query, key.roll(1, 1), value)


def narrow_values(query, key, value):
    return by_hand(query, key.tanh(), value.tanh()[..., :8].tanh())


def over_queries(query, key, value):
    return (query @ key.transpose(2, 3)).softmax(-2) @ value


def softly_filled(query, key, value):
    scores = query @ key.transpose(2, 3)
    return scores.masked_fill(torch.ones_like(scores[0, 0]).triu(1).bool(), -2.0).softmax(-1) @ value


def with_its_shares(query, key, value):
    shares = (query @ key.transpose(2, 3)).softmax(-1)
    return shares @ value, shares


@pytest.mark.parametrize(
    ("attend", "fused"),
    [
        *(
            (each, "MultiHeadAttention")
            for each in (by_hand, in_three_axes, by_bmm, by_einsum, heads_shifted, narrow_values)
        ),
        (causal, "GroupQueryAttention"),
        *((each, None) for each in (over_queries, softly_filled, with_its_shares)),
    ],
)
def test_attention_is_known_by_what_it_computes(attend, fused):
    file = Exported(layers.Packed(attend), tokens(2, 5), dynamic=[TOKENS])
    assert file.ops.keys() & {"GroupQueryAttention", "MultiHeadAttention"} == ({fused} if fused else set())
    assert not file.ops["If"]
    weights = sum(each.const_value.size for each in file.model.graph.initializers.values())
    assert weights < 3.1 * layers.WIDTH**2  # No projection is stored twice.
    for sizes in (1, 1), (3, 40):
        file.agrees(tokens(*sizes))


def test_fixed_sizes_are_fused_too():
    file = Exported(layers.Packed(by_bmm), tokens(4, 4), dynamic=[{}])
    assert file.ops["MultiHeadAttention"] == 1
    file.agrees(tokens(4, 4))


class Spelled(torch.nn.Module):
    def forward(self, x):
        slope = math.sqrt(2 / math.pi)
        return (
            0.5 * x * (1 + torch.tanh(slope * (x + 0.044715 * x**3))),
            x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
            x * (1 + torch.erf(x / math.sqrt(2))) / 2,
            0.5 * x * (1 + torch.tanh(slope * (x + 0.045 * x**3))),
            0.5 * (x + 1) * (1 + torch.erf(x / math.sqrt(2.0001))),
        )


def test_gelu_is_known_by_its_formula():
    file = Exported(Spelled(), tokens(2), target=None)
    assert (file.ops["Gelu"], file.ops["Tanh"], file.ops["Erf"]) == (3, 1, 1)
    file.agrees(tokens(2) * 3)


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(
            torch.randint(-3, 4, (3, 8, 8)).bfloat16()
        )  # Small whole numbers leave no rounding.

    def forward(self, x, ends):
        return functional.grouped_mm(x.bfloat16(), self.weights.transpose(1, 2), offs=ends).float()


def test_each_expert_has_a_product_with_a_weight_of_its_own():
    file = Exported(Experts(), torch.randn(5, 8), torch.tensor([2, 3, 5]).int(), dynamic=[{0: "rows"}, {}])
    assert [node.inputs[1].const_value.shape for node in file.model.graph if node.op_type == "MatMul"] == [(8, 8)] * 3
    file.agrees(torch.randn(7, 8).round(), torch.tensor([0, 7, 7]).int())
