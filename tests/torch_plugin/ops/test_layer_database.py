"""The layers and the heavier mathematics against torch's own operator database.

By default, every eighth entry runs on two samples. With ONNXPORT_TEST_WIDE=1, every entry runs on eight samples in
each of three dtypes, with fixed and with dynamic sizes.
"""

import pytest
import torch

from tests.torch_plugin.harness import check_opinfo, opinfos
from tests.torch_plugin.ops.layer_entries import LAYER_ENTRIES
from tests.torch_plugin.ops.test_database import WIDE

NAMES = [name for names in LAYER_ENTRIES.values() for name in names]
DTYPES = [torch.float32, *[torch.float64, torch.int64] * WIDE]


@pytest.mark.parametrize("name", NAMES if WIDE else NAMES[::8])
def test_entry(name):
    # In float32, torch's own matrix exponential is further from the true one than the tolerance.
    dtypes = [torch.float64] if name == "matrix_exp" else DTYPES
    options = {"samples": 8} if WIDE else {"samples": 2, "dynamic": [False]}
    if name.startswith("special.bessel") or name == "special.airy_ai":
        options["tolerance"] = (1e-4, 2e-5)  # torch's approximations have float32's precision in every dtype.
    check_opinfo(name, dtypes=dtypes, keep=lambda sample: not sample.kwargs.get("dropout_p"), **options)


def test_every_entry_exists():
    assert not set(NAMES) - opinfos().keys() - {"cholesky"}  # Newer releases have only `linalg.cholesky`.
