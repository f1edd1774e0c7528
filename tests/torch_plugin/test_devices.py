"""The reference computes in full float32, whatever torch's switches say, and leaves them as they were."""

import subprocess
import sys

import pytest
import torch
from torch import backends

import onnxport_torch
from onnxport_torch._base.devices import beside_the_weights, full_precision

SWITCHES = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul, backends.mkldnn.conv]


def state():
    found = [each.fp32_precision for each in SWITCHES]
    for read in (torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32):
        try:
            found.append(read())
        except RuntimeError:
            found.append("contradictory")
    return found


SETTINGS = {
    "default": lambda: None,
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "old switch": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "new switch": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "only convolutions": lambda: setattr(backends.cudnn.rnn, "fp32_precision", "ieee"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_tf32_is_off_while_the_model_runs_and_restored_afterwards(name):
    def model(x):
        assert torch.compiler.is_exporting() or state() == ["ieee"] * 5 + ["highest", False]
        with backends.cudnn.flags(enabled=False, allow_tf32=False):  # It reads the older switch.
            return x @ x

    pristine = state()
    with full_precision():
        torch.set_float32_matmul_precision("highest")
        torch._C._set_cudnn_allow_tf32(True)
        SETTINGS[name]()
        before = state()
        assert onnxport_torch.export(model, (torch.randn(3, 3),)).report.verified
        assert state() == before
    assert state() == pristine


def test_switches_that_torchs_test_tools_have_frozen(monkeypatch):
    monkeypatch.setitem(backends.disable_global_flags.__globals__, "__allow_nonbracketed_mutation_flag", False)
    assert backends.flags_frozen()
    with full_precision():
        assert not backends.cudnn.allow_tf32


def test_examples_go_to_the_models_device():
    with torch._subclasses.FakeTensorMode():  # torch's own tensors without data, which need no GPU.
        model = torch.nn.Module()
        model.weight = torch.nn.Parameter(torch.empty(2, 2, device="cuda"), requires_grad=False)
        model.register_buffer("calls", torch.zeros(()))
        here, there = torch.ones(2), torch.ones(2, device="cuda")
        assert [each.device.type for each in beside_the_weights(model, [here, here])] == ["cuda", "cuda"]
        assert beside_the_weights(model, [there, here]) is None
        assert beside_the_weights(torch.nn.Linear(2, 2), [there])[0].is_cpu
        assert beside_the_weights(torch.nn.ReLU(), [there]) is None


def test_a_build_for_gpus_prints_nothing_at_exit(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "network.py").write_text("import torch\ndef build(): return torch.nn.ReLU()")
    arguments = "-m onnxport torch export network.py:build -i x:2 -o model.onnx"
    done = subprocess.run([sys.executable, *arguments.split()], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Verified")
