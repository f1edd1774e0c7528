"""Reads symbol files."""

from __future__ import annotations

from pathlib import Path

from onnxport import InputError
from onnxport_mxnet._formats.files import holds_weights, map_file, refuse_foreign_file
from onnxport_mxnet._symbols.limits import MAX_SYMBOL_BYTES
from onnxport_mxnet._symbols.symbol import Symbol, parse_symbol


def read_symbol(path: Path) -> Symbol:
    """Read a `*-symbol.json` file."""
    content = map_file(path)
    if holds_weights(content):
        raise InputError(f"{path} holds weights, not a symbol; give the model's -symbol.json file")
    refuse_foreign_file(content, str(path))
    if len(content) > MAX_SYMBOL_BYTES:
        raise InputError(f"{path} is larger than {MAX_SYMBOL_BYTES >> 20} MiB, the limit for a symbol file")
    return parse_symbol(bytes(content), str(path))
