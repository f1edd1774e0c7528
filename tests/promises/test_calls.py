"""What commit 1964ea4 promised that no signature shows: the keywords of verification, and the exit codes."""

import json
from pathlib import Path

import numpy as np
import pytest

import onnxport
from onnxport.testing import assert_parity
from tests.promises.running import EVERY_HOOK, command_line, load

tiny = load(EVERY_HOOK)
OFF_BY_A_HUNDREDTH = onnxport.translates("Relu", override=True)(lambda op, x: op.Relu(x) * 1.01)


@pytest.fixture(params=["export", "verify", "assert_parity"])
def check(request):
    """Verifies a model by one of the calls that take these keywords, and returns the report."""

    def run(*translators, **keywords):
        plugins = [tiny, *translators]
        if request.param == "export":
            return onnxport.export(tiny.PLAIN, plugins=plugins, **keywords).report
        onnxport.export(tiny.PLAIN, path="tiny.onnx", plugins=plugins, verify=False)
        if request.param == "verify":
            return onnxport.verify(tiny.PLAIN, "tiny.onnx", plugins=plugins, **keywords)
        return assert_parity(tiny.PLAIN, None, "tiny.onnx", plugins=plugins, **keywords)

    return run


def test_data(check):
    probes = check(data=[{"x": np.ones((rows, 4), np.float32)} for rows in (37, 41)]).probes
    assert {37, 41} <= {probe.sizes.get("batch") for probe in probes}


@pytest.mark.parametrize("tolerance", [{"rtol": 0.02}, {"atol": 1e9}])
def test_tolerances(check, tolerance):
    assert check(OFF_BY_A_HUNDREDTH, **tolerance).verified


def test_seed(check):
    errors = [check(OFF_BY_A_HUNDREDTH, rtol=0.02, **seed).max_error for seed in ({}, {"seed": 0}, {"seed": 1})]
    assert errors[0] == errors[1] != errors[2]


def test_runtimes(check):
    assert len({probe.runtime for probe in check(runtimes=["onnxruntime", "reference"]).probes}) == 2


def test_expected(check):
    recording = onnxport.record(tiny.PLAIN, tiny.INPUTS, "tiny.npz", plugins=[tiny], seed=2)
    tiny.CALLED.clear()
    assert check(expected=recording).verified and "run" not in tiny.CALLED


def test_reproducer(check):
    with pytest.raises(onnxport.MismatchError):
        check(OFF_BY_A_HUNDREDTH, reproducer="bad")
    assert {"expected.npz", "model.onnx"} <= {path.name for path in Path("bad").iterdir()}


def test_per_layer(check):
    assert check().layers == [] and [each.layer for each in check(per_layer=True).layers] == ["difference", "relu"]


def test_gradient_and_wrt():
    assert onnxport.export(tiny.PLAIN, plugins=[tiny], gradient=True).wrt == ["x", "a"]
    assert onnxport.export(tiny.PLAIN, plugins=[tiny], wrt=["a"]).wrt == ["a"]


def test_exit_codes():
    """The tests of stored files see 0 and 1."""
    export = "mxnet", "export", "-o", "out.onnx", "--input", "data:batch,1,8,8"
    command_line(*export, "absent", code=2)
    nodes = [{"op": "null", "name": "data", "inputs": []}, {"op": "unheard_of", "name": "layer", "inputs": [[0, 0, 0]]}]
    Path("odd-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0, 0]]}))
    command_line(*export, "odd-symbol.json", code=3)
    Path("lacking.py").write_text(
        "from onnxport import NotVerifiedError, hookimpl\n"
        "@hookimpl(tryfirst=True)\n"
        "def onnxport_reference(): raise NotVerifiedError('the framework is absent')\n"
    )
    command_line(*export, "examples/digits", "--plugin", "lacking.py", code=4)
