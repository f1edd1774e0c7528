"""The translators against torch's own operator database.

By default, every tenth entry runs on two samples in two dtypes. With ONNXPORT_TEST_WIDE=1, every entry runs on twelve
samples in each of eight dtypes, with fixed and with dynamic sizes.
"""

import os

import pytest
import torch

from tests.torch_plugin.harness import check_opinfo, opinfos
from tests.torch_plugin.ops.entries import ENTRIES

WIDE = bool(os.environ.get("ONNXPORT_TEST_WIDE"))
NAMES = [name for names in ENTRIES.values() for name in names.split()]
DTYPES = [torch.float32, torch.int64]
DTYPES += [torch.float16, torch.float64, torch.int32, torch.int8, torch.uint8, torch.bool] * WIDE


def has_ties(sample):
    return sample.input.unique().numel() < sample.input.numel()


# Samples that have no one right answer.
LEFT_OPEN = {
    # torch does not say which of several equal elements comes first.
    **dict.fromkeys(["sort", "argsort"], lambda sample: has_ties(sample) and not sample.kwargs.get("stable")),
    **dict.fromkeys(["topk", "kthvalue"], has_ties),
    # torch rounds the edges of the bins to float16.
    "histc": lambda sample: sample.input.dtype == torch.float16,
    # torch.export declares a wrong rank for a negative axis, which is refused.
    "unique_consecutive": lambda sample: (sample.kwargs["dim"] or 0) < 0,
}


@pytest.mark.parametrize("name", NAMES if WIDE else NAMES[::10])
def test_entry(name):
    left_open = LEFT_OPEN.get(name, lambda sample: False)
    check_opinfo(name, dtypes=DTYPES, samples=12 if WIDE else 2, keep=lambda sample: not left_open(sample))


def test_every_entry_exists():
    assert not set(NAMES) - opinfos().keys()
