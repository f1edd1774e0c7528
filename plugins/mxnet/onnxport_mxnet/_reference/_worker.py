"""The process that holds libmxnet, apart from the caller because some operators abort.

It is run as a script and imports only the standard library. A message, in either direction, is one line of JSON
with the number of arrays that follow; an array is one line of JSON and then its bytes.
"""

from __future__ import annotations

import ctypes
import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import IO, Any

Message = dict[str, Any]

# Bytes per element, by MXNet's dtype code.
_ITEM_SIZES = (4, 8, 2, 1, 4, 1, 8, 1, 2, 2, 4, 8, 2)
_CPU = (1, 0)
_DENSE = 0
_NUMPY_SHAPES_ON = 2
_ALL_VARIABLES, _ARGUMENTS, _AUXILIARY_STATES = range(3)
_PIECE_BYTES = 2**19


class MXNetError(Exception):
    """A call into the library failed."""


def write_line(stream: IO[bytes], message: Message) -> None:
    stream.write(json.dumps(message).encode() + b"\n")


def read_line(stream: IO[bytes]) -> Message:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message: Message = json.loads(line)
    return message


def read_into(stream: Any, buffer: memoryview) -> None:
    if stream.readinto(buffer) != buffer.nbytes:
        raise EOFError


def _c_array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


class Library:
    """The calls of MXNet's C API that inference needs, the same for 1.x and 2.x."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.MXGetLastError.restype = c_char_p
        version = c_int()
        self.call("MXGetVersion", byref(version))
        self.version = version.value
        # 2.0 dropped the first form of several calls and gave their names to the "Ex" forms.
        self._ex = "Ex" if self.version < 20000 else ""
        self._names("MXListAllOpNames")  # Also registers the old-style operators, which no graph can use before.

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self._library, name)(*arguments) != 0:
            raise MXNetError(self._library.MXGetLastError().decode(errors="replace"))

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def _integer(self, name: str, handle: c_void_p) -> int:
        result = c_int()
        self.call(name, handle, byref(result))
        return result.value

    def _names(self, name: str, *arguments: Any) -> list[str]:
        count, names = c_uint(), POINTER(c_char_p)()
        self.call(name, *arguments, byref(count), byref(names))
        return [names[index].decode() for index in range(count.value)]

    def use_numpy_shapes(self, enabled: bool) -> None:
        self.call("MXSetIsNumpyShape", _NUMPY_SHAPES_ON * enabled, byref(c_int()))

    def new_array(self, shape: Sequence[int], dtype: int) -> tuple[c_void_p, memoryview]:
        """Return an array that is not filled yet, and its memory."""
        array = self._create("MXNDArrayCreate" + self._ex, _c_array(c_uint, shape), len(shape), *_CPU, 0, dtype)
        return array, self.memory(array, shape, dtype)

    def memory(self, array: c_void_p, shape: Sequence[int], dtype: int) -> memoryview:
        size = math.prod(shape) * _ITEM_SIZES[dtype]
        if not size:
            return memoryview(bytearray())
        address = self._create("MXNDArrayGetData", array).value or 0
        return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")

    def free_array(self, array: c_void_p) -> None:
        self.call("MXNDArrayFree", array)

    def layout(self, array: c_void_p) -> tuple[list[int], int]:
        rank, sizes = c_int(), POINTER(c_int)()
        self.call("MXNDArrayGetShape" + self._ex, array, byref(rank), byref(sizes))
        shape = [sizes[axis] for axis in range(rank.value)]
        if rank.value < 0 or min(shape, default=0) < 0:
            raise MXNetError("the shape of an output cannot be inferred")
        return shape, self._integer("MXNDArrayGetDType", array)

    def dense(self, array: c_void_p, cleanup: ExitStack) -> c_void_p:
        self.layout(array)  # An array with no shape is refused.
        if self._integer("MXNDArrayGetStorageType", array) != _DENSE:
            cast = self._create("NNGetOpHandle", b"cast_storage")
            options = (1, _c_array(c_char_p, [b"stype"]), _c_array(c_char_p, [b"default"]))
            (array,) = self._invoke("MXImperativeInvoke", cleanup, (cast, 1, byref(array)), options)
        return array

    def contents(self, array: c_void_p) -> tuple[Message, bytearray]:
        shape, dtype = self.layout(array)
        count = math.prod(shape)
        data = bytearray(count * _ITEM_SIZES[dtype])
        if count:
            self.call("MXNDArraySyncCopyToCPU", array, (ctypes.c_char * len(data)).from_buffer(data), c_size_t(count))
        return {"shape": shape, "dtype": dtype}, data

    def _invoke(self, name: str, cleanup: ExitStack, before: Sequence[Any], after: Sequence[Any]) -> list[c_void_p]:
        count, handles = c_int(), POINTER(c_void_p)()
        self.call(name + self._ex, *before, byref(count), byref(handles), *after, byref(POINTER(c_int)()))
        return self._own(handles[: count.value], cleanup)

    def _own(self, addresses: Sequence[Any], cleanup: ExitStack) -> list[c_void_p]:
        outputs = [c_void_p(address) for address in addresses]
        for output in outputs:
            cleanup.callback(self.free_array, output)
        return outputs

    def load_arrays(self, path: str) -> dict[str, c_void_p]:
        """Return the arrays of a params file by their variables' names. The caller frees them."""
        count, handles, named, names = c_uint(), POINTER(c_void_p)(), c_uint(), POINTER(c_char_p)()
        self.call("MXNDArrayLoad", os.fsencode(path), *map(byref, (count, handles, named, names)))
        keys = (names[index].decode(errors="replace") for index in range(named.value))
        variables = [key[4:] if key.startswith(("arg:", "aux:")) else key for key in keys]
        return dict(zip(variables, map(c_void_p, handles[: count.value]), strict=False))

    def load_symbol(self, text: str, cleanup: ExitStack) -> c_void_p:
        symbol = self._create("MXSymbolCreateFromJSON", text.encode())
        cleanup.callback(self.call, "MXSymbolFree", symbol)
        return symbol

    def variables(self, symbol: c_void_p, kind: int = _ALL_VARIABLES) -> list[str]:
        return self._names("NNSymbolListInputNames", symbol, kind)

    def infer(self, symbol: c_void_p, known: dict[str, c_void_p]) -> dict[str, tuple[list[int], int]]:
        """Return the shape and dtype of each variable whose shape follows from the known arrays."""
        shapes, dtypes = zip(*map(self.layout, known.values()), strict=True)
        keys = (symbol, len(known), _c_array(c_char_p, [name.encode() for name in known]))
        offsets, sizes = [0], []
        for shape in shapes:
            sizes += shape
            offsets.append(len(sizes))
        # Each of the two calls answers in three groups: arguments, outputs and auxiliary states.
        shape_groups = [(c_uint(), POINTER(c_int)(), POINTER(POINTER(c_int))()) for _ in range(3)]
        dtype_groups = [(c_uint(), POINTER(c_int)()) for _ in range(3)]
        questions: list[tuple[str, list[Any], Sequence[Sequence[Any]]]] = [
            ("MXSymbolInferShapePartial" + self._ex, [_c_array(c_uint, offsets), _c_array(c_int, sizes)], shape_groups),
            ("MXSymbolInferTypePartial", [_c_array(c_int, dtypes)], dtype_groups),
        ]
        for name, given, groups in questions:
            self.call(name, *keys, *given, *[byref(part) for group in groups for part in group], byref(c_int()))
        inferred = {}
        for group, kind in ((0, _ARGUMENTS), (2, _AUXILIARY_STATES)):
            _, ranks, dimensions = shape_groups[group]
            for index, name in enumerate(self.variables(symbol, kind)):
                shape = [dimensions[index][axis] for axis in range(ranks[index])]
                if min(shape, default=0) > 0:
                    inferred[name] = shape, max(dtype_groups[group][1][index], 0)
        return inferred

    def forward(self, symbol: c_void_p, arrays: dict[str, Any], cleanup: ExitStack, **flags: bytes) -> list[c_void_p]:
        # A new executor for each run: some operators keep their first weights, and a failure leaves one unusable.
        executor = c_void_p()
        keys, values = _c_array(c_char_p, list(map(str.encode, flags))), _c_array(c_char_p, list(flags.values()))
        try:
            self.call("MXCreateCachedOp" + self._ex, symbol, len(flags), keys, values, byref(executor), False)
        except MXNetError:
            if not self._ex or flags:
                raise
            return self._forward_without_gradient(symbol, arrays, cleanup)
        cleanup.callback(self.call, "MXFreeCachedOp", executor)
        inputs = _c_array(c_void_p, [arrays[name] for name in self.variables(symbol)])
        device = () if self._ex else _CPU
        return self._invoke("MXInvokeCachedOp", cleanup, (executor, len(inputs), inputs, *device), ())

    def _forward_without_gradient(
        self, symbol: c_void_p, arrays: dict[str, c_void_p], cleanup: ExitStack
    ) -> list[c_void_p]:
        """Use the older executor of 1.x. Gluon's insists on building a gradient, which some operators lack."""
        arguments, states = (
            _c_array(c_void_p, [arrays[name] for name in self.variables(symbol, kind)])
            for kind in (_ARGUMENTS, _AUXILIARY_STATES)
        )
        no_gradients = ((c_void_p * len(arguments))(), (c_uint * len(arguments))())
        executor = self._create(
            "MXExecutorBind", symbol, *_CPU, len(arguments), arguments, *no_gradients, len(states), states
        )
        cleanup.callback(self.call, "MXExecutorFree", executor)
        self.call("MXExecutorForward", executor, 0)
        count, handles = c_uint(), POINTER(c_void_p)()
        self.call("MXExecutorOutputs", executor, byref(count), byref(handles))
        return self._own(handles[: count.value], cleanup)

    def operators(self) -> dict[str, Message]:
        """Return every registered name with its canonical name and its declared arguments."""
        operators = {}
        for name in self._names("MXListAllOpNames"):
            canonical, count = c_char_p(), c_uint()
            names, types, descriptions = (POINTER(c_char_p)() for _ in range(3))
            answers = (canonical, c_char_p(), count, names, types, descriptions, c_char_p(), c_char_p())
            self.call("MXSymbolGetAtomicSymbolInfo", self._create("NNGetOpHandle", name.encode()), *map(byref, answers))
            arguments = {names[index].decode(): types[index].decode() for index in range(count.value)}
            operators[name] = {"name": (canonical.value or b"").decode(), "arguments": arguments}
        return operators


class Server:
    """Answers requests until the caller closes the pipe."""

    def __init__(self, library: Library, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._library = library
        self._requests = requests
        self._replies = replies
        self._kept: dict[str, c_void_p] = {}
        self._weights = ExitStack()

    def serve(self) -> None:
        actions: dict[str, Callable[[Message, ExitStack], tuple[Message, list[c_void_p]]]] = {
            "keep": self._keep,
            "load": self._load,
            "run": self._run,
            "operators": lambda *_: ({"operators": self._library.operators()}, []),
        }
        while True:
            request = read_line(self._requests)
            with ExitStack() as cleanup:
                try:
                    reply, outputs = actions[request["action"]](request, cleanup)
                    # Arrays cross with numpy's semantics, the only ones that can describe every shape.
                    self._library.use_numpy_shapes(True)
                    outputs = [self._library.dense(output, cleanup) for output in outputs]
                except MXNetError as error:
                    reply, outputs = {"error": str(error)}, []
                write_line(self._replies, {**reply, "arrays": len(outputs)})
                for header, data in map(self._library.contents, outputs):
                    write_line(self._replies, header)
                    self._replies.write(data)
            self._replies.flush()

    def _headers(self, request: Message) -> Iterator[Message]:
        self._library.use_numpy_shapes(True)
        return (read_line(self._requests) for _ in range(request["arrays"]))

    def _receive(self, header: Message, owner: ExitStack) -> c_void_p:
        try:
            array, memory = self._library.new_array(header["shape"], header["dtype"])
        except MXNetError as error:  # The rest of the request is unread, so no reply can follow.
            raise MemoryError(f"no room for '{header['name']}'") from error
        owner.callback(self._library.free_array, array)
        read_into(self._requests, memory)
        return array

    def _keep(self, request: Message, cleanup: ExitStack) -> tuple[Message, list[Any]]:
        """Replace the weights. MXNet reads those of a params file itself, and compares them with what arrives."""
        self._weights.close()
        self._kept = {}
        loaded = self._read_params(request) if request["params"] else {}
        differing = []
        for header in self._headers(request):
            name, array = header["name"], loaded.get(header["name"])
            if array and self._library.layout(array) == (header["shape"], header["dtype"]):
                is_equal = self._is_next(self._library.memory(array, header["shape"], header["dtype"]))
            else:
                array, is_equal = self._receive(header, self._weights), array is None
            self._kept[name] = array
            differing += [] if is_equal else [name]
        return {"differing": differing}, []

    def _read_params(self, request: Message) -> dict[str, c_void_p]:
        """Return those of the wanted arrays that this MXNet can read from the file."""
        library, wanted, arrays = self._library, set(request["names"]), {}
        library.use_numpy_shapes(request["numpy_shapes"])
        with suppress(MXNetError):
            for name, array in library.load_arrays(request["params"]).items():
                library.use_numpy_shapes(True)
                with ExitStack() as original, suppress(MXNetError):
                    original.callback(library.free_array, array)
                    if name in wanted:
                        arrays[name] = library.dense(array, self._weights)
                    if arrays.get(name) is array:
                        self._weights.push(original.pop_all())
        return arrays

    def _is_next(self, memory: memoryview) -> bool:
        """Read as many bytes as `memory` has, and return whether they are the same."""
        is_equal = True
        for start in range(0, memory.nbytes, _PIECE_BYTES):
            piece = memory[start : start + _PIECE_BYTES].tobytes()
            is_equal &= self._requests.read(len(piece)) == piece
        return is_equal

    def _load(self, request: Message, cleanup: ExitStack) -> tuple[Message, list[Any]]:
        self._library.use_numpy_shapes(request["numpy_shapes"])
        return {"variables": self._library.variables(self._library.load_symbol(request["symbol"], cleanup))}, []

    def _run(self, request: Message, cleanup: ExitStack) -> tuple[Message, list[Any]]:
        library = self._library
        arrays = {header["name"]: self._receive(header, cleanup) for header in self._headers(request)}
        library.use_numpy_shapes(request["numpy_shapes"])
        symbol = library.load_symbol(request["symbol"], cleanup)
        names = library.variables(symbol)
        given = self._kept | arrays
        bound = {name: given[name] for name in names if name in given}
        unbound = [name for name in names if name not in given]
        inferred = library.infer(symbol, bound) if unbound else {}
        for name in unbound:
            if name not in inferred:
                raise MXNetError(f"variable '{name}' is neither an input nor a weight, and its shape is unknown")
            bound[name], memory = library.new_array(*inferred[name])
            cleanup.callback(library.free_array, bound[name])
            memory[:] = bytes(memory.nbytes)
        if request["seed"] is not None:
            library.call("MXRandomSeed", request["seed"])
        if request["wrt"] is not None:
            import runpy  # This script is isolated from its package.

            run_in_training = runpy.run_path(__file__.removesuffix(".py") + "_autograd.py")["run_in_training"]
            return {}, run_in_training(library, symbol, given | bound, request["wrt"], cleanup)
        return {}, library.forward(symbol, bound, cleanup)


def _exit_with_parent(parent: int) -> None:
    # A closed pipe goes unnoticed while an operator runs, and that may be for ever.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _main(library_path: str, parent: str) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, args=(int(parent),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the library prints must not land among the replies.
    try:
        library = Library(library_path)
    except (OSError, AttributeError) as error:
        write_line(replies, {"error": str(error)})
        replies.flush()
        return
    # MXNet's own handlers throw from inside the signal, and carry on with memory in an unknown state.
    for name in signal.Signals.__members__.keys() & {"SIGSEGV", "SIGFPE", "SIGBUS"}:
        signal.signal(signal.Signals[name], signal.SIG_DFL)
    write_line(replies, {"version": library.version})
    replies.flush()
    with suppress(EOFError, BrokenPipeError):
        Server(library, sys.stdin.buffer, replies).serve()
    os._exit(0)  # MXNet's destructors can hang.


if __name__ == "__main__":
    _main(*sys.argv[1:])
