"""The part of the worker that runs MXNet's autograd. Like the rest, it imports only the standard library."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_int, c_uint, c_void_p
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxport_mxnet._reference._worker import Library

# The start of the name of the array that holds an output's gradient; the output's position follows.
OUTPUT_GRADIENT = "__onnxport_gradient__"
_WRITE = 1


def _handles(arrays: Sequence[c_void_p]) -> Any:
    return (c_void_p * len(arrays))(*arrays)


def run_in_training(
    library: Library, symbol: c_void_p, arrays: dict[str, c_void_p], wrt: Sequence[str], cleanup: ExitStack
) -> list[c_void_p]:
    """Return the gradients of `wrt` and then the last output, or all outputs if `wrt` is empty."""
    gradients = []
    for name in wrt:
        gradient, memory = library.new_array(*library.layout(arrays[name]))
        cleanup.callback(library.free_array, gradient)
        memory[:] = bytes(memory.nbytes)
        gradients.append(gradient)
    requests = (c_uint * len(wrt))(*[_WRITE] * len(wrt))
    variables = _handles([arrays[name] for name in wrt])
    library.call("MXAutogradMarkVariables", len(wrt), variables, requests, _handles(gradients))
    with ExitStack() as modes:
        for switch in ["MXAutogradSetIsTraining", *["MXAutogradSetIsRecording"] * bool(wrt)]:
            library.call(switch, 1, byref(c_int()))
            modes.callback(library.call, switch, 0, byref(c_int()))
        # Recorded as a whole, a graph fails if one of its outputs has no part in the gradients.
        outputs = library.forward(symbol, arrays, cleanup, inline_limit=b"1000000000")
    if not wrt:
        return outputs
    seeded = [index for index in range(len(outputs)) if f"{OUTPUT_GRADIENT}{index}" in arrays]
    ends = _handles([outputs[index] for index in seeded])
    seeds = _handles([arrays[f"{OUTPUT_GRADIENT}{index}"] for index in seeded])
    if seeded:
        library.call("MXAutogradBackwardEx", len(seeded), ends, seeds, 0, None, 0, 0, 1, None, None)
    return [*gradients, outputs[-1]]
