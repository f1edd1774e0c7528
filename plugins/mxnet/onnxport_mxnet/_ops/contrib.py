"""The contributed ops that belong to no larger family."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Step, product, refuses
from onnxport_mxnet._ops._checks import require_shape
from onnxport_mxnet._ops._tensors import widened, without_0d
from onnxport_mxnet._symbols.attributes import Length

ON_SPARSE_STRUCTURE = refuses(
    "_contrib_dgl_adjacency",
    "_contrib_dgl_csr_neighbor_non_uniform_sample",
    "_contrib_dgl_csr_neighbor_uniform_sample",
    "_contrib_dgl_graph_compact",
    "_contrib_dgl_subgraph",
    "_contrib_edge_id",
    "_contrib_getnnz",
    reason="it reads which entries a CSR matrix stores, and ONNX's operators take only dense tensors",
)


@translates("_contrib_quadratic")
def quadratic(op: Builder, x: Value, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
    values = widened(op, x)
    return op.cast(values * (values * np.float32(a) + np.float32(b)) + np.float32(c), x.dtype)


@translates("_contrib_gradientmultiplier", ignores=["scalar", "is_int"])
def gradient_multiplier(op: Builder, x: Value) -> Value:
    return x


@translates("_contrib_allclose")
def allclose(
    op: Builder, a: Value, b: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Value:
    distance, reference = widened(op, op.Max(a, b) - op.Min(a, b)), widened(op, b)
    close = op.Equal(a, b) | (distance <= op.Abs(reference) * np.float32(rtol) + np.float32(atol))
    if equal_nan and a.dtype.is_floating_point():
        close = close | (op.IsNaN(a) & op.IsNaN(b))
    return without_0d(op, op.cast(functions.reduce_all(op, close), DataType.UINT8))


@translates("_contrib_fft", ignores=["compute_size"])
def fft(op: Builder, x: Value) -> Value:
    """Along the last axis, with real and imaginary parts in turn."""
    *leading, length = x.dims
    spectrum = op.DFT(op.reshape(x, [product(leading), length, 1]))
    return op.reshape(op.declare(spectrum, [product(leading), length, 2]), [*leading, 2 * length])


@translates("_contrib_ifft", ignores=["compute_size"])
def inverse_fft(op: Builder, x: Value) -> Value:
    """The real part, which unlike in ONNX is not divided by the length."""
    *leading, doubled = x.dims
    dims = [product(leading), doubled // 2, 2]
    signal = op.declare(op.DFT(op.reshape(x, dims), inverse=1), dims)
    return op.reshape(op.Gather(signal, 0, axis=2) * dims[1], [*leading, dims[1]])


@translates("_contrib_count_sketch", ignores=["processing_batch_size"])
def count_sketch(op: Builder, x: Value, buckets: Value, signs: Value, *, out_dim: Length) -> Value:
    op.expect_range(buckets, 0, out_dim - 1)
    buckets, signs = (op.reshape(vector, x.dims[-1:]) for vector in (op.cast(buckets, DataType.INT64), signs))
    zeros = op.full([*x.dims[:-1], out_dim], 0, x.dtype)
    return op.ScatterElements(zeros, op.Expand(buckets, x.dims), x * signs, axis=-1, reduction="add")


@translates("_contrib_hawkesll")
def hawkes_log_likelihood(
    op: Builder,
    rates: Value,
    jumps: Value,
    decays: Value,
    memory: Value,
    lags: Value,
    marks: Value,
    lengths: Value,
    end_times: Value,
) -> list[Value]:
    """Of each sequence of marked events under a Hawkes process, and the process's memory at the end time."""
    require_shape(op, rates, "lda", [None, None])
    require_shape(op, lags, "lags", [rates.dims[0], None])
    (batch, kinds), steps, dtype = rates.dims, lags.dims[1], rates.dtype
    op.expect_range(marks, 0, kinds - 1)
    op.expect_range(lengths, 0, steps)

    def advance(memory: Value, elapsed: Value) -> tuple[Value, Value]:
        """What is left of the memory, and how many events were to be expected meanwhile."""
        left = memory * op.Exp(-decays * elapsed)
        return left, rates * elapsed + jumps * (memory - left)

    def observe(state: list[Value], event: list[Value]) -> Step:
        (total, memory, last_seen), (time, happens) = state, event
        left, expected = advance(memory, time - last_seen)
        total += op.Where(happens, op.Log(rates + jumps * decays * left) - expected, 0)
        return Step([total, op.Where(happens, left + 1, memory), op.Where(happens, time, last_seen)])

    counted = op.Unsqueeze(op.Unsqueeze(op.arange(steps, dtype), [1]) < lengths, [2])
    happens = counted & op.Equal(op.Unsqueeze(op.Transpose(marks), [2]), op.arange(kinds, marks.dtype))
    times = op.Unsqueeze(op.CumSum(op.Transpose(lags), 0), [2])
    zeros = op.full([batch, kinds], 0, dtype)
    total, memory, last_seen = op.scan(observe, [zeros, memory, zeros], [times, happens])
    left, expected = advance(memory, op.Unsqueeze(end_times, [1]) - last_seen)
    return [op.ReduceSum(total - expected, [1], keepdims=0), left]
