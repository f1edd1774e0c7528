"""Checkpoints for the tests of reading and capturing."""

import io
import struct
from pathlib import Path

import numpy as np

from onnxport_mxnet._capture.model import capture
from onnxport_mxnet._capture.options import Options
from tests.mxnet_plugin.symbols import symbol_json

FIXTURES = Path(__file__).with_name("fixtures")
DIGITS = Path(__file__).parents[2] / "examples" / "digits"
DIGITS_SYMBOL, DIGITS_PARAMS = DIGITS / "digits-symbol.json", DIGITS / "digits-0020.params"


def fixture(name):
    return (FIXTURES / f"{name}.params").read_bytes()


def written_by(save, *args, **arrays):
    save(file := io.BytesIO(), *args, **arrays)
    return file.getvalue()


def old_params(arrays, encoding="legacy"):
    """float32 arrays in an encoding that today's MXNet reads but no longer writes. `live/` checks that it does."""
    parts = [struct.pack("<3Q", 0x112, 0, len(arrays))]
    for array in arrays.values():
        if encoding == "legacy":
            parts.append(struct.pack(f"<I{array.ndim}I", array.ndim, *array.shape))
        else:
            parts.append(struct.pack(f"<2I{array.ndim}q", 0xF993FAC8, array.ndim, *array.shape))
        parts += [struct.pack("<3i", 2, 1, 0), array.astype("<f4").tobytes()]  # Saved from the second GPU.
    parts.append(struct.pack("<Q", len(arrays)))
    parts += [struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays]
    return b"".join(parts)


def ones(dtype="float32", **shapes):
    return {name: np.ones(shape, dtype) for name, shape in shapes.items()}


def captured(folder, outputs, inputs=None, *, cut=None, **options):
    """Captures a graph given as output symbols, or as the text of its file."""
    path = folder / "model-symbol.json"
    path.write_text(outputs if isinstance(outputs, str) else symbol_json(outputs))
    return capture(path, inputs, Options(outputs=cut, **options))


def inputs_of(result):
    return {
        value.name: [dim if isinstance(dim, int) else str(dim) for dim in value.shape] for value in result.graph.inputs
    }
