"""Which translator, from which plugin, handles each op."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxport._model.errors import PluginError
from onnxport._model.translator import Translator

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True)
class Entry:
    translator: Translator
    plugin: str

    @property
    def rank(self) -> int:
        return 0 if self.translator.refusal else 2 if self.translator.override else 1


class Registry:
    def __init__(self, framework: str, entries: Iterable[Entry]) -> None:
        self.framework = framework
        self.entries: dict[str, Entry] = {}
        self.overridden: dict[str, Entry] = {}
        for entry in sorted(entries, key=lambda entry: entry.rank):
            for op in entry.translator.ops:
                self._add(op.removeprefix(f"{framework}::"), entry)

    def _add(self, op: str, entry: Entry) -> None:
        if (
            (earlier := self.entries.get(op))
            and earlier.rank
            and earlier.translator.function is not entry.translator.function
        ):
            if earlier.rank == entry.rank:
                remedy = (
                    "remove one" if entry.translator.override else "to replace one, pass override=True to @translates"
                )
                raise PluginError(f"both '{earlier.plugin}' and '{entry.plugin}' translate {op}; {remedy}")
            self.overridden[op] = earlier
        self.entries[op] = entry

    def op_name(self, node: ir.Node) -> str:
        name = node.op_type if node.domain == self.framework else f"{node.domain or 'onnx'}::{node.op_type}"
        return f"{name}.{node.overload}" if node.overload else name

    def find(self, node: ir.Node) -> Entry | None:
        """The translator of the node's overload, or else of all overloads; an override beats either."""
        name = self.op_name(node)
        names = (name, name.removesuffix(f".{node.overload}"))
        found = [self.entries[name] for name in names if name in self.entries]
        return max(found, key=lambda entry: entry.translator.override, default=None)
