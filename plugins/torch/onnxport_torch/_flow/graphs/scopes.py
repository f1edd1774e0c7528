"""The regions of a flat graph, and the part of one that each node belongs to."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import fx

SCOPE, CROSSING = "onnxport.scope", "onnxport.crossing"


@dataclass(eq=False)
class Scope:
    """The main graph, a side of a branch, or the body of a loop."""

    region: Region | None = None

    def lineage(self) -> list[Scope]:
        return [self, *(self.region.outer.lineage() if self.region else ())]

    def sees(self, other: Scope) -> bool:
        return other in self.lineage()

    @property
    def loop(self) -> Region | None:
        """The innermost loop around it."""
        return next((scope.region for scope in self.lineage() if scope.region and scope.region.is_loop), None)


@dataclass(eq=False)
class Region:
    outer: Scope
    is_loop: bool
    controls: list[fx.Node]
    """A branch's condition. A loop's count, its first condition, and its condition after each pass."""
    meta: dict[str, object]
    parts: list[Scope] = field(init=False)
    index: fx.Node | None = None
    results: list[fx.Node] = field(default_factory=list)
    """Nodes that take a value from each side, or a carried value and what becomes of it."""

    def __post_init__(self) -> None:
        self.parts = [Scope(self) for _ in range(1 if self.is_loop else 2)]


def crossing(*sources: object) -> None:
    """The target of a node that crosses a region's border. Its `meta[CROSSING]` has its role and its region."""


def scope_of(node: fx.Node) -> Scope:
    scope: Scope = node.meta[SCOPE]
    return scope
