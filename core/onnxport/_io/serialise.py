"""Streams a model to disk, one weight at a time. Protobuf's own writer would hold every weight twice."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxport._io.files import staging, writing
from onnxport._model.errors import InputError
from onnxport._model.memory import paused_garbage_collection

PROTOBUF_LIMIT = 2**31 - 1
_STREAMED_FROM_BYTES = 1024
# Lets runtimes map each external weight straight from the file.
_PAGE = 4096
_PIECE_BYTES, _PENDING_BYTES, _COLUMNS = 4 << 20, 16 << 20, 16
Buffer = bytes | memoryview


def _field_header(number: int, length: int) -> bytes:
    """The start of a length-delimited protobuf field."""
    header = bytearray([number << 3 | 2])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def _is_streamed(tensor: ir.TensorProtocol) -> bool:
    """Protobuf would keep a loaded model's references to its data file, which is not beside the new one."""
    return tensor.nbytes >= _STREAMED_FROM_BYTES or isinstance(tensor, ir.ExternalTensor)


def _pieces(tensor: ir.TensorProtocol) -> Iterator[Buffer]:
    """The bytes of `tensor`. One that is only a view, such as a transposed weight, is never copied whole."""
    if tensor.dtype.bitwidth < 8:
        yield tensor.tobytes()
        return
    array = tensor.numpy()
    if array.flags.c_contiguous:
        yield array.reshape(-1).view(np.uint8).data
        return
    rows = max(1, _PIECE_BYTES // array[:1].nbytes)
    for start in range(0, len(array), rows):
        part = array[start : start + rows]
        piece = np.empty(part.shape, part.dtype)
        # A few columns at a time stay in the cache, which halves the time of a transposition.
        width = _COLUMNS if part.ndim == 2 and rows >= _COLUMNS else part.shape[-1]
        for column in range(0, part.shape[-1], width):
            piece[..., column : column + width] = part[..., column : column + width]
        yield piece.reshape(-1).view(np.uint8).data


@contextlib.contextmanager
def _writing_behind(path: Path) -> Iterator[Callable[[Buffer], None]]:
    """A function that appends to the file in another thread, so that the next weight is computed meanwhile."""
    pending: deque[tuple[Future[int], int]] = deque()

    def wait(allowed_bytes: int) -> None:
        while pending and sum(size for _, size in pending) >= allowed_bytes:
            pending.popleft()[0].result()

    def write(buffer: Buffer) -> None:
        pending.append((thread.submit(file.write, buffer), max(len(buffer), _PIECE_BYTES // 8)))
        wait(_PENDING_BYTES)

    with path.open("wb") as file, ThreadPoolExecutor(1) as thread:
        yield write
        wait(0)


class ModelWriter:
    @paused_garbage_collection()
    def __init__(self, model: ir.Model, external_data: bool | None) -> None:
        initializers = model.graph.initializers
        everything = dict(initializers)
        self._weights = {
            name: value.const_value
            for name, value in everything.items()
            if value.const_value is not None and _is_streamed(value.const_value)
        }
        try:
            for name in self._weights:
                del initializers[name]
            self._model = ir.serde.serialize_model(model)
        finally:
            initializers.clear()
            initializers.update(everything)
        size = self._model.ByteSize() + sum(len(name) + weight.nbytes + _PAGE for name, weight in self._weights.items())
        if external_data is False and size > PROTOBUF_LIMIT:
            raise InputError("the model is over the 2 GB that one ONNX file can hold; allow external data")
        self.external = bool(self._weights) and bool(external_data or size > PROTOBUF_LIMIT)
        self._offsets: dict[str, int] = {}

    def _header(self, name: str) -> onnx.TensorProto:
        weight = self._weights[name]
        return onnx.TensorProto(name=name, data_type=int(weight.dtype), dims=weight.shape.numpy())

    def write_whole(self, path: Path) -> None:
        shell = onnx.ModelProto()
        shell.CopyFrom(self._model)
        shell.ClearField("graph")
        graph, headers = self._model.graph.SerializeToString(), {}
        for name, weight in self._weights.items():
            header = self._header(name).SerializeToString()
            header += _field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
            headers[name] = (
                _field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + weight.nbytes) + header
            )
        length = len(graph) + sum(len(headers[name]) + weight.nbytes for name, weight in self._weights.items())
        with _writing_behind(path) as write:
            write(shell.SerializeToString() + _field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
            for name, weight in self._weights.items():
                write(headers[name])
                for piece in _pieces(weight):
                    write(piece)

    def write_weights(self, path: Path) -> None:
        end = 0
        with _writing_behind(path) as write:
            for name, weight in self._weights.items():
                write(padding := bytes(-end % _PAGE))
                self._offsets[name] = end + len(padding)
                end = self._offsets[name] + weight.nbytes
                for piece in _pieces(weight):
                    write(piece)

    def write_graph(self, path: Path, data_name: str) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for name, weight in self._weights.items():
            tensor = self._header(name)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", data_name), ("offset", self._offsets[name]), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            model.graph.initializer.append(tensor)
        path.write_bytes(model.SerializeToString())


@contextlib.contextmanager
def saving(model: ir.Model, path: Path, external_data: bool | None = None) -> Iterator[Path]:
    """Writes `model` to a staged path, to be tested there. It moves to `path` if the block ends well.

    Weights go to `PATH.data` if `external_data`, or if that is None and they do not fit in one file.
    """
    writer = ModelWriter(model, external_data)
    path = path.resolve() if path.is_symlink() else path
    with staging(path) as staged:
        staged_data, data = (file.with_name(f"{path.name}.data") for file in (staged, path))
        with writing(path):
            if writer.external:
                writer.write_weights(staged_data)
                writer.write_graph(staged, data.name)
            else:
                writer.write_whole(staged)
        yield staged
        with writing(path), contextlib.ExitStack() as cleanup:
            if writer.external and path.exists() and data.exists():
                _bridge(writer, staged_data, path, cleanup)
            if writer.external:
                staged_data.replace(data)
            staged.replace(path)


def _bridge(writer: ModelWriter, staged_data: Path, path: Path, cleanup: contextlib.ExitStack) -> None:
    """Keeps a kill between two renames from pairing the old graph with the new weights."""
    interim_data = path.with_name(f"{path.name}.{secrets.token_hex(4)}.data")
    try:
        os.link(staged_data, interim_data)
    except OSError:
        path.unlink()  # Without hard links, a missing model is the only safe state in between.
        return
    interim = staged_data.with_name("interim")
    writer.write_graph(interim, interim_data.name)
    interim.replace(path)
    cleanup.push(lambda failure, *_: None if failure else interim_data.unlink())
