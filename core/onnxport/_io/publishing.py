"""Publishes a model, a folder of models or a set of files: whole or not at all, and one writer at a time."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import onnx
import onnx_ir as ir

from onnxport._io import folders
from onnxport._io.files import StrPath, beside, check_target, is_among, keep_mode, move, staging, writing
from onnxport._io.hidden import taking_turns
from onnxport._io.serialise import ModelWriter, data_file, streamed_weights
from onnxport._io.sharing import store_shared
from onnxport._model.bundle import Derived
from onnxport._model.errors import InputError

SHARED_DATA = "shared.data"


@contextlib.contextmanager
def saving(
    model: ir.Model, path: Path, external_data: bool | None = None, *, inputs: Iterable[StrPath] = ()
) -> Iterator[Path]:
    """Writes `model` to a staged path, to be tested there. It moves to `path` if the block ends well.

    Weights go to `PATH.data` if `external_data`, or if that is None and they do not fit in one file.
    None of `inputs` is replaced or removed, nor a data file that `model` reads.
    """
    inputs = [*inputs, *_files_read_by(model)]
    check_target(path, inputs)
    path = path.resolve() if path.is_symlink() else path
    writer = ModelWriter(model, external_data)
    if writer.external:
        check_target(data_file(path), inputs)
    with staging(path) as staged:
        with writing(path):
            writer.write(staged)
        yield staged
        with writing(path), taking_turns(path.parent):
            _replace_model(writer, staged, path, inputs)


def _files_read_by(model: ir.Model) -> set[StrPath]:
    return {weight.path for weight in streamed_weights(model).values() if isinstance(weight, ir.ExternalTensor)}


def _interim_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data.interim")


def _data_files(path: Path) -> set[Path]:
    """The data files that an export may have left for `path`. Earlier releases numbered the interim one."""
    ours = re.compile(re.escape(path.name) + r"(\.data(\.interim)?|\.[0-9a-f]{8}\.data)")
    return {file for file in path.parent.glob("*.data*") if ours.fullmatch(file.name) and file.is_file()}


def _refers_to(path: Path, data: Path) -> bool:
    """Searches the model's bytes for the reference. Parsing them could take gigabytes of memory."""
    if not path.is_file() or not path.stat().st_size:
        return False
    entries = [onnx.StringStringEntryProto(key="location", value=name) for name in (data.name, f"./{data.name}")]
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(onnx.TensorProto(external_data=[entry]).SerializeToString()) >= 0 for entry in entries)


def _replace_model(writer: ModelWriter, staged: Path, path: Path, inputs: Sequence[StrPath]) -> None:
    data = data_file(path)
    earlier = {file for file in _data_files(path) if _refers_to(path, file)}
    keep_mode(path, staged)
    try:
        if writer.external:
            keep_mode(data if data.exists() else path, data_file(staged))
            if data in earlier:
                check_target(_interim_file(path), inputs)
                _publish_interim(writer, staged, path)
            move(data_file(staged), data)
        move(staged, path)
    finally:
        if data in earlier:
            earlier.add(_interim_file(path))  # Ours, or that of an export which was killed.
        for file in earlier & _data_files(path):
            with contextlib.suppress(OSError):  # The model is in place, so a file that stays is no failure.
                if not is_among(file, inputs) and not _refers_to(path, file):
                    file.unlink()


def _publish_interim(writer: ModelWriter, staged: Path, path: Path) -> None:
    """Publishes the new model with its weights under another name, so that no graph reads `PATH.data` as it changes.

    That takes a copy: `onnx.load` refuses links, and a rename would take the weights from under the graph.
    """
    graph, weights = staged.with_name(f"{staged.name}.interim"), _interim_file(staged)
    shutil.copyfile(data_file(staged), weights)
    writer.write_graph(graph, weights.name)
    keep_mode(data_file(staged), weights)
    keep_mode(staged, graph)
    move(weights, _interim_file(path))
    move(graph, path)


def move_together(files: Sequence[Path], targets: Sequence[Path]) -> None:
    """The first file names the model. It leaves first and arrives last, so that old and new files never pair up."""
    pairs = [(file, target.resolve()) for file, target in zip(files, targets, strict=True)]
    if not pairs:
        return
    with writing(targets[0]), taking_turns(pairs[0][1].parent), contextlib.ExitStack() as undo:
        for file, target in pairs:
            check_target(target)
            keep_mode(target, file)
        in_the_way = [(file, target) for file, target in pairs if target.exists() and len(pairs) > 1]
        departures = [(target, file.with_name(f"earlier {file.name}")) for file, target in in_the_way]
        for old, new in (*departures, *reversed(pairs)):
            with writing(new if old in files else old):
                move(old, new)
            undo.callback(new.replace, old)
        undo.pop_all()


def check_folder(folder: Path, inputs: Iterable[StrPath] = ()) -> None:
    """Raises unless `folder` is new, is empty, or holds only what its manifest lists and none of `inputs`."""
    parent = Path(os.path.realpath(folder)).parent
    with writing(folder):
        if not parent.is_dir():
            raise InputError(f"cannot write '{folder}': the folder '{parent}' does not exist; create it first")
        with taking_turns(parent):
            folders.check_replaceable(folder, inputs)


@dataclass(frozen=True)
class Layout:
    for_hub: bool = False
    """Whether each model has all its weights to itself, with any data file under a hub's name for it."""
    derived: Derived | None = None
    source: str | None = None
    """A fingerprint of the source model."""
    variants: Collection[str] = ()
    """The models that stay in the folder, if an export of the same source wrote them."""

    def data_name(self, model: str) -> str:
        return f"{model}_data" if self.for_hub else f"{model}.data"


@contextlib.contextmanager
def saving_folder(
    models: Mapping[str, ir.Model],
    side_files: Mapping[str, bytes | Path],
    folder: Path,
    external_data: bool | None = None,
    layout: Layout | None = None,
) -> Iterator[Path]:
    """Writes a staged folder, to be tested there. It takes the place of `folder` if the block ends well.

    Keys are relative POSIX paths. Unless `external_data` is False, the weights that several models of one directory
    have in common go to `shared.data` there. The others are stored as `saving` stores them.
    """
    layout = layout or Layout()
    is_shared = external_data is not False and not layout.for_hub
    directories: dict[PurePosixPath, dict[str, ir.Model]] = {}
    for name, model in models.items():
        directories.setdefault(PurePosixPath(name).parent, {})[name] = model
    data_names = [*map(layout.data_name, models), *(str(each / SHARED_DATA) for each in directories)]
    folders.check_names([folders.MANIFEST, *models, *side_files, *(data_names if external_data is not False else ())])
    inputs: list[StrPath] = [source for source in side_files.values() if isinstance(source, Path)]
    inputs += [file for model in models.values() for file in _files_read_by(model)]
    check_folder(folder, inputs)
    target = folder.resolve()
    with beside(target) as staged:
        with writing(folder):
            staged.mkdir()
            for name, source in side_files.items():
                _write_side_file(source, staged / name)
            for directory, neighbours in directories.items():
                (staged / directory).mkdir(parents=True, exist_ok=True)
                shared = store_shared(neighbours, staged / directory / SHARED_DATA) if is_shared else {}
                for name, model in neighbours.items():
                    writer = ModelWriter(model, external_data, shared.get(name))
                    writer.write(staged / name, staged / layout.data_name(name))
            _keep_variants(layout, target, staged)
            derived = layout.derived(staged, models) if layout.derived else {}
            folders.check_names([folders.MANIFEST, *models, *side_files, *derived])
            for name, content in derived.items():
                _write_side_file(content, staged / name)
            folders.write_manifest(staged, layout.source)
        yield staged
        with writing(folder), taking_turns(target.parent):
            folders.check_replaceable(folder, inputs)
            folders.swap_in(staged, target)


def _keep_variants(layout: Layout, folder: Path, staged: Path) -> None:
    with taking_turns(folder.parent):
        if layout.source and folders.is_export_of(folder, layout.source):
            for name in (*layout.variants, *map(layout.data_name, layout.variants)):
                if (folder / name).is_file():
                    shutil.copyfile(folder / name, staged / name)


def _write_side_file(source: bytes | Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, bytes):
        path.write_bytes(source)
    elif source.is_file() and os.access(source, os.R_OK):
        shutil.copyfile(source, path)
    else:
        raise InputError(f"cannot read '{source}', which belongs beside the model; check that the file is there")
