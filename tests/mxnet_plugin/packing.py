"""Packs checkpoints as SageMaker, model servers and DJL do."""

import io
import struct
import tarfile
import zipfile

import numpy as np

from tests.mxnet_plugin.checkpoints import old_params
from tests.mxnet_plugin.symbols import node, symbol_json

WEIGHT = np.float32([[1, 2, 3], [4, 5, 6]])
SYMBOL = symbol_json(node("broadcast_mul", "data", "w_weight", name="scaled")).encode()
PARAMS = old_params({"arg:w_weight": WEIGHT})
SHAPES = b'[{"name": "data", "shape": [8, 2, 3]}]'
CHECKPOINT = {"net-symbol.json": SYMBOL, "net-0001.params": PARAMS, "model-shapes.json": SHAPES}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def tarred(files, compression="gz"):
    """A text in place of a file's bytes is the target of a symbolic link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def _text(text):
    return struct.pack(">H", len(text)) + text.encode()


def _shape(sizes):
    return struct.pack(f">i{len(sizes)}qi", len(sizes), *sizes, len(sizes)) + b"\0?" * len(sizes)


def djl_array(name, array, version):
    """Each version of the encoding added a part. The layouts are those in DJL's source; DJL did not write these."""
    parts = [_text("NDAR") + struct.pack(">i", version)] * (version > 0) + [b"\1" + _text(name)] * (version > 1)
    parts += [_text("DENSE"), _text("FLOAT32"), _shape(array.shape), *[b">"] * (version > 2)]
    return b"".join([*parts, struct.pack(">i", array.nbytes), array.astype(">f4" if version > 2 else "<f4").tobytes()])


def djl_model(version=2, symbol=SYMBOL):
    head = b"DJL@" + struct.pack(">i", 1) + _text("net") + _text("FLOAT32")
    head += struct.pack(">i", 1) + _text("") + _shape((-1, 2, 3)) + struct.pack(">i", 1) + _text("Epoch") + _text("1")
    block = struct.pack(">Bi", 3, len(symbol)) + symbol if symbol else b"\2"
    arrays = b"\0N\0P\1" + _text("w_weight") + djl_array("w_weight", WEIGHT, version)
    return head + block + struct.pack(">i", 1) + _text("data") + arrays


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
