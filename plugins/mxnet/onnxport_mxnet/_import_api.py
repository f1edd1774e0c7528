"""The replacement for `mx.contrib.onnx.import_model`."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from onnxport.plugin import import_onnx
from onnxport_mxnet._importing.checkpoint import Checkpoint
from onnxport_mxnet._plugin import FRAMEWORK
from onnxport_mxnet._symbols.op_facts import output_suffix
from onnxport_mxnet._symbols.symbol import parse_symbol


class StoredSymbol:
    """Stands in for `mx.sym.Symbol` where MXNet cannot be imported. The exporter takes it as it takes a real one."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._json, self._auxiliary_states = checkpoint.symbol_json, list(checkpoint.auxiliary_states)

    def tojson(self) -> str:
        return self._json

    def save(self, fname: str | os.PathLike[str]) -> None:
        Path(fname).write_text(self._json, encoding="utf-8")

    def list_inputs(self) -> list[str]:
        symbol = parse_symbol(self._json, "the symbol")
        return [symbol.nodes[index].name for index in symbol.walk(symbol.heads) if symbol.nodes[index].is_variable]

    def list_arguments(self) -> list[str]:
        states = set(self._auxiliary_states)
        return [name for name in self.list_inputs() if name not in states]

    def list_auxiliary_states(self) -> list[str]:
        states = set(self._auxiliary_states)
        return [name for name in self.list_inputs() if name in states]

    def list_outputs(self) -> list[str]:
        symbol = parse_symbol(self._json, "the symbol")
        layers = (symbol.nodes[head.node] for head in symbol.heads)
        return [f"{layer.name}_{output_suffix(layer.op, 0, 1)}" for layer in layers]

    def __repr__(self) -> str:
        return f"<Symbol {', '.join(self.list_outputs())}>"


def import_model(
    model_file: str | os.PathLike[str],
    inputs: Any = None,
    *,
    prefix: str | os.PathLike[str] | None = None,
    verify: bool = False,
    **options: Any,
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Import an ONNX file, as `mx.contrib.onnx.import_model` did, and return `(sym, arg_params, aux_params)`.

    Where MXNet can be imported, these are a `Symbol` and `NDArray`s. Elsewhere, they are numpy arrays and a symbol
    with `tojson`, `save` and the `list_...` methods.

    Args:
        model_file: The path of the ONNX file.
        inputs: Fixed shapes for the inputs that have dynamic dimensions, such as `{"data": (1, 3, 224, 224)}`.
        prefix: Also write `PREFIX-symbol.json` and `PREFIX-0000.params`.
        verify: Compare real MXNet with ONNX Runtime, and raise `MismatchError` in place of returning a wrong model.
        options: Those of verification, such as `data` and `seed`, and `plugins`.
    """
    checkpoint = Checkpoint.of(
        import_onnx(model_file, inputs, prefix, framework=FRAMEWORK, verify=verify, **options).graph
    )
    params = checkpoint.arguments, checkpoint.auxiliary_states
    try:
        mxnet = importlib.import_module("mxnet")
        # MXNet 2 renamed the function.
        symbol = (getattr(mxnet.sym, "load_json", None) or mxnet.sym.fromjson)(checkpoint.symbol_json)
    except (ImportError, AttributeError, OSError):  # Beside numpy 1.24 or newer, an installed MXNet fails to import.
        arguments, states = ({name: np.array(array) for name, array in part.items()} for part in params)
        return StoredSymbol(checkpoint), arguments, states
    arguments, states = ({name: mxnet.nd.array(x, dtype=x.dtype) for name, x in part.items()} for part in params)
    return symbol, arguments, states
