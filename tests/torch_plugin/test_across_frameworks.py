"""One network, from MXNet and from torch, through the same assertion."""

from pathlib import Path

import pytest

import onnxport
from onnxport.testing import assert_parity

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
SOURCES = {"mxnet": str(DIGITS), "torch": f"{DIGITS / 'port.py'}:faithful"}
INPUTS = ["data:batch,1,8,8"]


@pytest.mark.parametrize("exported_from", SOURCES)
@pytest.mark.parametrize("framework", SOURCES)
def test_each_export_matches_each_original(framework, exported_from):
    exported = onnxport.export(SOURCES[exported_from], INPUTS, verify=False)
    report = assert_parity(SOURCES[framework], INPUTS, exported)
    assert report.verified and report.framework == framework
