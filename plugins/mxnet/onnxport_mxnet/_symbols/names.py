"""Unique names for a symbol's layers and values, and finding a value by the name that a user types."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from onnxport import InputError
from onnxport_mxnet._symbols.op_facts import onnx_output_name, output_suffix
from onnxport_mxnet._symbols.symbol import Entry, Symbol
from onnxport_mxnet._symbols.wording import listed, suggestion


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        """`wanted`, or else `wanted_1`, `wanted_2` and so on."""
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name

    def claim_all(self, wanted: Iterable[str]) -> list[str]:
        """As `claim`, but a repeated name never takes one that a later item asks for."""
        names = list(wanted)
        first = [self.claim(name) if name not in self._taken else None for name in names]
        return [name or self.claim(repeated) for name, repeated in zip(first, names, strict=True)]


def suffix_of(symbol: Symbol, entry: Entry) -> str:
    node = symbol.nodes[entry.node]
    return output_suffix(node.op, entry.output, node.output_count)


def find_outputs(symbol: Symbol, typed: str) -> list[Entry]:
    """The values that `--output` means by a layer's name or by the name of one of its outputs."""
    order = symbol.walk(symbol.heads)
    matches = _named(symbol, order, typed)
    if not matches and (numbered := re.fullmatch(r"(.*)@([1-9][0-9]{0,8})", typed)):
        matches = _named(symbol, order, numbered[1])[int(numbered[2]) - 1 :][:1]
    if not matches and typed.lower().endswith(".onnx"):
        raise InputError(f"--output names a layer at which to cut the graph; to name the file, use -o {typed}")
    if not matches:
        layers = [symbol.nodes[index].name for index in order if not symbol.nodes[index].is_variable]
        hint = suggestion(typed.removesuffix("_output"), layers) or f"the last ones are {listed(layers[-6:])}"
        raise InputError(f"{symbol.origin} has no layer {typed!r}; {hint}")
    if len(matches) > 1:
        raise InputError(
            f"{symbol.origin} has {len(matches)} layers named {typed!r}; "
            f"choose by order, from --output {typed}@1 to --output {typed}@{len(matches)}"
        )
    return matches[0]


def _named(symbol: Symbol, order: list[int], name: str) -> list[list[Entry]]:
    layers, values = [], []
    for index in order:
        node = symbol.nodes[index]
        entries = [Entry(index, output) for output in range(node.output_count)] if name.startswith(node.name) else []
        if node.name == name:
            layers.append(entries if node.op in ("SliceChannel", "_split_v2") else entries[:1])
        elif not node.is_variable:
            for entry in entries:
                suffix = suffix_of(symbol, entry)
                if name in (f"{node.name}_{suffix}", onnx_output_name(node.name, suffix)):
                    values.append([entry])
    return layers or values
