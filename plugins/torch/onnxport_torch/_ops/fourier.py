"""Fourier transforms, short-time transforms and windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Dim, ceil_divide, minimum, product
from onnxport_torch._base.tensors import to_array, torch_dtype
from onnxport_torch._capture.graph import TORCH_OP
from onnxport_torch._ops.axes import along, positions, with_size
from onnxport_torch._ops.complex_parts import Complex, as_complex, complex_rows, gives_complex, on_parts, pack, unpack
from onnxport_torch._ops.creation import DTYPE
from onnxport_torch._ops.padding import pad
from onnxport_torch._ops.promotion import compute_dtype, result_dtype, widen

Signal = Value | Complex
_DFT_OPSET = 17
# Runtimes are slow and imprecise at lengths other than powers of two. Up to this one, a matrix is small.
_LONGEST_BY_MATRIX = 512


def _parts(x: Signal, function: Any) -> Any:
    return x.map(function) if isinstance(x, Complex) else function(x)


def _by_matrix(op: Builder, x: Signal, axis: int, count: Dim, inverse: bool) -> Complex:
    length = x.dims[axis]
    turns = op.Mod(op.Unsqueeze(op.arange(length), [1]) * op.arange(count), length)
    angles = op.cast(turns, DataType.DOUBLE) * (2 * math.pi if inverse else -2 * math.pi) / length
    cosines, sines = widen(op, op.Cos(angles)), widen(op, op.Sin(angles))

    def transformed(part: Value) -> Complex:
        return Complex(cosines, sines).map(functools.partial(op.MatMul, op.move_axis(part, axis, -1)))

    result = transformed(x.real if isinstance(x, Complex) else x)
    if isinstance(x, Complex):
        turned = transformed(x.imag)
        result = Complex(result.real - turned.imag, result.imag + turned.real)
    return result.map(lambda part: op.move_axis(part, -1, axis))


def _transform(op: Builder, x: Signal, axis: int, inverse: bool, onesided: bool = False) -> Complex:
    """The sums along one axis, with no scaling."""
    result = _sums(op, x, axis, inverse, onesided)
    if isinstance(x, Complex):
        return result
    # The first and the middle bin of a real signal are real. Rounding there would turn a phase of pi into -pi.
    doubled = positions(op, result.imag, axis) * 2
    is_real = op.Or(op.Equal(doubled, 0), op.Equal(doubled - x.dims[axis], 0))
    return Complex(result.real, op.Where(is_real, 0.0, result.imag))


def _sums(op: Builder, x: Signal, axis: int, inverse: bool, onesided: bool) -> Complex:
    length = x.dims[axis]
    count = length // 2 + 1 if onesided else length
    dims = with_size(x.dims, axis, count)
    if 0 in dims:
        return as_complex(op, op.full(dims, 0, result_dtype(op)), compute_dtype(result_dtype(op)))
    is_power_of_two = isinstance(length, int) and length > 2 and length.bit_count() == 1
    if op.opset < _DFT_OPSET or (isinstance(length, int) and not is_power_of_two and length <= _LONGEST_BY_MATRIX):
        return _by_matrix(op, x, axis, count, inverse)
    signal = op.Unsqueeze(x, [x.rank]) if isinstance(x, Value) else pack(op, x.conjugate() if inverse else x)
    signal = op.Unsqueeze(signal if is_power_of_two else op.cast(signal, DataType.DOUBLE), [0])
    spectrum = op.declare(op.DFT(signal, None, axis + 1, onesided=int(onesided)), [1, *dims, 2])
    result = unpack(op, widen(op, op.Squeeze(spectrum, [0])))
    return result.conjugate() if inverse else result


def _fitted(op: Builder, x: Signal, axis: int, length: Dim) -> Any:
    """`x` cut or padded with zeros to `length`."""

    def fit(part: Value) -> Value:
        kept, dims = minimum(part.dims[axis], length), with_size(part.dims, axis, length)
        part = op.slice(part, axis, 0, kept)
        return part if kept == length else op.declare(op.Pad(part, [0, length - kept], None, [axis]), dims)

    return _parts(x, fit)


def _to_real(op: Builder, x: Signal, axis: int, length: Dim, inverse: bool) -> Value:
    """The transform of the Hermitian signal of this length whose first half is `x`."""
    x = _fitted(op, x, axis, length // 2 + 1)
    places = op.arange(length)
    mirrored = op.tensor(length) - places
    whole = _parts(x, lambda part: op.Gather(part, op.Min(places, mirrored), axis=axis))
    if isinstance(whole, Complex):
        whole = Complex(whole.real, whole.imag * along(op, widen(op, op.Sign(mirrored - places)), axis, len(x.dims)))
    return _transform(op, whole, axis, inverse).real


def _transform_axes(
    op: Builder, x: Signal, axes: Sequence[int], lengths: Sequence[Dim], kind: str, inverse: bool, power: float
) -> Signal:
    """`kind` says what the last axis is: "full", "to half" or "from half". The sums are divided by size ** `power`."""
    x = _parts(x, functools.partial(widen, op))
    pairs = list(zip(axes, lengths, strict=True))
    for axis, length in pairs[:-1] if kind == "from half" else pairs[::-1]:
        x = _transform(op, _fitted(op, x, axis, length), axis, inverse, kind == "to half" and axis == axes[-1])
    if kind == "from half":
        x = _to_real(op, x, axes[-1], lengths[-1], inverse)
    elif not pairs:
        x = as_complex(op, x, compute_dtype(result_dtype(op)))
    if not power:
        return x
    size = widen(op, product(lengths))
    divisor = size if power == 1 else op.Sqrt(size)
    scaled: Signal = _parts(x, lambda part: part / divisor)
    return scaled


def _fft(
    kind: str, inverse: bool, op: Builder, x: Signal, sizes: Any = None, dims: Any = None, norm: str | None = None
) -> Signal:
    if isinstance(dims, int):
        sizes, dims = None if sizes is None else [sizes], [dims]
    rank = len(x.dims)
    axes = [dim % rank for dim in (range(rank - len(sizes or x.dims), rank) if dims is None else dims)]
    own = [x.dims[axis] for axis in axes]
    if kind == "from half":
        own[-1] = 2 * (own[-1] - 1)
    lengths = [default if size == -1 else size for size, default in zip(sizes or own, own, strict=True)]
    power = 0.5 if norm == "ortho" else float(inverse != (norm == "forward"))
    return _transform_axes(op, x, axes, lengths, kind, inverse, power)


TRANSFORMS = complex_rows(
    {
        f"fft_{name} fft_{name}2 fft_{name}n": functools.partial(_fft, kind, inverse)
        for name, kind, inverse in (
            ("fft", "full", False),
            ("ifft", "full", True),
            ("rfft", "to half", False),
            ("ihfft", "to half", True),
            ("irfft", "from half", True),
            ("hfft", "from half", False),
        )
    }
)
# These two also take a real tensor, and then have nothing complex about them.
REAL_TRANSFORMS = [
    translates(*(f"aten::fft_{name}{suffix}" for suffix in ("", "2", "n")))(
        on_parts(functools.partial(_fft, "from half", inverse))
    )
    for name, inverse in (("irfft", True), ("hfft", False))
]


@translates("aten_complex::_fft_c2c")
@on_parts
def complex_to_complex(op: Builder, x: Complex, dims: Sequence[int], normalization: int, forward: bool) -> Signal:
    return _transform_axes(op, x, dims, [x.dims[dim] for dim in dims], "full", not forward, normalization / 2)


@translates("aten_complex::_fft_r2c")
@on_parts
def real_to_complex(op: Builder, x: Value, dims: Sequence[int], normalization: int, onesided: bool) -> Signal:
    kind = "to half" if onesided else "full"
    return _transform_axes(op, x, dims, [x.dims[dim] for dim in dims], kind, False, normalization / 2)


@translates("aten_complex::_fft_c2r")
@on_parts
def complex_to_real(op: Builder, x: Complex, dims: Sequence[int], normalization: int, length: Dim) -> Signal:
    lengths = [*(x.dims[dim] for dim in dims[:-1]), length]
    return _transform_axes(op, x, dims, lengths, "from half", True, normalization / 2)


def _centred_window(op: Builder, window: Signal | None, length: int, size: int) -> Any:
    window = op.full([length], 1, result_dtype(op)) if window is None else window
    before = (size - length) // 2
    return _parts(window, lambda part: pad(op, widen(op, part), [before, size - length - before]))


def _windowed(op: Builder, frames: Signal, window: Signal) -> Any:
    if isinstance(window, Complex):
        return as_complex(op, frames, window.real.dtype) * window
    return _parts(frames, lambda part: part * window)


@translates("aten::stft.default", "aten_complex::stft.default")
@on_parts
def stft(
    op: Builder,
    x: Signal,
    size: int,
    hop: int | None,
    window_length: int | None,
    window: Signal | None,
    normalized: bool,
    onesided: bool | None,
    _return_complex: bool | None,
    align_to_window: bool | None = None,
) -> Signal:
    if align_to_window:
        raise UnsupportedError("align_to_window is not supported")
    hop, axis = hop or size // 4, len(x.dims) - 1
    op.require_at_least(x.dims[axis], size, "the length of the signal")
    places = op.Unsqueeze(op.arange((x.dims[axis] - size) // hop + 1) * hop, [1]) + op.arange(size)
    frames = _parts(x, lambda part: op.Gather(widen(op, part), places, axis=axis))
    frames = _windowed(op, frames, _centred_window(op, window, window_length or size, size))
    kind = "full" if onesided is False or isinstance(frames, Complex) else "to half"
    spectra = _transform_axes(op, frames, [axis + 1], [size], kind, False, normalized / 2)
    result: Complex = _parts(spectra, lambda part: op.move_axis(part, -1, -2))
    return result if gives_complex(op) else pack(op, result)


def _overlap_add(op: Builder, frames: Value, hop: int) -> Value:
    """Cuts the frames into pieces of one hop. Rows that are re-read one piece shorter shift each by its number."""
    *batch, count, size = frames.dims
    pieces = ceil_divide(size, hop)
    cut = op.reshape(_fitted(op, frames, frames.rank - 1, pieces * hop), [*batch, count, pieces, hop])
    spaced = _fitted(op, op.move_axis(cut, -2, -3), len(batch) + 1, count + pieces)
    length = (count + pieces - 1) * hop
    flat = _fitted(op, op.reshape(spaced, [*batch, pieces * (length + hop)]), len(batch), pieces * length)
    return op.ReduceSum(op.reshape(flat, [*batch, pieces, length]), [len(batch)], keepdims=0)


@translates("aten_complex::istft")
@on_parts
def istft(
    op: Builder,
    spectra: Complex,
    size: int,
    hop: int | None,
    window_length: int | None,
    window: Signal | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Dim | None,
    return_complex: bool,
) -> Any:
    hop, axis, count = hop or size // 4, len(spectra.dims) - 1, spectra.dims[-1]
    spectra = spectra.map(lambda part: op.move_axis(part, -1, -2))
    kind = "full" if return_complex else "from half"
    frames = _transform_axes(op, spectra, [axis], [size], kind, True, 0.5 if normalized else 1)
    window = _centred_window(op, window, window_length or size, size)
    if isinstance(window, Complex):
        raise UnsupportedError("its window must be real")
    envelope = _overlap_add(op, op.Expand(window * window, [count, size]), hop)
    start, whole = size // 2 * center, size + hop * (count - 1)
    stop = whole - start if length is None else minimum(start + length, whole)

    def waveform(part: Value) -> Value:
        signal = op.slice(_overlap_add(op, part * window, hop) / envelope, -1, start, stop)
        signal = op.declare(signal, with_size(signal.dims, -1, stop - start))
        return signal if length is None else _fitted(op, signal, axis - 1, length)

    return _parts(frames, waveform)


@translates("aten::hann_window", "aten::hamming_window", "aten::blackman_window", ignores=DTYPE)
@translates("aten::bartlett_window", "aten::kaiser_window", "aten::fft_fftfreq", "aten::fft_rfftfreq", ignores=DTYPE)
def fixed_table(op: Builder, *args: Any) -> Value:
    """These take no tensor and no dynamic size, so torch can work them out now."""
    if not all(isinstance(argument, int | float) for argument in args):
        raise UnsupportedError("its length must be fixed")
    return op.tensor(to_array(op.source.meta[TORCH_OP](*args, dtype=torch_dtype(result_dtype(op)))))
