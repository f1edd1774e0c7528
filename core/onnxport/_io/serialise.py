"""Streams a model to disk, one weight at a time. Protobuf's own writer would hold every weight twice."""

from __future__ import annotations

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import onnx
import onnx_ir as ir

from onnxport._model.errors import InputError
from onnxport._model.memory import paused_garbage_collection

PROTOBUF_LIMIT = 2**31 - 1
_STREAMED_FROM_BYTES = 1024
# Shape inference cannot read a data file, and needs lists such as the sizes of a split's parts.
_MOST_SIZES = 2**16
# Lets runtimes map each external weight straight from the file. Windows maps from multiples of 64 KiB only, which is
# worth the padding for large weights.
_PAGE, _WIDEST_PAGE, _LARGE_BYTES = 4096, 1 << 16, 1 << 20
_PIECE_BYTES, _PENDING_BYTES, _COLUMNS = 4 << 20, 16 << 20, 16
Buffer = bytes | memoryview


class Place(NamedTuple):
    """Where a weight is stored outside the model's file."""

    file_name: str
    offset: int


def _field_header(number: int, length: int) -> bytes:
    """The start of a length-delimited protobuf field."""
    header = bytearray([number << 3 | 2])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def _is_streamed(tensor: ir.TensorProtocol) -> bool:
    """Protobuf would keep a loaded model's references to its data file, which is not beside the new one."""
    if tensor.dtype is ir.DataType.STRING:
        return False  # ONNX has no raw form of text.
    may_hold_sizes = tensor.dtype is ir.DataType.INT64 and len(tensor.shape) == 1 and tensor.size <= _MOST_SIZES
    return (tensor.nbytes >= _STREAMED_FROM_BYTES and not may_hold_sizes) or isinstance(tensor, ir.ExternalTensor)


def streamed_weights(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """The weights that can go to a data file."""
    tensors = {name: value.const_value for name, value in model.graph.initializers.items()}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None and _is_streamed(tensor)}


def pieces(tensor: ir.TensorProtocol) -> Iterator[Buffer]:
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


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def write_data(path: Path, weights: Iterable[ir.TensorProtocol]) -> list[int]:
    """Writes a data file, and gives the offset of each weight."""
    offsets, end = [], 0
    with _writing_behind(path) as write:
        for weight in weights:
            write(padding := bytes(-end % (_WIDEST_PAGE if weight.nbytes >= _LARGE_BYTES else _PAGE)))
            offsets.append(end + len(padding))
            end = offsets[-1] + weight.nbytes
            for piece in pieces(weight):
                write(piece)
    return offsets


def _without(model: ir.Model, weights: Mapping[str, ir.TensorProtocol]) -> ir.Model:
    """A view, because another thread may be saving the same model."""
    graph, rest = model.graph, copy.copy(model)
    view = ir.GraphView(
        graph.inputs,
        graph.outputs,
        nodes=graph,
        initializers=[value for name, value in graph.initializers.items() if name not in weights],
        doc_string=graph.doc_string,
        opset_imports=graph.opset_imports,
        name=graph.name,
        metadata_props=graph.metadata_props,
    )
    rest.graph = cast("ir.Graph", view)
    return rest


def _header(name: str, weight: ir.TensorProtocol) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=int(weight.dtype), dims=weight.shape.numpy())


def _reference(name: str, weight: ir.TensorProtocol, place: Place) -> onnx.TensorProto:
    tensor = _header(name, weight)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", place.file_name), ("offset", place.offset), ("length", weight.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


class ModelWriter:
    @paused_garbage_collection()
    def __init__(self, model: ir.Model, external_data: bool | None, stored: Mapping[str, Place] | None = None) -> None:
        """`stored` has the weights that are in a data file already."""
        self._weights = streamed_weights(model)
        self._model = ir.serde.serialize_model(_without(model, self._weights))
        for name, place in (stored or {}).items():
            self._model.graph.initializer.append(_reference(name, self._weights.pop(name), place))
        size = self._model.ByteSize() + sum(len(name) + weight.nbytes + _PAGE for name, weight in self._weights.items())
        if external_data is False and size > PROTOBUF_LIMIT:
            raise InputError(
                "the model is over the 2 GB that one ONNX file can hold; "
                "allow external data, which puts the weights in a second file"
            )
        self.external = bool(self._weights) and bool(external_data or size > PROTOBUF_LIMIT)
        self._offsets: list[int] = []

    def write(self, path: Path, data: Path | None = None) -> None:
        """Writes the model. If it is `external`, its weights go to `data`, which by default is `data_file(path)`."""
        if self.external:
            data = data or data_file(path)
            self._offsets = write_data(data, self._weights.values())
            self.write_graph(path, data.name)
        else:
            self._write_whole(path)

    def _write_whole(self, path: Path) -> None:
        shell = onnx.ModelProto()
        shell.CopyFrom(self._model)
        shell.ClearField("graph")
        graph, headers = self._model.graph.SerializeToString(), {}
        for name, weight in self._weights.items():
            header = _header(name, weight).SerializeToString()
            header += _field_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
            headers[name] = (
                _field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + weight.nbytes) + header
            )
        length = len(graph) + sum(len(headers[name]) + weight.nbytes for name, weight in self._weights.items())
        with _writing_behind(path) as write:
            write(shell.SerializeToString() + _field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
            for name, weight in self._weights.items():
                write(headers[name])
                for piece in pieces(weight):
                    write(piece)

    def write_graph(self, path: Path, data_name: str) -> None:
        """The graph alone, for the data file that `write` made, under the name `data_name`."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for (name, weight), offset in zip(self._weights.items(), self._offsets, strict=True):
            model.graph.initializer.append(_reference(name, weight, Place(data_name, offset)))
        path.write_bytes(model.SerializeToString())
