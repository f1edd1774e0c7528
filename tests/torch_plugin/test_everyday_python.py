"""Python around tensors, as models really have it: optional values, lists, numpy, messages and helpers."""

import logging
import math
import warnings

import numpy as np
import pytest
import torch
from torch.nn import functional

import onnxport
from onnxport_torch import export
from tests.torch_plugin.harness import check

torch.manual_seed(0)
INPUTS = [torch.randn(3, 4) + 1.5, torch.randn(6, 4) - 1.5, torch.randn(1, 4) / 9, torch.randn(21, 4) * 3]


def check_rows(model):
    return check(model, INPUTS[0], dynamic=[[0]], others=[(x,) for x in INPUTS[1:]], fallback=True)


def mask_or_none(x):
    mask = x > 1.5
    return mask if mask.any() else None


def optional_mask(x):
    mask = mask_or_none(x)
    y = x if mask is None else x.masked_fill(mask, 0)
    return y + isinstance(mask, torch.Tensor)


def edited_lists(x):
    rows = [row * 2 for row in x]
    rows.reverse()
    rows[0] = x[0]
    rows.append(x[-1])
    found = [x.new_zeros(0)] * len(x)
    for index, row in enumerate(x):
        if row[0] > 0:
            found[index] = row[row > 0]
    sums = x.sum(1).tolist()
    return torch.stack(rows), torch.cat(found), x[sums.index(max(sums))]


def split_by_counts(x):
    counts = torch.bincount((x[:, 0] > 0).long(), minlength=2).tolist()
    return torch.cat([piece * scale for scale, piece in zip((2, 3), x.split(counts), strict=False)])


def tables_of_the_length(x):
    count = len(x)
    distances = torch.tensor([[abs(i - j) for j in range(count)] for i in range(count)], dtype=x.dtype)
    angles = torch.from_numpy(np.sin(np.arange(count)[:, None] / np.power(100, np.arange(4) / 4))).float()
    return distances @ x + angles + torch.tensor(list(range(count))[::-1])[:, None]


def arithmetic_on_the_length(x):
    quotient, remainder = divmod(len(x), 4)
    padded = functional.pad(x, (0, 0, 0, 2 ** math.ceil(math.log2(len(x))) - len(x)))
    scale = 2 ** math.floor(math.log2(x.abs().max()))
    return padded * scale + quotient * remainder + math.pow(len(x), -0.5) + (len(x) - 1).bit_length()


def windows_of_the_length(x):
    half, signal = (len(x) + 1) // 2, x.T[None]
    pooled = functional.avg_pool1d(signal, half), functional.max_pool2d(signal, (2, half), (2, 1))
    return *pooled, torch.hann_window(len(x)) + torch.hamming_window(len(x), periodic=False)


def messages(x):
    if x.max() > 1:
        warnings.warn(f"scaling by {x.max():.2f}", stacklevel=1)
        logging.debug(f"the sum was {x.sum().item():.1f}")
        x = x / x.max()
    return x


def chunks(x):
    """The example has one chunk, which must not be taken for granted."""
    pieces = functional.pad(x, (0, 0, 0, (8 - len(x) % 8) % 8)).view(-1, 8, 4)
    out, state = torch.zeros_like(pieces), 0 * x[0]
    for index in range(pieces.shape[0]):
        out[index] = pieces[index] + state
        state = out[index].mean(0)
    return out.flatten(0, 1)[: len(x)]


class Floor(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.floor() if x.max() > 1 else x * 2


@torch.library.custom_op("everyday::without_shapes", mutates_args=())
def without_shapes(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("everyday::with_a_branch", mutates_args=())
def with_a_branch(x: torch.Tensor) -> torch.Tensor:
    return x + 1 if x.sum() > 0 else -x


with_a_branch.register_fake(lambda x: torch.empty_like(x))


def custom_code(x):
    return Floor.apply(x) + without_shapes(x) + with_a_branch(x)


def mapped(x):
    return torch.vmap(lambda row: row / row.norm())(x)


def rounded_by_channel(x):
    return torch.fake_quantize_per_channel_affine(x, torch.full((4,), 0.1), torch.zeros(4).int(), 1, -128, 127)


@pytest.mark.filterwarnings("ignore:scaling")
@pytest.mark.parametrize(
    "model",
    [
        optional_mask,
        edited_lists,
        split_by_counts,
        tables_of_the_length,
        arithmetic_on_the_length,
        windows_of_the_length,
        messages,
        chunks,
        custom_code,
        mapped,
        rounded_by_channel,
    ],
)
def test_it_exports_for_any_input(model):
    check_rows(model)


def test_a_result_that_may_be_none_is_refused():
    with pytest.raises(onnxport.UnsupportedError, match="None"):
        export(lambda x: (x, mask_or_none(x)), INPUTS[0], verify=False)


def test_the_ordinary_path_is_taken_where_the_one_for_exporters_unrolls_a_loop():
    def running_sum(x):
        if torch.compiler.is_exporting():
            x = x.clone()
            for index in range(1, 4):
                x[:, index] += x[:, index - 1]
        else:
            x = x.cumsum(1)
        return x

    assert [node.op_type for node in check_rows(running_sum).model.graph] == ["Cast", "CumSum", "Cast"]


def test_verification_keeps_sparse_indices_in_range():
    def neighbours(x, edges):
        matrix = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (len(x), len(x))).coalesce()
        return torch.sparse.mm(matrix, x), torch.sparse.sum(matrix, 1).to_dense(), matrix.values()

    assert export(neighbours, (INPUTS[1], torch.randint(6, (2, 9)))).report.verified
