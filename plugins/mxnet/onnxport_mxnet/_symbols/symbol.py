"""Reads the symbol JSON of MXNet 0.8 to 2.0."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxport import InputError
from onnxport_mxnet._symbols.limits import (
    MAX_COUNT,
    MAX_NAME_LENGTH,
    MAX_OUTPUTS,
    MAX_SUBGRAPH_DEPTH,
    needing_memory,
)
from onnxport_mxnet._symbols.op_facts import IMPLIED_INPUTS, MISSPELT, RENAMED, canonical_name

UNVERSIONED = 800  # MXNet takes a file with no version to be from 0.8.0.
_OPTIONAL_ARGMAX_AXIS = 905
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")
_TRAINING_KEYS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")


class Entry(NamedTuple):
    """One output of one node."""

    node: int
    output: int = 0


@dataclass
class SymbolNode:
    """A variable or an op, upgraded to today's conventions."""

    op: str
    name: str
    inputs: list[Entry] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    hints: dict[str, str] = field(default_factory=dict)
    """Annotations that do not change what is computed, such as `__shape__`."""
    subgraphs: list[Symbol] = field(default_factory=list)
    output_count: int = 1
    """Counts hidden outputs too, where the file records them."""
    saved: dict[str, Any] = field(default_factory=dict)
    """The op, attributes and subgraphs before our upgrades, for libmxnet. Empty if the file only implies the node."""

    @property
    def is_variable(self) -> bool:
        return self.op == "null"


@dataclass
class Symbol:
    """A graph. `nodes` keeps the file's numbering; `walk` gives those that matter, in order."""

    nodes: list[SymbolNode]
    heads: list[Entry]
    mxnet_version: int
    """As MXNet writes it: 10901 is 1.9.1."""
    numpy_shapes: bool
    """Whether 0-d and empty arrays exist. Without it, a full reduction has shape (1,) and 0 means unknown."""
    origin: str
    _walks: dict[object, list[int]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def walk(
        self, heads: Iterable[Entry], inputs_of: Callable[[SymbolNode], Sequence[Entry]] = lambda node: node.inputs
    ) -> list[int]:
        """The nodes that `heads` need, each after its inputs, in the order in which MXNet lists arguments."""
        heads = tuple(heads)
        if (heads, inputs_of) not in self._walks:
            self._walks[heads, inputs_of] = self._depth_first(heads, inputs_of)
        return self._walks[heads, inputs_of]

    def _depth_first(self, heads: Iterable[Entry], inputs_of: Callable[[SymbolNode], Sequence[Entry]]) -> list[int]:
        finished: dict[int, None] = {}
        open_nodes: set[int] = set()
        stack = [(-1, iter(heads))]
        while stack:
            index, remaining = stack[-1]
            entry = next(remaining, None)
            if entry is None:
                stack.pop()
                open_nodes.discard(index)
                finished[index] = None
            elif entry.node in open_nodes:
                name = self.nodes[entry.node].name
                raise InputError(f"{self.origin} has a cycle: node {name!r} depends on its own output")
            elif entry.node not in finished:
                open_nodes.add(entry.node)
                stack.append((entry.node, iter(inputs_of(self.nodes[entry.node]))))
        return list(finished)[:-1]


def parse_symbol(text: str | bytes, origin: str) -> Symbol:
    """Parse symbol JSON. `origin` names it in errors."""
    try:
        with needing_memory(origin):
            return _Reader(origin).symbol(_load_json(text, origin))
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply to be an MXNet symbol") from None


def _load_json(text: str | bytes, origin: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut_short = not error.doc[error.pos :].strip() or error.msg.startswith("Unterminated")
        cause = "it ends early; copy or download it again" if cut_short else error.msg
        raise InputError(f"{origin} is not valid JSON (line {error.lineno}, column {error.colno}): {cause}") from None
    except ValueError:
        raise InputError(f"{origin} is not JSON text in UTF-8; give the model's -symbol.json file") from None


@dataclass
class _Reader:
    origin: str
    mxnet_version: int = UNVERSIONED
    numpy_shapes: bool = False
    outputs_seen: int = 0
    outputs_skipped: int = 0

    def symbol(self, document: object) -> Symbol:
        settings = document.get("attrs") if isinstance(document, dict) else None
        self.mxnet_version = self.setting(settings, "mxnet_version", UNVERSIONED)
        self.numpy_shapes = bool(self.setting(settings, "is_np_shape", 0))
        return self.graph(document, depth=0)

    def invalid(self, problem: str) -> InputError:
        return InputError(f"{self.origin} is not a valid MXNet symbol: {problem}")

    def setting(self, settings: object, key: str, default: int) -> int:
        if not isinstance(settings, dict) or key not in settings:
            return default
        match settings[key]:
            case [str(), int(value)]:
                return value
        raise self.invalid(f'"{key}" must look like ["int", 1]')

    def graph(self, document: object, depth: int) -> Symbol:
        if depth > MAX_SUBGRAPH_DEPTH:
            raise self.invalid(f"subgraphs are nested more than {MAX_SUBGRAPH_DEPTH} deep")
        if not isinstance(document, dict) or not isinstance(document.get("nodes"), list):
            raise self.invalid('it has no list of "nodes"; give the model\'s -symbol.json file')
        count = len(document["nodes"])
        nodes = [self.node(saved, index, count, depth) for index, saved in enumerate(document["nodes"])]
        heads = self.entries(document.get("heads"), count, 'the "heads"')
        if not heads:
            raise self.invalid("it has no outputs")
        self.count_outputs(nodes, heads, document.get("node_row_ptr"))
        for node in nodes[:count]:
            saved_count, implied = IMPLIED_INPUTS.get(node.op, (0, ()))
            for role in implied if len(node.inputs) == saved_count else ():
                node.inputs.append(Entry(len(nodes)))
                nodes.append(SymbolNode("null", f"{node.name}_{role}" if node.name else role))
        symbol = Symbol(nodes, heads, self.mxnet_version, self.numpy_shapes, self.origin)
        symbol.walk(heads)
        return symbol

    def node(self, saved: object, index: int, count: int, depth: int) -> SymbolNode:
        if not isinstance(saved, dict) or not all(_is_text(saved.get(key)) for key in ("op", "name")):
            raise self.invalid(f'node {index} lacks its "op" or "name"')
        if max(len(saved["op"]), len(saved["name"])) > MAX_NAME_LENGTH:
            raise self.invalid(f"node {index} has a name of more than {MAX_NAME_LENGTH:,} characters")
        node = SymbolNode(canonical_name(saved["op"]), saved["name"])
        where = f"node {node.name!r}"
        if node.is_variable and not node.name and not depth:
            raise self.invalid(f"node {index} is a variable with no name")
        if not node.is_variable:
            node.inputs = self.entries(saved.get("inputs", []), count, f"the inputs of {where}")
        # MXNet 0.8 kept an op's settings under "param", and whatever the user attached under "attr".
        annotations_apart = "param" in saved and self.mxnet_version == UNVERSIONED
        for section in ("param", "attr", "attrs"):
            for key, value in self.strings(saved.get(section), where).items():
                is_hint = node.is_variable or (section == "attr" and annotations_apart) or _is_hidden(key)
                (node.hints if is_hint else node.attributes)[MISSPELT.get((node.op, key), key)] = value
        node.saved = {"op": RENAMED.get(saved["op"], saved["op"]), "attrs": dict(node.attributes)}
        if subgraphs := saved.get("subgraphs"):
            if not isinstance(subgraphs, list):
                raise self.invalid(f"the subgraphs of {where} are not a list")
            node.subgraphs = [self.graph(subgraph, depth + 1) for subgraph in subgraphs]
            node.saved["subgraphs"] = subgraphs
        old_flattening_axis = self.mxnet_version < _OPTIONAL_ARGMAX_AXIS and node.attributes.get("axis") == "-1"
        if old_flattening_axis and node.op in ("argmax", "argmin"):
            del node.attributes["axis"]
        return node

    def strings(self, section: object, where: str) -> dict[str, str]:
        if section is None:
            return {}
        if not isinstance(section, dict):
            raise self.invalid(f"the attributes of {where} are not an object")
        # MXNet writes only strings, but people who edit a file type 3, true and [3, 3].
        return {key: value if isinstance(value, str) else json.dumps(value) for key, value in section.items()}

    def entries(self, saved: object, count: int, where: str) -> list[Entry]:
        if not isinstance(saved, list):
            raise self.invalid(f"{where} are not a list")
        entries = []
        for reference in saved:
            match reference:
                case [int(node), int(output), *_] if 0 <= node < count and 0 <= output < MAX_COUNT:
                    entries.append(Entry(int(node), int(output)))
                case _:
                    raise self.invalid(f"{where} refer to {str(reference)[:40]}, which is no output of its nodes")
        return entries

    def count_outputs(self, nodes: list[SymbolNode], heads: list[Entry], offsets: object) -> None:
        # People who edit a file leave the offsets stale. MXNet ignores them, so they only add to what is in use.
        if isinstance(offsets, list) and len(offsets) == len(nodes) + 1 and all(type(at) is int for at in offsets):
            for node, start, stop in zip(nodes, offsets, offsets[1:], strict=False):
                if not node.is_variable and 1 < stop - start <= MAX_COUNT:
                    node.output_count = stop - start
        read = sorted({*heads, *(entry for node in nodes for entry in node.inputs)})
        for entry in read:
            producer = nodes[entry.node]
            if entry.output and producer.is_variable:
                raise self.invalid(f"variable {producer.name!r} has no output {entry.output}")
            producer.output_count = max(producer.output_count, entry.output + 1)
        self.outputs_seen += sum(node.output_count for node in nodes)
        if self.outputs_seen > MAX_OUTPUTS:
            raise InputError(f"{self.origin} has more than {MAX_OUTPUTS:,} node outputs, the limit for a symbol")
        # Every output before the last one that is read becomes a value, though it takes no room in the file.
        self.outputs_skipped += sum(last + 1 for last in dict(read).values()) - len(read)
        if self.outputs_skipped > MAX_COUNT:
            raise InputError(f"{self.origin} skips more than {MAX_COUNT:,} node outputs, the limit for a symbol")


def _is_hidden(key: str) -> bool:
    return key.endswith(_TRAINING_KEYS) or (key.startswith("__") and key.endswith("__"))


def _is_text(value: object) -> bool:
    # JSON can spell NUL and lone surrogates, which neither ONNX nor libmxnet can hold in a name.
    return isinstance(value, str) and not _UNSTORABLE.search(value)
