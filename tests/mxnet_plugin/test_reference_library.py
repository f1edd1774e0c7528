"""Finding and installing libmxnet. pip sees only a folder of wheels that each test makes."""

import contextlib
import hashlib
import os
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from onnxport import InputError, NotVerifiedError
from onnxport_mxnet._reference import _library, open_reference
from tests.mxnet_plugin.symbols import node, symbol_json

PAYLOAD = b"only unpacked, never loaded"


def run_relu(**options):
    with contextlib.closing(open_reference(symbol_json(node("relu", "x")), {}, ["x"], **options)) as reference:
        assert reference.run({"x": np.array([-1, 2], np.float32)})[0].tolist() == [0, 2]
        return reference.description


@pytest.fixture(scope="module")
def real():
    return _library.official_library(_library.MXNET_1).path


@pytest.fixture
def cache(real, tmp_path, monkeypatch):
    """An empty cache, and an empty folder of wheels as pip's only source."""
    (tmp_path / "wheels").mkdir()
    for name in [name for name in os.environ if name.startswith(("PIP_", "ONNXPORT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("ONNXPORT_CACHE_DIR", str(tmp_path / "my caché"))
    return tmp_path / "my caché"


@pytest.fixture
def wheel_hash(cache, tmp_path):
    path = tmp_path / "wheels" / "mxnet-1.9.1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("mxnet/libmxnet.so", PAYLOAD)
        wheel.writestr("mxnet-1.9.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mxnet\nVersion: 1.9.1\n")
        wheel.writestr("mxnet-1.9.1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr("mxnet-1.9.1.dist-info/RECORD", "mxnet/libmxnet.so,,\n")
    return hashlib.sha256(path.read_bytes()).hexdigest()


def folders_in(cache):
    return [path.name for path in cache.iterdir() if path.is_dir()]


def test_concurrent_runs_install_once_over_an_interrupted_install(cache, wheel_hash, monkeypatch, caplog):
    monkeypatch.setitem(_library.WHEEL_HASHES, ("1.9.1", _library._platform()), wheel_hash)
    folder = _library._download("1.9.1").folder
    (cache / f"{folder.name}.partial" / "unpacked" / "half").mkdir(parents=True)
    with ThreadPoolExecutor(3) as pool:
        (library,) = set(pool.map(_library.official_library, ["1.9.1"] * 3))
    assert (library.version, library.path.read_bytes()) == ("1.9.1", PAYLOAD)
    assert folders_in(cache) == [folder.name] and not (folder / "half").exists()
    assert caplog.text.count("Downloading MXNet 1.9.1") == 1
    assert _library.official_library("1.9.1", offline=True) == library


def test_a_wheel_with_another_hash_is_refused(cache, wheel_hash):
    with pytest.raises(NotVerifiedError, match="not the official wheel"):
        run_relu()
    assert not folders_in(cache)


def test_an_index_without_the_wheel(cache):
    with pytest.raises(NotVerifiedError, match=r"pip could not download MXNet 1\.9\.1: No matching distribution"):
        run_relu()


def test_offline_never_downloads(cache, monkeypatch):
    with pytest.raises(NotVerifiedError, match="offline"):
        run_relu(offline=True)
    monkeypatch.setenv("ONNXPORT_OFFLINE", "1")
    with pytest.raises(NotVerifiedError, match="offline"):
        run_relu()
    assert not cache.exists()


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file")
    with pytest.raises(NotVerifiedError, match="Set ONNXPORT_CACHE_DIR"):
        run_relu()


def test_a_platform_without_a_wheel(cache, monkeypatch):
    monkeypatch.setattr(_library, "_platform", lambda: "darwin-arm64")
    with pytest.raises(NotVerifiedError, match="no official build for darwin-arm64"):
        run_relu()


def test_a_named_library(cache, real, monkeypatch):
    assert run_relu(library=real) == "MXNet 1.9.1"
    monkeypatch.setenv("ONNXPORT_MXNET_LIBRARY", str(real.parent))
    assert run_relu() == "MXNet 1.9.1"


def test_a_named_library_that_is_missing_or_no_library(cache, tmp_path):
    with pytest.raises(InputError, match="no MXNet library at"):
        run_relu(library=tmp_path / "absent.so")
    (tmp_path / "libmxnet.so").write_text("text")
    with pytest.raises(NotVerifiedError, match=r"Cannot load .*libmxnet\.so as MXNet"):
        run_relu(library=tmp_path)


def test_an_installed_package_is_used_and_not_imported(cache, real, monkeypatch):
    monkeypatch.syspath_prepend(real.parent.parent)
    assert run_relu(offline=True) == "MXNet 1.9.1"
    assert "mxnet" not in sys.modules


@pytest.mark.skipif(_library._platform() != "linux-x86_64", reason="depends on what this wheel links to")
def test_a_missing_system_library_is_named(cache, real, tmp_path):
    # The library looks for OpenBLAS in its own folder, and this copy of it asks for one that no system has.
    copy = tmp_path / "libmxnet.so"
    copy.write_bytes(real.read_bytes().replace(b"libopenblas.so.0\0", b"libopenblas.so.X\0"))
    with pytest.raises(NotVerifiedError, match=r"system library libopenblas\.so\.X.*package libopenblas0"):
        run_relu(library=copy)
    copy.unlink()
