"""Reads MXNet's own objects. They bring MXNet with them, so it is never imported here."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from onnxport import InputError
from onnxport.plugin import InputSpec
from onnxport_mxnet._symbols.symbol import Symbol, parse_symbol


def is_block(model: Any) -> bool:
    return hasattr(model, "collect_params")


def to_numpy(value: Any) -> Any:
    """`value` with each of MXNet's arrays and Gluon's parameters in it as a NumPy array."""
    if isinstance(value, Mapping):
        return {key: to_numpy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_numpy, value))
    if hasattr(value, "list_data"):
        try:
            value = value._reduce()  # One copy of a parameter that may be sparse or on several devices.
        except Exception as error:
            raise InputError(
                f"the parameter {value.name!r} has no value yet; load the block's parameters, "
                "or initialize it and run it once"
            ) from error
    return value.asnumpy() if hasattr(value, "asnumpy") else value


def read_live_symbol(model: Any) -> Symbol:
    if not hasattr(model, "tojson"):
        raise InputError(f"cannot export a {type(model).__name__}; give a path, a Symbol or a HybridBlock")
    # MXNet 2 drops the casts of mixed precision unless it is told not to.
    keep_casts = {"remove_amp_cast": False} if "remove_amp_cast" in inspect.signature(model.tojson).parameters else {}
    symbol = parse_symbol(model.tojson(**keep_casts), "the symbol")
    # MXNet records the mode that is on when it writes the JSON, not the one that the symbol was built in.
    symbol.numpy_shapes |= type(model).__module__.startswith("mxnet.symbol.numpy")
    return symbol


def read_block(block: Any, specs: Sequence[InputSpec]) -> tuple[Symbol, list[str], dict[str, Any]]:
    """A block's graph, the names of its arguments in order, and its weights. The block stays as it is."""
    if not hasattr(block, "_get_graph"):
        raise InputError(f"{type(block).__name__} is a Block with no graph; only a HybridBlock can be exported")
    mxnet = sys.modules["mxnet"]
    parameters = dict(block.collect_params().items())
    symbolic = isinstance(block, mxnet.gluon.SymbolBlock)
    weights = to_numpy(parameters)
    # MXNet 2 records a graph by running the block, so the sizes that it ran on can end up in the graph.
    records_a_run = hasattr(mxnet, "_deferred_compute") and not symbolic
    if records_a_run and not specs and not block._cached_graph:
        raise InputError("MXNet 2 needs the inputs' shapes to record a block's graph; give example inputs or shapes")
    symbol, arguments = _record(mxnet, block, specs, afresh=records_a_run and bool(specs), growth=0)
    if records_a_run and any(not isinstance(dim, int) for spec in specs for dim in spec.dims):
        larger, _ = _record(mxnet, block, specs, afresh=True, growth=1)
        _require_same_graph(symbol, larger)

    # MXNet 2 names a parameter's variable at random, and renames it after its place in the block on export.
    names = {parameter.var().name: name for name, parameter in reversed(parameters.items())}
    given = [spec.name for spec in specs]
    if len(given) == len(arguments) and not set(given) & set(arguments):
        names |= {argument: name for argument, name in zip(arguments, given, strict=True) if name}
    for index, node in enumerate(symbol.nodes):
        if node.is_variable:
            node.name = names.get(node.name, node.name)
        elif records_a_run:
            node.name = f"node_{index}"  # MXNet 2 counts across the process, so each export would differ.
    return symbol, [names.get(argument, argument) for argument in arguments], weights


def _record(mxnet: Any, block: Any, specs: Sequence[InputSpec], afresh: bool, growth: int) -> tuple[Symbol, list[str]]:
    stand_in = copy.copy(block)  # It takes the cached graph in the block's place.
    if afresh:
        stand_in._cached_graph = ()
    try:
        inputs, outputs = stand_in._get_graph(*_zeros(mxnet, block, specs, growth))
    except Exception as error:
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise InputError(f"MXNet cannot record the graph of {type(block).__name__}: {cause[0]}") from error
    return read_live_symbol(outputs), [variable.name for variable in inputs]


def _zeros(mxnet: Any, block: Any, specs: Sequence[InputSpec], growth: int) -> list[Any]:
    numpy_style = hasattr(mxnet, "_deferred_compute") or (hasattr(mxnet, "npx") and mxnet.npx.is_np_array())
    zeros = mxnet.np.zeros if numpy_style else mxnet.nd.zeros
    parameter = next(iter(block.collect_params().values()), None)
    with parameter.list_ctx()[0] if parameter else mxnet.cpu():
        return [
            zeros(
                tuple(dim if isinstance(dim, int) else (dim.example or 2) * (1 + growth) for dim in spec.dims),
                dtype=spec.dtype.numpy() if spec.dtype else getattr(parameter, "dtype", "float32"),
            )
            for spec in specs or [InputSpec(None, (1,))]
        ]


def _require_same_graph(symbol: Symbol, other: Symbol) -> None:
    for node, twin in zip(symbol.nodes, other.nodes, strict=False):
        same = (node.op, node.attributes, node.inputs) == (twin.op, twin.attributes, twin.inputs)
        if not same or len(symbol.nodes) != len(other.nodes):
            raise InputError(
                f"the block's graph changes with the size of its input{'' if same else f' (at {node.op})'}, "
                "because its code reads `.shape`; "
                "give fixed sizes, or use ops such as npx.reshape, whose negative codes stand for the input's sizes"
            )
        for subgraph, twin_subgraph in zip(node.subgraphs, twin.subgraphs, strict=True):
            _require_same_graph(subgraph, twin_subgraph)
