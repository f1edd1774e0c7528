"""The files of the Deep Java Library (DJL): a saved model, which may hold its symbol, or a list of arrays."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxport import InputError
from onnxport_mxnet._formats.files import DJL_MAGIC
from onnxport_mxnet._formats.stream import Stream
from onnxport_mxnet._formats.tensors import dense_tensor
from onnxport_mxnet._symbols.dtypes import DTYPES_BY_NAME
from onnxport_mxnet._symbols.limits import MAX_ARRAYS, MAX_SYMBOL_BYTES

_ARRAY_MAGIC = "NDAR"
_NEWEST_ARRAY = 3
_BLOCK_WITH_SYMBOL = 3
_STORED, _ABSENT = map(ord, "PN")


@dataclass
class DJLModel:
    weights: dict[str, ir.TensorProtocol] = field(default_factory=dict)
    symbol_json: bytes | None = None
    input_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)


def is_djl(content: memoryview) -> bool:
    return bool(re.match(rb"DJL@|.{4}\x00\x04NDAR", bytes(content[:10]), re.DOTALL))


def read_djl(content: memoryview, origin: str) -> DJLModel:
    """What `Model.save` wrote of a model that has an MXNet symbol, or what `NDList.encode` wrote."""
    reader = _Reader(content, origin, byte_order=">")
    return reader.model() if content[:4] == DJL_MAGIC else DJLModel(reader.array_list())


class _Reader(Stream):
    def model(self) -> DJLModel:
        _magic, version = self.unpack("2i")
        if version != 1:
            raise InputError(f"{self.origin} has version {version} of DJL's format, and only version 1 is read")
        _name, _dtype = self.text(), self.text()
        described = [(self.text(), self.shape()) for _ in range(self.count())]
        for _ in range(2 * self.count()):  # Properties, such as the epoch.
            self.text()
        model = DJLModel(symbol_json=self.symbol())
        names = [self.text() for _ in range(self.count())]
        # A description has the name of the array that was last fed, if that had one.
        for position, (name, shape) in enumerate(described[: len(names)]):
            if shape:
                model.input_shapes[name if name in names else names[position]] = shape
        while self.position < len(self.content):
            self.part = f"array {len(model.weights) + 1}"
            (mark,) = self.unpack("H")
            if mark == _STORED:
                _version, name = self.unpack("B"), self.text()
                model.weights[name] = self.array()[1]
            elif mark != _ABSENT:
                raise self.no_symbol() if model.symbol_json is None else self.damaged("no array starts there")
        return model

    def symbol(self) -> bytes | None:
        self.part = "the symbol"
        version, size, first = self.unpack("BiB")
        self.position -= 1
        if version == _BLOCK_WITH_SYMBOL and first == ord("{") and 0 < size <= MAX_SYMBOL_BYTES:
            return bytes(self.take(size))
        self.position -= 4
        # An older block goes on with the number of its inputs and their names. A block of Java layers has sizes there.
        if version < _BLOCK_WITH_SYMBOL and size > 0 and any(self.content[self.position + 4 : self.position + 6]):
            return None
        raise self.no_symbol()

    def no_symbol(self) -> InputError:
        return InputError(
            f"{self.origin} was saved by DJL from a network that was defined in Java and has no MXNet symbol, or it "
            "is damaged; if you have a symbol, copy the arrays into an .npz file under its names, and give that "
            "with --params"
        )

    def array_list(self) -> dict[str, ir.TensorProtocol]:
        weights = {}
        for number in range(1, self.count() + 1):
            self.part = f"array {number}"
            name, tensor = self.array()
            if not name:
                raise InputError(f"{self.origin} holds arrays without names; name them in DJL before you save them")
            weights[name] = tensor
        return weights

    def array(self) -> tuple[str, ir.TensorProtocol]:
        version, name = 0, ""
        if self.text() == _ARRAY_MAGIC:  # The oldest encoding starts with the storage type instead.
            (version,) = self.unpack("i")
            if not 1 <= version <= _NEWEST_ARRAY:
                raise self.damaged(f"its encoding has the unknown version {version}")
            if version > 1 and self.unpack("B") == (1,):
                name = self.text()
            self.text()  # Whatever the storage type, the values are dense.
        dtype_name, shape = self.text().lower().replace("boolean", "bool"), self.shape()
        if dtype_name not in DTYPES_BY_NAME:
            raise self.damaged(f"{dtype_name[:20]!r} is not one of MXNet's types")
        dtype = DTYPES_BY_NAME[dtype_name].numpy()
        is_big_endian = version > 2 and self.unpack("B") == (ord(">"),)
        if self.unpack("i") != (math.prod(shape) * dtype.itemsize,):
            raise self.damaged(f"its length does not fit its shape {shape}")
        values = self.values(dtype, shape)
        return name, dense_tensor(np.asarray(values.byteswap()) if is_big_endian else values, self.origin)

    def count(self) -> int:
        (count,) = self.unpack("i")
        if not 0 <= count <= MAX_ARRAYS:
            raise self.damaged(f"it claims {count:,} items, and the limit is {MAX_ARRAYS:,}")
        return count

    def text(self) -> str:
        return str(self.take(*self.unpack("H")), "utf-8", "replace")

    def shape(self) -> tuple[int, ...]:
        shape = self.dimensions(self.count(), "q")
        self.take(2 * self.count())  # A letter for each axis.
        return shape
