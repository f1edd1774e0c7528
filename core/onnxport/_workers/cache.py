"""The user's cache of fetched libraries."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from onnxport._io.files import move
from onnxport._report.errors import NotVerifiedError

_PIP_OPTIONS = ("--no-deps", "--only-binary=:all:", "--no-input", "--disable-pip-version-check")

_logger = logging.getLogger("onnxport")


@dataclass(frozen=True)
class Download:
    """A library that is fetched once, to verify with."""

    title: str
    """Its name and version, for messages."""
    folder_name: str
    proof: str
    """A pattern for a file inside the folder, whose presence shows that no cache cleaner has emptied it."""
    alternative: str
    """What the user can do instead, as a clause that follows "or"."""

    @property
    def folder(self) -> Path:
        cache = Path(os.environ.get("ONNXPORT_CACHE_DIR") or platformdirs.user_cache_dir("onnxport"))
        return cache.expanduser().absolute() / self.folder_name

    def fetch(self, fill: Callable[[Path], object], *, offline: bool = False) -> Path:
        """The folder. The first time, `fill` gets an empty one to install into, which appears whole or not at all."""
        if self._is_there():
            return self.folder
        if offline or os.environ.get("ONNXPORT_OFFLINE", "").lower() not in ("", "0", "false", "no"):
            raise NotVerifiedError(
                f"{self.title} is not in {self.folder.parent}, and offline mode forbids downloading it. "
                f"Run once online, or {self.alternative}."
            )
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{self.folder}.lock"):
                if not self._is_there():
                    self._install(fill)
        except OSError as error:
            raise NotVerifiedError(
                f"Cannot install {self.title} into {self.folder}: {error.strerror or error}. "
                "Set ONNXPORT_CACHE_DIR to a writable folder with 400 MB free."
            ) from error
        return self.folder

    def pip(self, action: str, *arguments: str | Path, python: str = sys.executable) -> None:
        """Runs pip on wheels alone, so that the user's index, proxy and certificates apply, and nothing is built."""
        other = [] if python == sys.executable else ["--python", python]
        self.run("pip", [sys.executable, "-P", "-m", "pip", *other, action, *_PIP_OPTIONS, *arguments])

    def run(self, client: str, command: Sequence[str | Path]) -> None:
        """Runs a package manager, and turns its failure into one sentence."""
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
        )
        if result.returncode:
            reason = _reason(result.stderr) or f"exit status {result.returncode}"
            raise NotVerifiedError(
                f"{client} could not download {self.title}: {reason}. "
                f"Check the network and {client}'s index, or {self.alternative}."
            )

    def _is_there(self) -> bool:
        return any(self.folder.glob(self.proof))

    def _install(self, fill: Callable[[Path], object]) -> None:
        _logger.warning("Downloading %s to verify with. It is kept in %s for later runs.", self.title, self.folder)
        staging = Path(f"{self.folder}.partial")
        # A killed run leaves the first behind, and a cache cleaner may have emptied the second.
        for leftover in (staging, self.folder):
            shutil.rmtree(leftover, ignore_errors=True)
        staging.mkdir()
        try:
            fill(staging)
            move(staging, self.folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _reason(log: str) -> str:
    if "DO NOT MATCH THE HASHES" in log:
        return "the file on the index is not the official wheel (its hash differs)"
    lines = log.strip().splitlines() or [""]
    causes = [line for line in lines if line.startswith("ERROR: ") or "No matching version" in line]
    return (causes or lines)[-1].removeprefix("ERROR: ").rstrip(".")
