"""Exports side by side, and beside other threads."""

import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from onnxport_torch import export


def process_state():
    backends = torch.backends
    return (
        *(sys.stderr, logging.root.manager.disable, logging.getLogRecordFactory(), list(warnings.filters)),
        *(backends.mkldnn.enabled, backends.mha.get_fastpath_enabled(), backends.opt_einsum.enabled),
        *(torch.get_default_dtype(), torch.get_rng_state().tolist(), torch.compiler.is_exporting()),
        *(nn.Module.__call__, nn.Module.__getattr__, dict(vars(torch._VF))),
    )


def test_twenty_exports_from_four_threads():
    shared = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.GELU()).eval()
    weights, x = list(shared.parameters()), torch.randn(2, 4, 4)
    models = [shared, nn.GRU(4, 3, batch_first=True), shared, torch.linalg.cross, lambda x: x + torch.rand_like(x)]

    def verified(model):
        args = (x[..., :3], x[..., 1:]) if model is torch.linalg.cross else (x,)
        return export(model, args, dynamic_shapes=({0: "batch"},) * len(args)).report.verified

    assert all(map(verified, models))  # The first export imports modules, which add warning filters.
    before = process_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verified, models * 4)) == [True] * 20
    assert process_state() == before
    assert all(now is then for now, then in zip(shared.parameters(), weights, strict=True))


def test_only_the_exporting_thread_is_silenced(capsys, caplog):
    def speak(who):
        print(who, file=sys.stderr)
        logging.getLogger("user").error(who)
        warnings.warn(who, stacklevel=1)

    def model(x):
        speak("model")
        other = threading.Thread(target=speak, args=["other"])
        other.start()
        other.join()
        return x + 1

    with pytest.warns(UserWarning) as caught:
        export(model, torch.ones(1), verify=False)
    assert {str(each.message) for each in caught} == set(caplog.messages) == {"other"}
    assert set(capsys.readouterr().err.split()) == {"other"}
