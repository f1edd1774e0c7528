"""Finds the symbol file and the params file that a SOURCE stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnxport import InputError
from onnxport_mxnet._formats.files import DJL_MAGIC, holds_weights
from onnxport_mxnet._symbols.wording import listed, suggestion

_SYMBOL_ENDING = re.compile(r"([-_.]symbol)?\.json$", re.IGNORECASE)
_PARAMS_NAME = re.compile(r"(?P<prefix>.*?)(-(?P<epoch>[0-9]+))?\.params(\.best)?", re.IGNORECASE | re.DOTALL)
# SageMaker and Sockeye save these beside a symbol.json.
_BARE_PARAMS_NAME = re.compile(r"params(\.best|\.(?P<epoch>[0-9]+))?")
_GLUONTS_NETWORK = "prediction_net-network.json"


@dataclass(frozen=True)
class Checkpoint:
    symbol: Path
    """It is also the params file, if DJL saved both in one."""
    params: Path | None
    remark: str = ""
    """Why there is no params file, or why this one was taken although its name does not pair."""


def looks_like_checkpoint(source: str | os.PathLike[str]) -> bool:
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            return any(path.glob("*symbol.json")) or bool(_params_in(path))
        return path.suffix.lower() == ".json" or _is_named_as_params(path) or Path(f"{path}-symbol.json").exists()
    except OSError:
        return False


def find_checkpoint(source: Path, params: Path | None, epoch: int | None, *, find_params: bool = True) -> Checkpoint:
    """Resolve a symbol file, a params file, a prefix or a folder. Where there is a choice, the user must make it."""
    if params is not None and epoch is not None:
        raise InputError("--params and --epoch both choose the weights; give only one of them")
    try:
        source = _existing(source)
        if source.is_dir():
            if params is None and find_params and not _symbols_in(source) and _saved_by_djl(source):
                params = _only_params(source, _saved_by_djl(source), epoch).params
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
    raise InputError(
        f"{source} does not exist; {hint or 'give a symbol file, a params file, a prefix, a folder or an archive'}"
    )


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _is_params_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".params" or (suffix != ".json" and path.is_file() and holds_weights(_head(path)))


def _is_named_as_params(path: Path) -> bool:
    return bool(_PARAMS_NAME.fullmatch(path.name) or (_BARE_PARAMS_NAME.fullmatch(path.name) and _is_params_file(path)))


def _saved_by_djl(folder: Path) -> list[Path]:
    return [params for params in _params_in(folder) if _head(params).startswith(DJL_MAGIC)]


def _files_in(folder: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    # macOS leaves a "._NAME" beside each file in archives and on shared drives.
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith("._") and wanted(path) and path.is_file()
    )


def _params_in(folder: Path) -> list[Path]:
    return _files_in(folder, _is_named_as_params)


def _symbols_in(folder: Path) -> list[Path]:
    return [
        path
        for path in _files_in(folder, lambda path: path.suffix.lower() == ".json" and path.name != _GLUONTS_NETWORK)
        if path.name.lower().endswith("symbol.json") or re.search(rb'nodes"', _head(path).replace(b"\0", b""))
    ]


def _prefix_and_epoch(params: Path) -> tuple[str, int | None]:
    if bare := _BARE_PARAMS_NAME.fullmatch(params.name):
        return "symbol", int(bare["epoch"]) if bare["epoch"] else None
    match = _PARAMS_NAME.fullmatch(params.name)
    if match is None:
        return params.stem, None
    return match["prefix"], int(match["epoch"]) if match["epoch"] else None


def _pairs(symbol: Path, params: Path) -> bool:
    return _SYMBOL_ENDING.sub("", symbol.name) in (_prefix_and_epoch(params)[0], params.stem)


def _only_symbol(folder: Path, symbols: list[Path]) -> Path:
    if not symbols and (folder / _GLUONTS_NETWORK).exists():
        raise InputError(
            f"{folder} is a GluonTS predictor that was saved without its graph; where GluonTS is installed, save one "
            "with Predictor.deserialize(Path(FOLDER)).as_symbol_block_predictor(dataset=DATASET)"
            ".serialize(Path(NEW_FOLDER)), and export the new folder"
        )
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
    paired = [symbol for symbol in symbols if _pairs(symbol, params)]
    if not paired and params.is_file() and _head(params).startswith(DJL_MAGIC):
        return params
    return _only_symbol(folder, paired or symbols)


def _params_for(symbol: Path, epoch: int | None) -> Checkpoint:
    nearby = _params_in(symbol.parent)
    if paired := [params for params in nearby if _pairs(symbol, params)]:
        return _only_params(symbol, paired, epoch)
    others = [other for other in _symbols_in(symbol.parent) if other.name != symbol.name]
    choices = _of_epoch(symbol, [each for each in nearby if not any(_pairs(other, each) for other in others)], epoch)
    if len(choices) == 1 and not others:
        return Checkpoint(symbol, choices[0], f"The weights are from {choices[0].name}, the only match in the folder.")
    if choices:
        names = listed(params.name for params in choices)
        return Checkpoint(symbol, None, f"no params file pairs with its name; choose one with --params: {names}")
    return Checkpoint(symbol, None, "there is no params file beside it; give one with --params")


def _only_params(symbol: Path, candidates: list[Path], epoch: int | None) -> Checkpoint:
    choices = _of_epoch(symbol, candidates, epoch)
    if len(choices) == 1:
        return Checkpoint(symbol, choices[0])
    if len(best := [params for params in choices if params.suffix == ".best"]) == 1:
        return Checkpoint(symbol, best[0], f"The weights are from {best[0].name}; choose others with --epoch.")
    names = listed(params.name for params in choices)
    raise InputError(f"{symbol} has several params files: {names}; choose one with --epoch or --params")


def _of_epoch(symbol: Path, candidates: list[Path], epoch: int | None) -> list[Path]:
    choices = [params for params in candidates if epoch in (None, _prefix_and_epoch(params)[1])]
    if epoch is not None and not choices:
        names = listed(params.name for params in candidates)
        raise InputError(f"{symbol} has no params for epoch {epoch}; the params files beside it are: {names or 'none'}")
    return choices


def checkpoints_in(folder: Path) -> dict[str, Path]:
    """Each checkpoint's name and source. Params with no symbol beside them count too, so that they get their error."""
    symbols = {_SYMBOL_ENDING.sub("", symbol.name): symbol for symbol in _symbols_in(folder)}
    prefixes = {params: _prefix_and_epoch(params)[0] for params in _params_in(folder)}
    # Where a symbol lacks params of its name, stray ones may be meant for it.
    if symbols.keys() <= {*prefixes.values(), *(params.stem for params in prefixes)}:
        symbols = {prefix: params for params, prefix in prefixes.items() if params.stem not in symbols} | symbols
    return {prefix or "model": source for prefix, source in symbols.items()}
