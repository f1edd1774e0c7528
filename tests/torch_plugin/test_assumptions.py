"""The sizes at which a capture may not hold."""

import sys

import pytest
import torch
import transformers
from torch.export import Dim

import onnxport
from onnxport_torch import export
from onnxport_torch._base.options import TorchOptions
from onnxport_torch._plugin import onnxport_capture
from tests.torch_plugin.harness import frozen


def captured(model, inputs, shapes):
    return onnxport_capture("torch", model, inputs, TorchOptions(dynamic_shapes=shapes))


def doubtful(model, b=None, n=None):
    capture = captured(frozen(model), torch.ones(6, 10), ({0: Dim("b", max=b), 1: Dim("n", max=n)},))
    return [(sizes["b"], sizes["n"]) for sizes in capture.doubtful_sizes()]


def branching(condition):
    return lambda x: x + 1 if condition(*x.shape) else x * 2


@pytest.mark.parametrize(
    ("condition", "ranges", "expected"),
    [
        (lambda b, n: n > 2048, {"n": 8192}, (2, 2049)),
        (lambda b, n: n > 10**7, {}, (2, 10**7 + 1)),
        (lambda b, n: n * 3 + 1 == 30001, {}, (2, 10000)),
        (lambda b, n: (n + 3) % 4096 == 0, {}, (2, 4093)),
        (lambda b, n: n // 7 > 1000, {}, (2, 7007)),
        (lambda b, n: n * n > 10**8, {}, (2, 10001)),
        (lambda b, n: n / 3 > 999.5, {}, (2, 2999)),
        (lambda b, n: b * n >= 64 * 512, {"b": 64, "n": 512}, (64, 512)),
        (lambda b, n: b * n == 7 * 509, {"b": 64, "n": 512}, (7, 509)),
        (lambda b, n: b > 4 and n > 3000, {}, (5, 3001)),
        (lambda b, n: n < 5, {}, (6, 4)),
    ],
)
def test_the_cheapest_sizes_on_the_other_side(condition, ranges, expected):
    assert expected in doubtful(branching(condition), **ranges)


def test_a_branch_outside_the_range_needs_no_probe():
    assert doubtful(branching(lambda b, n: n > 2048 or b * n > 8192), b=4 + 2, n=1024) == []


def test_every_branch_gets_its_sizes():
    lengths = range(100, 1500, 100)
    assert doubtful(lambda x: x * sum(bool(x.shape[1] == n) for n in lengths)) == [(2, n) for n in lengths]


def test_a_branch_that_a_slice_hides():
    assert (2, 2049) in doubtful(lambda x: x[:, :500].sum(1) * (2 if x.shape[1] > 2048 else 1))


def test_only_the_users_own_checks_for_overflow_count():
    assert doubtful(lambda x: x[:, : 2**31 - 1] + x[:, : sys.maxsize - 1]) == []
    assert [b * n > 2**31 for b, n in doubtful(branching(lambda b, n: b * n > 2**31))] == [True]


def test_a_long_branch_is_a_mismatch():
    with pytest.raises(onnxport.MismatchError):
        export(frozen(branching(lambda b, n: n > 2048)), torch.randn(2, 8), dynamic_shapes=({1: Dim("n", max=8192)},))


@pytest.mark.parametrize("family", ["Bert", "Llama"])
def test_text_models_have_only_small_doubts(family):
    config = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "use_cache": False}
    config = getattr(transformers, f"{family}Config")(**config, num_attention_heads=2)
    ids, axes = torch.ones(3, 5, dtype=torch.int64), dict.fromkeys((0, 1), Dim.DYNAMIC)
    model = transformers.AutoModel.from_config(config).eval()
    found = captured(model, (ids, ids), (axes, axes)).doubtful_sizes()
    longest = [{"input_ids_dim0": 2, "attention_mask_dim0": 2, "input_ids_dim1": 513}]
    assert found == (longest if family == "Bert" else [])


def test_a_resnet_has_only_small_doubts():
    model = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 4], depths=[1, 1]))
    found = captured(model.eval(), torch.ones(2, 3, 32, 32), ({0: "b", 2: "h", 3: "w"},)).doubtful_sizes()
    assert found and all(sizes["b"] * sizes["h"] * sizes["w"] <= 2 * 32 * 32 for sizes in found)


def test_what_is_known_of_each_dimension():
    shapes = ({0: Dim("named"), 1: Dim.DYNAMIC, 2: Dim.AUTO, 3: Dim.DYNAMIC(min=0), 4: "empty"},)
    dynamic = captured(torch.relu, torch.ones(2, 3, 4, 5, 0), (shapes,)).dynamic.values()
    assert [each.named for each in dynamic] == [True, False, False, False, True]
    assert [each.may_be_empty for each in dynamic] == [False, False, False, True, True]
