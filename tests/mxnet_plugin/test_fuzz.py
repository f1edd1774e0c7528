import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_damaged_and_hostile_checkpoints():
    command = [sys.executable, "-m", "tests.mxnet_plugin.fuzz", "--rounds", "200"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "0 failures in 200 rounds\n"), result.stderr
