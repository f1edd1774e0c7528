"""Takes the inference graph out of a training symbol."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from onnxport import InputError
from onnxport_mxnet._symbols.op_facts import LOSS_HEADS, LOSS_MARKERS
from onnxport_mxnet._symbols.symbol import Entry, Symbol, SymbolNode
from onnxport_mxnet._symbols.wording import listed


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
    order = symbol.walk(symbol.heads, inference_inputs)
    need_labels: set[int] = set()
    for index in order:
        node = symbol.nodes[index]
        is_label = node.is_variable and node.name in labels
        if is_label or any(entry.node in need_labels for entry in inference_inputs(node)):
            need_labels.add(index)
    if heads := [head for head in symbol.heads if head.node not in need_labels]:
        return heads
    predictions = {
        symbol.nodes[entry.node].name: None
        for index in order
        if index in need_labels
        for entry in symbol.nodes[index].inputs
        if entry.node not in need_labels and not symbol.nodes[entry.node].is_variable
    }
    raise InputError(
        f"{symbol.origin} only outputs a loss, which needs {listed(sorted(labels))}; "
        "choose the prediction with --output NODE" + (f", such as {listed(predictions)}" if predictions else "")
    )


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
