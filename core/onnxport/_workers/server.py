"""The worker that holds a runtime. It is run as a script, by any Python from 3.8 on that has numpy.

An adapter file supplies the runtime: `describe()` gives its version and devices, and `load(path, device, outputs)` a
function from inputs by name to a list of outputs. Arrays of bfloat16 have a dtype with one field of that name.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
import sysconfig
import threading
import time
from typing import IO, Any

_BFLOAT16 = [("bfloat16", "u2")]


def _write(stream: IO[bytes], message: dict[str, Any], arrays: Any = ()) -> None:
    described = [{"shape": each.shape, "dtype": (each.dtype.names or [each.dtype.name])[0]} for each in arrays]
    stream.write(json.dumps({**message, "arrays": described}).encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def _read_array(stream: Any, header: dict[str, Any]) -> Any:
    import numpy as np

    array = np.empty(header["shape"], _BFLOAT16 if header["dtype"] == "bfloat16" else header["dtype"])
    stream.readinto(array.reshape(-1).view(np.uint8).data)
    return array


def _serve(adapter: dict[str, Any], requests: IO[bytes], replies: IO[bytes]) -> None:
    sessions: dict[int, Any] = {}
    for line in requests:
        request = json.loads(line)
        feeds = {header["name"]: _read_array(requests, header) for header in request["arrays"]}
        for number in request["release"]:
            sessions.pop(number, None)
        try:
            number, outputs = request.get("session"), []
            if number is not None and number not in sessions:
                sessions[number] = adapter["load"](request["path"], request["device"], request["outputs"])
            if request.get("run"):
                outputs = sessions[number](feeds)
            if not all(hasattr(each, "dtype") and not each.dtype.hasobject for each in outputs):
                raise TypeError("an output is not a tensor of numbers")
        except Exception as error:
            _write(replies, {"error": str(error) or repr(error), "unavailable": isinstance(error, ImportError)})
        else:
            _write(replies, {}, outputs)


def _exit_with_parent(parent: int) -> None:
    # A closed pipe goes unnoticed while a model runs, and that may be for ever.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _main(adapter_path: str, *search_path: str) -> None:
    here = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120 - pathlib is slow to import
    sys.path[:] = [*search_path, *(each for each in sys.path if each != here)]
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the library prints must not land among the replies.
    greeting = {"python": f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"}
    try:
        adapter = runpy.run_path(adapter_path)
        greeting.update(adapter["describe"]())
    except Exception as error:
        _write(replies, {**greeting, "error": str(error)})
        return
    _write(replies, greeting)
    _serve(adapter, sys.stdin.buffer, replies)


if __name__ == "__main__":
    _main(*sys.argv[1:])
