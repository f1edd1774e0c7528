"""Takes the inference graph out of a training symbol."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from onnxport import InputError
from onnxport_mxnet._symbols.op_facts import LOSS_HEADS, LOSS_MARKERS
from onnxport_mxnet._symbols.symbol import Entry, Symbol, SymbolNode
from onnxport_mxnet._symbols.wording import listed

_LABEL_NAME = re.compile(r"(^|_)labels?[0-9]*$")


def inference_inputs(node: SymbolNode) -> Sequence[Entry]:
    """The inputs that the forward pass reads."""
    return node.inputs[:1] if node.op in LOSS_HEADS else node.inputs


def variables_in(symbol: Symbol, order: Iterable[int]) -> list[str]:
    """Variables of one name are one array, as when MXNet binds them."""
    return list(dict.fromkeys(symbol.nodes[index].name for index in order if symbol.nodes[index].is_variable))


def variables_needed(symbol: Symbol, heads: Iterable[Entry]) -> list[str]:
    return variables_in(symbol, symbol.walk(heads, inference_inputs))


def inference_heads(symbol: Symbol, known: Collection[str]) -> list[Entry]:
    """The outputs, less the losses and metrics that need a label. `known` names weights and wanted inputs."""
    labels = _labels(symbol).difference(known)
    if not labels:
        return symbol.heads
    need_labels = _depending_on(symbol, symbol.heads, labels)
    if heads := [head for head in symbol.heads if head.node not in need_labels]:
        return heads
    predictions = _predictions(symbol, symbol.heads, labels, known)
    raise InputError(
        f"{symbol.origin} only outputs a loss, which needs {listed(sorted(labels))}; "
        "choose the prediction with --output NODE" + (f", such as {listed(predictions)}" if predictions else "")
    )


def training_labels(symbol: Symbol, heads: Sequence[Entry]) -> list[str]:
    """The labels that the forward pass itself reads, as where ArcFace puts a margin on the true class."""
    nodes = [symbol.nodes[index] for index in symbol.walk(heads)]
    label_inputs = [symbol.nodes[entry.node] for node in nodes if node.op in LOSS_HEADS for entry in node.inputs[1:]]
    of_losses = {node.name for node in label_inputs if node.is_variable}
    data, *others = variables_needed(symbol, heads) or [""]  # An autoencoder's data is its label too.
    return [name for name in (data, *others) if (name in of_losses and name != data) or _LABEL_NAME.search(name)]


def needs_labels_error(
    symbol: Symbol, heads: Sequence[Entry], labels: list[str], weights: Collection[str]
) -> InputError:
    predictions = _predictions(symbol, heads, labels, weights)
    advice = f"as in --output {predictions[0]}" if predictions else "with --output NODE"
    others = f" (or {listed(predictions[1:])})" if predictions[1:] else ""
    return InputError(
        f"{symbol.origin} ends in a training head, which reads {listed(labels)}; cut the graph in front of it, "
        f"{advice}{others}. To keep the head, give each label as an --input"
    )


def _depending_on(symbol: Symbol, heads: Sequence[Entry], variables: Collection[str]) -> set[int]:
    reached: set[int] = set()
    for index in symbol.walk(heads, inference_inputs):
        node = symbol.nodes[index]
        if (node.is_variable and node.name in variables) or any(
            each.node in reached for each in inference_inputs(node)
        ):
            reached.add(index)
    return reached


def _predictions(
    symbol: Symbol, heads: Sequence[Entry], labels: Collection[str], weights: Collection[str]
) -> list[str]:
    """Layers at which to cut: an embedding that is normalised, outputs without labels, and the last layers without."""
    order, need_labels = symbol.walk(heads, inference_inputs), _depending_on(symbol, heads, labels)
    data = set(variables_needed(symbol, heads)).difference(labels, weights)
    usable = (_depending_on(symbol, heads, data) or set(order)) - need_labels
    nodes = symbol.nodes
    entries = [
        *(entry for index in order[::-1] if nodes[index].op == "L2Normalization" for entry in nodes[index].inputs),
        *heads,
        *(entry for index in order if index in need_labels for entry in nodes[index].inputs),
    ]
    layers = (nodes[entry.node] for entry in entries if entry.node in usable)
    return list(dict.fromkeys(layer.name for layer in layers if not layer.is_variable))


def _labels(symbol: Symbol) -> set[str]:
    """The variables that only training's own outputs need."""
    ops = {head: symbol.nodes[head.node].op for head in symbol.heads}
    losses = [head for head, op in ops.items() if op in LOSS_MARKERS]
    watched = [head for head, op in ops.items() if op == "BlockGrad"]
    if not losses and not watched:
        return set()
    predictions = [head for head, op in ops.items() if op not in LOSS_MARKERS and op != "BlockGrad"]
    nodes = [symbol.nodes[index] for index in symbol.walk(symbol.heads)]
    label_inputs = [entry for node in nodes if node.op in LOSS_HEADS for entry in node.inputs[1:]]
    labels = set(variables_needed(symbol, label_inputs))
    labels.update(name for name in variables_needed(symbol, losses) if "label" in name.lower())
    if predictions or watched:
        labels.update(set(variables_needed(symbol, losses)).difference(variables_needed(symbol, watched)))
    return labels.difference(variables_needed(symbol, predictions))
