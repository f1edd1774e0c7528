"""Takes recorded MXNet models to ONNX and back, and compares what MXNet then computes with the recording.

    python scripts/round_trip.py FOLDER

FOLDER has a folder for each model, with its checkpoint and an `io.npz` of `in.NAME` and `out.0`, `out.1`, ...
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import onnxport
from onnxport_mxnet import backend, import_model

TOLERANCE = 1e-4


def largest_error(folder: Path) -> float:
    """Relative to each output's largest value, after export, a verified import, and the backend's round trip."""
    recorded = np.load(folder / "io.npz")
    inputs = {key.removeprefix("in."): recorded[key] for key in recorded if key.startswith("in.")}
    expected = [recorded[f"out.{index}"] for index in range(len(recorded) - len(inputs))]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        onnxport.export(folder, inputs, path, framework="mxnet", verify=False)
        import_model(path, verify=True, data=inputs)
        results = backend.run_model(onnx.load(path), inputs)
    pairs = list(zip(results, expected, strict=True))
    assert all(got.shape == want.shape for got, want in pairs)
    return float(np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in pairs]))


if __name__ == "__main__":
    errors = {file.parent.name: largest_error(file.parent) for file in sorted(Path(sys.argv[1]).glob("*/io.npz"))}
    print(*(f"{name}: {error:.1e}" for name, error in errors.items()), sep="\n")
    sys.exit(not errors or not all(error <= TOLERANCE for error in errors.values()))
