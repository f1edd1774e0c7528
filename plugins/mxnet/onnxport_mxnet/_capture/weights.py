"""Tells weights from inputs, and checks that the params belong to the symbol."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxport import InputError
from onnxport_mxnet._capture.source import Source
from onnxport_mxnet._symbols.attributes import AtMost, parse_attribute
from onnxport_mxnet._symbols.limits import MAX_ELEMENTS
from onnxport_mxnet._symbols.op_facts import WEIGHT_POSITIONS
from onnxport_mxnet._symbols.symbol import Symbol, SymbolNode
from onnxport_mxnet._symbols.wording import listed

WEIGHT_NAME = re.compile(r"(^|[_.])(weight|bias|gamma|beta|parameters|(moving|running)_(mean|var|avg))(_quantize)?$")
_HINT = Annotated[tuple[int | None, ...], AtMost(MAX_ELEMENTS)]
_GLUON_ARGUMENT = re.compile(r"data[0-9]*")
_WIDTH_ATTRIBUTES = {"FullyConnected": "num_hidden", "Convolution": "num_filter", "Embedding": "input_dim"}


def weight_names(symbol: Symbol, order: Iterable[int]) -> set[str]:
    """The variables that hold learned values, judging by the symbol alone."""
    names, data = set(), set()
    for node in (symbol.nodes[index] for index in order):
        # Gluon marks each parameter with both multipliers.
        if node.is_variable and (WEIGHT_NAME.search(node.name) or {"__lr_mult__", "__wd_mult__"} <= node.hints.keys()):
            names.add(node.name)
        for position, entry in enumerate(node.inputs):
            if (producer := symbol.nodes[entry.node]).is_variable and position in WEIGHT_POSITIONS.get(node.op, ()):
                names.add(producer.name)
            elif position == 0 and node.op in WEIGHT_POSITIONS and not WEIGHT_NAME.search(producer.name):
                data.add(producer.name)
    return {name for name in names - data if not _GLUON_ARGUMENT.fullmatch(name)}


def shape_hint(symbol: Symbol, variable: SymbolNode) -> list[int | None] | None:
    """The shape that the symbol records for a variable, with None for each unknown size."""
    try:
        sizes = parse_attribute(variable.hints.get("__shape__", "()"), _HINT)
    except InputError:
        return None
    smallest = 0 if symbol.numpy_shapes else 1
    return [None if size is None or size < smallest else size for size in sizes] or None


def do_without_weights(source: Source, names: Collection[str]) -> None:
    """Zeros stand in where the symbol records a whole shape; the other shapes follow from the layers."""
    source.absent_weights = set(names)
    for node in source.symbol.nodes:
        hint = shape_hint(source.symbol, node) if node.is_variable and node.name in names else None
        if hint and None not in hint:
            source.weights[node.name] = ir.Tensor(np.broadcast_to(np.float32(0), [size or 0 for size in hint]))


def adopt_structural_names(source: Source, expected: Collection[str]) -> None:
    """Match the keys of Gluon's `save_parameters`, such as `features.0.weight`, to the symbol's names.

    Neither order nor numbering is evidence, and verification cannot see a wrong match, since MXNet would be given the
    same one. So each weight must be the only one of its role and shape.
    """
    keys = list(source.weights)
    if not expected or not any("." in key for key in keys) or any(name in source.weights for name in expected):
        return
    by_role_and_width = defaultdict(list)
    for key in keys:
        by_role_and_width[key.rpartition(".")[2], *source.weights[key].shape.numpy()[:1]].append(key)
    matches = {}
    for node in source.symbol.nodes:
        hint = shape_hint(source.symbol, node) if node.is_variable and node.name in expected else None
        if hint and (role := WEIGHT_NAME.search(node.name)):
            candidates = by_role_and_width[role[2], hint[0]]
            fitting = [key for key in candidates if _fits(source.weights[key].shape.numpy(), hint)]
            if len(fitting) != 1:
                break
            matches[node.name] = fitting[0]
    if len(matches) != len(expected) or sorted(matches.values()) != sorted(keys):
        raise InputError(
            f"{source.weights_origin} names its weights as Gluon's save_parameters does ({keys[0]!r}), not as the "
            f"symbol does ({min(expected)!r}), and their shapes do not settle which is which; "
            "load it into the network in MXNet, and write both files with net.export()"
        )
    source.weights = {name: source.weights[key] for name, key in matches.items()}
    source.notes.append("The params' names are not the symbol's; each weight was matched by its role and shape.")


def _fits(shape: Sequence[int], hint: Sequence[int | None]) -> bool:
    return len(shape) == len(hint) and all(wanted in (None, size) for size, wanted in zip(shape, hint, strict=True))


def missing_weights_error(source: Source, missing: Sequence[str], expected: Collection[str]) -> InputError:
    symbol, origin = source.symbol.origin, source.weights_origin
    if origin is None:
        return InputError(f"{symbol} needs weights ({listed(missing)}), but {source.why_no_weights}")
    if source.weights and not any(name in source.weights for name in expected):
        return InputError(
            f"{origin} seems to be from another model: it has {listed(list(source.weights)[:2])}, "
            f"and none of the weights that {symbol} needs, such as {listed(missing[:2])}"
        )
    return InputError(
        f"the weight{'s' * (len(missing) > 1)} {listed(missing)} of {symbol} {'are' if len(missing) > 1 else 'is'} "
        f"missing from {origin}; give the params that were saved with this symbol"
    )


def check_widths(source: Source, order: Iterable[int]) -> None:
    """Catch weights of the right names from another model, which ONNX would take without complaint."""
    for node in (source.symbol.nodes[index] for index in order):
        attribute = _WIDTH_ATTRIBUTES.get(node.op, "")
        width = node.attributes.get(attribute, "")
        if len(node.inputs) < 2 or not re.fullmatch("[0-9]{1,18}", width):
            continue
        variable = source.symbol.nodes[node.inputs[1].node]
        weight = source.weights.get(variable.name) if variable.is_variable else None
        if weight is not None and weight.shape.numpy()[:1] != (int(width),):
            raise InputError(
                f"layer {node.name!r} has {attribute}={width}, but {variable.name!r} in {source.weights_origin} "
                f"has the shape {weight.shape.numpy()}; are the params from another model?"
            )
