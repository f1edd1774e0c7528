import gzip
import io
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from onnxport import InputError
from onnxport_mxnet._formats.params import read_params
from tests.mxnet_plugin.checkpoints import DIGITS_SYMBOL, fixture, old_params, written_by

COUNTING = np.arange(6).reshape(2, 3)
SPARSE = np.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]], "float32")
DTYPES = ["float32", "float64", "float16", "bfloat16", "uint8", "int8", "int32", "int64"]
ARRAYS = {dtype: COUNTING.astype(dtype) for dtype in DTYPES}
ARRAYS |= {"row_sparse": SPARSE, "csr": SPARSE, "row_sparse_zeros": SPARSE * 0, "csr_zeros": SPARSE * 0}
NUMPY_ARRAYS = {"scalar": np.array(7, "float32"), "empty": np.zeros((0, 3), "float32"), "bool": COUNTING > 2}
WEIGHTS = {"arg:poids é": SPARSE, "aux:mean": SPARSE[1]}


def zipped(name, content=b"text"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


def with_wrong_checksum(archive):
    at = archive.rindex(b"PK\1\2") + 16
    return archive[:at] + bytes(4) + archive[at + 4 :]


def read(folder, content):
    path = folder / "model.params"
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    return {name: tensor.numpy() for name, tensor in read_params(path).items()}


GOOD = {
    "legacy": (old_params(WEIGHTS), WEIGHTS),
    "v1": (old_params(WEIGHTS, "v1"), WEIGHTS),
    "v2": (fixture("v2"), ARRAYS),
    "v3": (fixture("v3"), NUMPY_ARRAYS),
    "npz": (fixture("npz"), ARRAYS | NUMPY_ARRAYS),
    "compressed": (written_by(np.savez_compressed, **WEIGHTS), WEIGHTS),
    "other layouts": (
        written_by(np.savez, a=np.asfortranarray(SPARSE), b=SPARSE.astype(">f4")),
        {"a": SPARSE, "b": SPARSE},
    ),
    "no arrays": (old_params({}), {}),
    "empty npz": (written_by(np.savez), {}),
}


@pytest.mark.parametrize(("content", "expected"), GOOD.values(), ids=GOOD)
def test_encoding(tmp_path, content, expected):
    arrays = read(tmp_path, content)
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        assert (array.dtype, array.shape, array.tolist()) == (
            expected[name].dtype,
            expected[name].shape,
            expected[name].tolist(),
        )


@pytest.mark.parametrize("write", [old_params, lambda arrays: written_by(np.savez, **arrays)])
def test_weights_are_not_copied(tmp_path, write):
    (tmp_path / "big.params").write_bytes(write({"w": np.ones(2**20, "float32")}))
    tracemalloc.start()
    try:
        weight = read_params(tmp_path / "big.params")["w"].numpy()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes / 4
    assert not weight.flags.writeable


ONE_ARRAY = struct.pack("<3Q", 0x112, 0, 1)
EMPTY_12_GIB = struct.pack("<Iii2qi2q3iiiq", 0xF993FAC9, 1, 2, 0, 3, 2, 2**30, 3, 1, 0, 0, 6, 1, 0)
NAMES = struct.pack("<QcQc", 1, b"a", 1, b"b")
HUGE_NPY = written_by(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
BAD = {
    "is empty": b"",
    "truncated or damaged: the header": fixture("v2")[:5],
    "truncated or damaged: array 2 of 12": fixture("v2")[:110],
    "truncated or damaged: the list of names": fixture("v2")[:-1],
    "truncated or damaged npz": fixture("npz")[:-30],
    "needs 4,398,046,511,104 bytes": ONE_ARRAY + struct.pack("<3I3i", 2, 2**20, 2**20, 1, 0, 0),
    "claims 1,099,511,627,776 arrays": struct.pack("<3Q", 0x112, 0, 2**40),
    "claims 4,000 dimensions": ONE_ARRAY + struct.pack("<I", 4000),
    "99 is not one of MXNet's type codes": ONE_ARRAY + struct.pack("<2I3i", 1, 1, 1, 0, 99),
    "over the limit of 16 GiB": fixture("v2").replace(struct.pack("<i2q", 2, 4, 3), struct.pack("<i2q", 2, 2**40, 3)),
    "weights over the limit": old_params({})[:16]
    + struct.pack("<Q", 2)
    + 2 * EMPTY_12_GIB
    + struct.pack("<Q", 2)
    + NAMES,
    "sparse rows do not fit": fixture("v2").replace(struct.pack("<2q", 1, 3), struct.pack("<2q", 1, 4)),
    "too short for its shape": zipped("w.npy", HUGE_NPY),
    "without names": fixture("unnamed"),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "web page": b"\n<!DOCTYPE html><title>Not found</title>",
    "fails its checksum": with_wrong_checksum(written_by(np.savez_compressed, w=np.arange(9999))),
    "DJL.*an .npz file.*--params": b"DJL@\0\0\0\1" + bytes(12) + b"\2\0\0\0\1\0\0\0\2",
    "PyTorch checkpoint": zipped("archive/data.pkl"),
    "Python pickle": pickle.dumps({}),
    "pickled objects": written_by(np.savez, w=np.array([{}])),
    "not numbers": written_by(np.savez, w=np.array(["text"])),
    "zip archive": zipped("model-symbol.json"),
    "compressed archive": gzip.compress(b"weights"),
    "swapped": DIGITS_SYMBOL.read_bytes(),
    "not an MXNet params file": b"some other file",
}


@pytest.mark.parametrize(("message", "content"), BAD.items(), ids=BAD)
def test_bad_file(tmp_path, message, content):
    with pytest.raises(InputError, match=message) as raised:
        read(tmp_path, content)
    assert "model.params" in str(raised.value)
    assert "\n" not in str(raised.value)
