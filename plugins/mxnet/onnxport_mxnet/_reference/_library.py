"""Finding libmxnet: one that the user names or has installed, or the official wheel in the user's cache."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import re
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxport import InputError, NotVerifiedError
from onnxport.workers import Download

LIBRARY_VARIABLE = "ONNXPORT_MXNET_LIBRARY"
MXNET_1, MXNET_2 = "1.9.1", "2.0.0b1"

# SHA-256 of each official wheel, by version and platform.
WHEEL_HASHES = {
    (MXNET_1, "linux-x86_64"): "65d5dac162c87a14d138d888b54494d515036d9047ae804ff51f770bd02197a6",
    (MXNET_1, "linux-aarch64"): "5e51a0c05d99f8f1b3b5e7c02170be57af2e6edb3ad9af2cb9551ace3e22942c",
    (MXNET_1, "darwin-x86_64"): "73c045f65ad05fe9ca3c4202e10471703b57231f8ac8b05d973ec2ab362178fb",
    (MXNET_2, "linux-x86_64"): "d2051cf48c5af66831b85c6e360fde42d80f6b14f31974873101c362edb3b77c",
    (MXNET_2, "darwin-x86_64"): "a5d44704e43f15cc3d5cc363dcd998b05f6c69ff57ed9891568a217b68cef237",
}

# The usual source of each system library that a wheel needs and does not bring.
_SYSTEM_PACKAGES = {
    "libgomp": "the package libgomp1 (Debian, Ubuntu) or libgomp (Fedora, conda)",
    "libquadmath": "the package libquadmath0 (Debian, Ubuntu) or libquadmath (Fedora)",
    "libstdc++": "the package libstdc++6 (Debian, Ubuntu) or libstdc++ (Fedora)",
    "libz": "the package zlib1g (Debian, Ubuntu) or zlib (Fedora, conda)",
    "libopenblas": "the package libopenblas0 (Debian, Ubuntu) or openblas (Fedora, conda)",
    "libarmpl": "Arm Performance Libraries",
}
_FILE_NAMES = ("libmxnet.so", "libmxnet.dylib")


@dataclass(frozen=True)
class Library:
    path: Path
    version: str | None
    """The version of the wheel that it came in, if it came in one."""

    def is_like(self, version: str) -> bool:
        return self.version is None or self.version.partition(".")[0] == version.partition(".")[0]


def named_libraries(option: str | os.PathLike[str] | None) -> list[Library]:
    """Return the libraries in the option or else the environment: files or their folders, separated as in PATH."""
    names = os.fspath(option or os.environ.get(LIBRARY_VARIABLE, ""))
    libraries = []
    for name in filter(None, names.split(os.pathsep)):
        path = Path(name).expanduser().absolute()
        library = _describe(path) if path.is_file() else _find_in([path, path / "mxnet"])
        if library is None:
            raise InputError(
                f"There is no MXNet library at {name}{'' if option else f' (from {LIBRARY_VARIABLE})'}. "
                "Name libmxnet.so or the folder that holds it."
            )
        libraries.append(library)
    return libraries


def installed_library() -> Library | None:
    """Return the library of an `mxnet` package, without importing it: that fails beside numpy 1.24 and newer."""
    spec = importlib.util.find_spec("mxnet")
    return _find_in([Path(folder) for folder in spec.submodule_search_locations or ()]) if spec else None


def cached_library(version: str) -> Library | None:
    return _find_in([_download(version).folder / "mxnet"])


def official_library(version: str, *, offline: bool = False) -> Library:
    """Return the library of the official wheel, which is installed into the cache the first time."""
    if library := cached_library(version):
        return library
    if (version, _platform()) not in WHEEL_HASHES:
        raise NotVerifiedError(
            f"MXNet {version} has no official build for {_platform()}. "
            f"Set {LIBRARY_VARIABLE} to a libmxnet of your own, or verify on Linux x86-64."
        )
    _download(version).fetch(lambda folder: _unpack_wheel(version, folder), offline=offline)
    library = cached_library(version)
    assert library is not None, "every pinned wheel holds the library"
    return library


def explain_load_failure(library: Path, error: str) -> str:
    missing = re.search(r"([^\s/]+): cannot open shared object file|Library not loaded: (?:\S*/)?(\S+)", error)
    name = missing and (missing[1] or missing[2])
    if not name or name == library.name:
        return f"Cannot load {library} as MXNet: {error.removeprefix(f'{library}: ')}"
    sources = (source for prefix, source in _SYSTEM_PACKAGES.items() if re.match(rf"{re.escape(prefix)}[._-]", name))
    source = next(sources, "the package that provides it")
    return f"MXNet ({library}) needs the system library {name}, which is missing. Install {source}."


def _download(version: str) -> Download:
    alternative = f"set {LIBRARY_VARIABLE} to a libmxnet of your own"
    return Download(f"MXNet {version}", f"mxnet-{version}-{_platform()}", "mxnet/libmxnet.*", alternative)


def _unpack_wheel(version: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text(f"mxnet=={version} --hash=sha256:{WHEEL_HASHES[version, _platform()]}\n")
        _download(version).pip("download", "--require-hashes", "-r", requirements, "-d", scratch)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(folder)


def _platform() -> str:
    return f"{sys.platform}-{platform.machine()}"


def _find_in(folders: Sequence[Path]) -> Library | None:
    paths = (folder / name for folder in folders for name in _FILE_NAMES)
    return next((_describe(path) for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 - never raises


def _describe(path: Path) -> Library:
    # GPU builds are distributions with other names, such as mxnet_cu112.
    records = map(importlib.metadata.Distribution.at, path.parent.parent.glob("mxnet*.dist-info"))
    versions = (record.version for record in records if f"mxnet/{path.name}," in (record.read_text("RECORD") or ""))
    return Library(path, next(versions, None))
