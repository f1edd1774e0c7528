"""Finds the symbol file and the params file that a SOURCE stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onnxport import InputError
from onnxport_mxnet._formats.files import holds_weights
from onnxport_mxnet._symbols.wording import listed, suggestion

_SYMBOL_ENDING = re.compile(r"([-_.]symbol)?\.json$", re.IGNORECASE)
_PARAMS_NAME = re.compile(r"(?P<prefix>.*?)(-(?P<epoch>[0-9]+))?\.params", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Checkpoint:
    symbol: Path
    params: Path | None
    remark: str = ""
    """Why there is no params file, or why this one was taken although its name does not pair."""


def looks_like_checkpoint(source: str | os.PathLike[str]) -> bool:
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            return any(path.glob("*-symbol.json")) or bool(_params_in(path))
        return path.suffix.lower() in (".json", ".params") or Path(f"{path}-symbol.json").exists()
    except OSError:
        return False


def find_checkpoint(source: Path, params: Path | None, epoch: int | None, *, find_params: bool = True) -> Checkpoint:
    """Resolve a symbol file, a params file, a prefix or a folder. Where there is a choice, the user must make it."""
    if params is not None and epoch is not None:
        raise InputError("--params and --epoch both choose the weights; give only one of them")
    try:
        source = _existing(source)
        if source.is_dir():
            symbol = _symbol_for(params, source) if params else _only_symbol(source, _symbols_in(source))
        elif not _is_params_file(source):
            symbol = source
        elif params is not None or not find_params:
            raise InputError(f"{source} is a params file where the symbol is expected; are the two swapped?")
        elif epoch not in (None, _prefix_and_epoch(source)[1]):
            raise InputError(f"{source} is not epoch {epoch}; leave out --epoch, or give the symbol file")
        else:
            symbol, params = _symbol_for(source, source.parent), source
        return _params_for(symbol, epoch) if params is None and find_params else Checkpoint(symbol, params)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from None


def _existing(source: Path) -> Path:
    if source.is_file() or (source.is_dir() and _symbols_in(source)):
        return source
    for ending in ("-symbol.json", "symbol.json", ".json", ".params", "-0000.params", ""):
        if (path := Path(f"{source}{ending}")).exists():
            return path
    if not source.parent.is_dir():
        raise InputError(f"{source} does not exist: there is no folder {source.parent}")
    hint = suggestion(source.name, [path.name for path in _symbols_in(source.parent) + _params_in(source.parent)])
    raise InputError(f"{source} does not exist; {hint or 'give a symbol file, a params file, a prefix or a folder'}")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _is_params_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".params" or (
        suffix in (".npz", ".nd", ".bin", "") and path.is_file() and holds_weights(_head(path))
    )


def _files_in(folder: Path, suffix: str) -> list[Path]:
    # macOS leaves a "._NAME" beside each file in archives and on shared drives.
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() == suffix and not path.name.startswith("._") and path.is_file()
    )


def _params_in(folder: Path) -> list[Path]:
    return _files_in(folder, ".params")


def _symbols_in(folder: Path) -> list[Path]:
    return [
        path
        for path in _files_in(folder, ".json")
        if path.name.lower().endswith("symbol.json") or re.search(rb'nodes"', _head(path).replace(b"\0", b""))
    ]


def _prefix_and_epoch(params: Path) -> tuple[str, int | None]:
    match = _PARAMS_NAME.fullmatch(params.name)
    if match is None:
        return params.stem, None
    return match["prefix"], int(match["epoch"]) if match["epoch"] else None


def _pairs(symbol: Path, params: Path) -> bool:
    return _SYMBOL_ENDING.sub("", symbol.name) in (_prefix_and_epoch(params)[0], params.stem)


def _only_symbol(folder: Path, symbols: list[Path]) -> Path:
    if not symbols:
        raise InputError(
            f"{folder} has no symbol file (*-symbol.json), and weights alone do not describe a network; "
            "give the symbol as SOURCE and the weights with --params, or write both with Gluon's net.export()"
        )
    if len(symbols) > 1:
        raise InputError(f"{folder} has several symbols: {listed(path.name for path in symbols)}; give one as SOURCE")
    return symbols[0]


def _symbol_for(params: Path, folder: Path) -> Path:
    symbols = _symbols_in(folder)
    return _only_symbol(folder, [symbol for symbol in symbols if _pairs(symbol, params)] or symbols)


def _params_for(symbol: Path, epoch: int | None) -> Checkpoint:
    folder = symbol.parent
    nearby = _params_in(folder)
    choices = paired = [params for params in nearby if _pairs(symbol, params)]
    others = [] if paired else [other for other in _symbols_in(folder) if other.name != symbol.name]
    if not paired:
        choices = [params for params in nearby if not any(_pairs(other, params) for other in others)]
    names = listed(params.name for params in choices)
    if epoch is not None:
        choices = [params for params in choices if _prefix_and_epoch(params)[1] == epoch]
        if not choices:
            raise InputError(f"{symbol} has no params for epoch {epoch}; beside it there is {names or 'none'}")
    if len(choices) == 1 and paired:
        return Checkpoint(symbol, choices[0])
    if len(choices) == 1 and not others:
        return Checkpoint(symbol, choices[0], f"The weights are from {choices[0].name}, the only match in the folder.")
    if paired:
        raise InputError(f"{symbol} has several params files: {names}; choose one with --epoch or --params")
    if choices:
        return Checkpoint(symbol, None, f"no params file pairs with its name; choose one with --params: {names}")
    return Checkpoint(symbol, None, "there is no params file beside it; give one with --params")


def checkpoints_under(root: Path) -> Iterator[tuple[str, Path]]:
    """Each checkpoint's name and source. Params with no symbol beside them count too, so that they get their error."""
    for path, subfolders, _ in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        folder = Path(path)
        symbols = {_SYMBOL_ENDING.sub("", symbol.name): symbol for symbol in _symbols_in(folder)}
        prefixes = {params: _prefix_and_epoch(params)[0] for params in _params_in(folder)}
        # Where a symbol lacks params of its name, stray ones may be meant for it.
        if symbols.keys() <= {*prefixes.values(), *(params.stem for params in prefixes)}:
            symbols = {prefix: params for params, prefix in prefixes.items() if params.stem not in symbols} | symbols
        for prefix, source in symbols.items():
            yield (folder.relative_to(root) / (prefix or "model")).as_posix(), source
