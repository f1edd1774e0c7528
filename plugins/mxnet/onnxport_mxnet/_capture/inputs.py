"""Decides which variables are the model's inputs, and pairs them with what the user said about them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from onnxport import InputError
from onnxport.plugin import Dynamic, InputSpec
from onnxport_mxnet._capture.input_clues import Clues
from onnxport_mxnet._capture.source import Source
from onnxport_mxnet._capture.weights import WEIGHT_NAME, missing_weights_error
from onnxport_mxnet._symbols.symbol import Entry
from onnxport_mxnet._symbols.training import needs_labels_error, training_labels, variables_in, variables_needed
from onnxport_mxnet._symbols.wording import listed, suggestion

_INPUT_NAME = re.compile("data|input|image|img|im_info|state|init_[ch]|token|length|mask", re.IGNORECASE)


def adopt_given_names(source: Source, specs: Sequence[InputSpec]) -> None:
    """An input that the user calls by GluonTS's name gets that name in place of Gluon's, such as `data0`."""
    variables, meanings = [node for node in source.symbol.nodes if node.is_variable], source.records.meanings
    wanted = {spec.name for spec in specs} - {node.name for node in variables}
    for node in variables:
        if (meaning := meanings.get(node.name)) and meaning in wanted:
            node.name = meaning
    # Gluon leaves out of the symbol the arguments that the network never reads.
    source.unread_inputs = set(meanings.values()) - {meanings.get(node.name, node.name) for node in variables}


def resolve_inputs(
    source: Source, heads: Sequence[Entry], specs: Sequence[InputSpec], weight_names: Collection[str]
) -> dict[str, InputSpec]:
    """Each input that `heads` need, with its shape and dtype, in MXNet's argument order."""
    symbol = source.symbol
    arguments = list(dict.fromkeys([*(source.argument_names or ()), *variables_in(symbol, symbol.walk(symbol.heads))]))
    needed = set(variables_needed(symbol, heads))
    given = {spec.name: spec for spec in specs if spec.name}
    unbound = [name for name in arguments if name not in source.weights and name not in source.absent_weights]
    if "data" in needed and "data" in source.weights and needed.isdisjoint(unbound):
        unbound.insert(0, "data")  # A checkpoint made from an executor's arguments holds its last batch too.
    for name in given:
        if name not in arguments and name not in source.unread_inputs:
            inputs = [name for name in unbound if name in needed and name not in weight_names]
            hint = f"its inputs are {listed(inputs)}" if inputs else suggestion(name, arguments) or "it takes none"
            raise InputError(f"{symbol.origin} has no input {name!r}; {hint}")

    unnamed = [name for name in unbound if name not in given]
    positional = [spec for spec in specs if not spec.name]
    by_position = _by_position(source, unnamed, needed, weight_names, positional)
    given |= by_position or {}
    undescribed = [name for name in unnamed if name in needed and name not in given]
    if missing := [name for name in undescribed if name in weight_names]:
        raise missing_weights_error(source, missing, weight_names)
    if labels := [name for name in training_labels(symbol, heads) if name in undescribed]:
        raise needs_labels_error(symbol, heads, labels, source.weights)
    if by_position is None:
        raise InputError(
            f"{len(positional)} input shape{'s were' if len(positional) > 1 else ' was'} given, "
            f"but {symbol.origin} takes {len(undescribed)}: {listed(undescribed)}; give one for each, in this order"
        )
    if unused := [name for name in given if name not in needed]:
        source.notes.append(f"The exported outputs do not need {listed(unused)}, so the ONNX model has no such input.")

    clues = Clues(source, heads)
    names = [name for name in arguments if name in needed and (name in given or name in undescribed)]
    _require_shapes(source, clues, [name for name in names if name not in given], alone=len(names) == 1)
    if meanings := [f"{name} is {source.records.meanings[name]}" for name in names if name in source.records.meanings]:
        source.notes.append(f"In GluonTS's words, {', '.join(meanings)}; give --input those names to keep them.")
    resolved = {}
    for name in names:
        spec = given.get(name) or clues.spec(name)
        dims = spec.dims if symbol.numpy_shapes else _zeros_as_dynamic(name, spec.dims)
        resolved[name] = replace(spec, name=name, dims=dims, dtype=spec.dtype or clues.dtype(name))
    return resolved


def _require_shapes(source: Source, clues: Clues, names: Sequence[str], alone: bool) -> None:
    """Raises one error for all the inputs whose shapes the files leave open."""
    doubtful = [name for name in names if not (alone or name in source.records.shapes or _INPUT_NAME.search(name))]
    missing = [name for name in names if name in doubtful or clues.shape(name) is None]
    flags = " ".join(map(clues.flag, missing))
    problems = "".join(f" ({problem})" for problem in source.records.problems[:1])
    if doubtful:
        raise InputError(
            f"{listed(doubtful)} {'have' if len(doubtful) > 1 else 'has'} no value in "
            f"{source.weights_origin or 'any params file'}{problems}; if it is an input, add {flags}, "
            "and if it is a weight, give the params that hold it"
        )
    if missing:
        what = f"shapes of its inputs {listed(missing)}" if len(missing) > 1 else f"shape of its input {missing[0]!r}"
        raise InputError(
            f"{source.symbol.origin} does not record the {what}{problems}; "
            f"add {flags}, with the model's own sizes in place of the capitals"
        )


def _by_position(
    source: Source, unnamed: list[str], needed: set[str], weight_names: Collection[str], specs: list[InputSpec]
) -> dict[str, InputSpec] | None:
    """The unnamed shapes by input, if their number fits. People also list labels, and inputs that a cut removed."""
    inputs = [name for name in unnamed if name not in weight_names]
    uncut = set(variables_needed(source.symbol, source.symbol.heads))
    readings = [
        [name for name in source.argument_names or () if name in unnamed],
        [name for name in inputs if name in needed],
        [name for name in inputs if name in uncut],
        inputs,
        # A graph may compute with weights that are fed to it, but a gap in the params is never taken for one.
        [name for name in unnamed if name in needed and not (source.weights and WEIGHT_NAME.search(name))],
    ]
    for names in readings:
        if len(names) == len(specs):
            return dict(zip(names, specs, strict=True))
    # Gluon numbers a block's arguments, and leaves out of the symbol those that the block never reads.
    numbered = {f"data{position}": spec for position, spec in enumerate(specs)}
    if not specs or set(readings[1]) <= numbered.keys():
        return {name: numbered[name] for name in readings[1] if name in numbered}
    return None


def _zeros_as_dynamic(name: str, dims: Sequence[int | Dynamic]) -> tuple[int | Dynamic, ...]:
    """Without NumPy's shape semantics, 0 is how MXNet spells an unknown size."""
    return tuple(
        Dynamic(f"{name}_dim{axis}" if axis else "batch", optional=True) if dim == 0 else dim
        for axis, dim in enumerate(dims)
    )
