"""What cannot be exported, and the line that does it."""

from __future__ import annotations

import linecache
from dataclasses import dataclass
from pathlib import Path

IN_PLAIN_SOURCE = (
    "decide with an if statement, in a function whose source file can be read; "
    "generators, properties and functions with global or nonlocal are run as they are"
)


@dataclass(frozen=True)
class Site:
    """A place in the model's source."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {linecache.getline(self.file, self.line).strip()}"

    @property
    def brief(self) -> str:
        """Without the file's folder, for reports, which get passed on."""
        return Path(self.file).name + str(self).removeprefix(self.file)


class RefusalError(Exception):
    """`feature` names what the model does. `sites` are the branches that might be joined later to avoid it."""

    def __init__(self, feature: str, advice: str, sites: tuple[Site, ...] = (), place: object = None) -> None:
        super().__init__(feature)
        self.feature, self.advice, self.sites = feature, advice, sites
        self.place = place or next(iter(sites), None)
        """The line to blame, if not the one that was running."""
