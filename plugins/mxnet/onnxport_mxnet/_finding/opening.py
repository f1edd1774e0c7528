"""Leads from a SOURCE, which may be an archive or lie inside one, to plain files."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onnxport import InputError
from onnxport_mxnet._finding.archives import ARCHIVE_ENDING, Unpacker, is_archive, may_hold_model
from onnxport_mxnet._finding.checkpoint import checkpoints_in, looks_like_checkpoint
from onnxport_mxnet._symbols.wording import listed


@dataclass
class Opened:
    """Where the model's files are, for as long as `opened` lasts."""

    path: Path
    scratch: Path | None = None
    archive: Path | None = None

    def shown(self, text: object) -> str:
        """`text` with each temporary path written as one through the archive, as in `model.tar.gz/net-symbol.json`."""
        if self.scratch is None or self.archive is None:
            return str(text)
        return str(text).replace(str(self.scratch / self.archive.name), str(self.archive))


def looks_like_model(source: Path) -> bool:
    try:
        return looks_like_checkpoint(source) or may_hold_model(_nearest_existing(source))
    except OSError:
        return False


def models_under(root: Path) -> Iterator[tuple[str, Path]]:
    """Each checkpoint or archive in a folder of any depth, with a relative name for its output."""
    for path, subfolders, _ in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        folder = Path(path)
        sources = checkpoints_in(folder)
        stems = {archive: ARCHIVE_ENDING.sub("", archive.name) for archive in _archives_in(folder)}
        uses = Counter(name.casefold() for name in (*sources, *stems.values()))
        sources |= {stem if uses[stem.casefold()] == 1 else archive.name: archive for archive, stem in stems.items()}
        for name, source in sources.items():
            yield (folder.relative_to(root) / name).as_posix(), source


@contextlib.contextmanager
def opened(source: Path) -> Iterator[Opened]:
    """Unpack what it takes into a temporary folder. A file that is mapped or open outlives that folder."""
    place = Opened(source)
    with contextlib.ExitStack() as cleanup:
        try:
            _descend(place, cleanup)
            yield place
        except InputError as error:
            raise InputError(place.shown(error)) from None
        except OSError as error:
            raise InputError(place.shown(f"cannot read {error.filename or source}: {error.strerror}")) from None


def _descend(place: Opened, cleanup: contextlib.ExitStack) -> None:
    unpacker = None
    while True:
        if is_archive(archive := _nearest_existing(place.path)):
            folder, inside = archive, place.path.relative_to(archive)
            if ".." in inside.parts:
                raise InputError(f"{place.path} leads into the archive {archive} and out again; leave out the '..'")
            if unpacker is None:
                scratch = tempfile.TemporaryDirectory(prefix="onnxport-", ignore_cleanup_errors=True)
                place.scratch, place.archive = Path(cleanup.enter_context(scratch)), archive
                unpacker, folder = Unpacker(archive), place.scratch / archive.name
            unpacker.unpack(archive, folder)
            place.path = folder / inside
        elif place.path.is_dir() and not checkpoints_in(place.path) and not Path(f"{place.path}-symbol.json").exists():
            inner = [source for _, source in models_under(place.path)] if unpacker else _archives_in(place.path)
            if len(inner) > 1:
                names = listed(sorted(source.relative_to(place.path).as_posix() for source in inner))
                raise InputError(f"{place.path} holds several models: {names}; give one as SOURCE, as in {min(inner)}")
            if not inner:
                return
            place.path = inner[0] if is_archive(inner[0]) else inner[0].parent
        else:
            return


def _nearest_existing(path: Path) -> Path:
    return next((each for each in (path, *path.parents) if each.exists()), path)


def _archives_in(folder: Path) -> list[Path]:
    """SageMaker's have no suffix. Files with other suffixes, such as a .pt or a .jar, are not opened."""
    files = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return [path for path in files if (not path.suffix or ARCHIVE_ENDING.search(path.name)) and may_hold_model(path)]
