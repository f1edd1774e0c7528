"""Random numbers of many distributions, made from ONNX's normal and uniform ones.

ONNX Runtime seeds a linear generator for each node by the node's position in its own graph. So no loop draws any
number, since two loops would repeat each other. And only `uniform` uses uniform draws: after `set_seed` with a small
seed those of two nodes are correlated, where normal ones soon fall out of step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_ir import DataType

from onnxport import Builder, Value, functions
from onnxport.plugin import Dim, Step
from onnxport_mxnet._ops._tensors import expand

Dims = Sequence[Dim]

# Marsaglia and Tsang's method accepts over 95 of 100 candidates, so all of these fail once in 10^9 times.
_GAMMA_CANDIDATES = 7
# A count lies this many deviations from its mean less than once in 10^11 times.
_TAIL_DEVIATIONS = 7
# Enough for every count that MXNet's int32 holds.
_MOST_STEPS = 1_000_000


def _draw(op: Builder, op_type: str, dims: Dims, dtype: DataType) -> Value:
    if len(dims) and all(isinstance(dim, int) for dim in dims):
        return op.emit(op_type, shape=list(dims), dtype=dtype)[0]
    return op.emit(f"{op_type}Like", op.full(dims, 0, dtype))[0]


def uniform(op: Builder, dims: Dims, low: Value, high: Value) -> Value:
    return _draw(op, "RandomUniform", dims, low.dtype) * (high - low) + low


def normal(op: Builder, dims: Dims, mean: Value, deviation: Value) -> Value:
    return _draw(op, "RandomNormal", dims, mean.dtype) * deviation + mean


def standard_exponential(op: Builder, dims: Dims, dtype: DataType = DataType.DOUBLE) -> Value:
    """Never 0, since callers divide by it and take its logarithm."""
    pairs = _draw(op, "RandomNormal", [*dims, 2], dtype)
    return op.Max(op.ReduceSumSquare(pairs, [len(dims)], keepdims=0) * 0.5, 1e-20)


def _unit(op: Builder, dims: Dims) -> Value:
    """Uniform in [0, 1), as float64."""
    return 1 - op.Exp(-standard_exponential(op, dims))


def logistic(op: Builder, dims: Dims, centre: Value, scale: Value) -> Value:
    first, second = (standard_exponential(op, dims, scale.dtype) for _ in range(2))
    return op.Log(first / second) * scale + centre


def laplace(op: Builder, dims: Dims, centre: Value, scale: Value) -> Value:
    first, second = (standard_exponential(op, dims, scale.dtype) for _ in range(2))
    return (first - second) * scale + centre


def gamma(op: Builder, dims: Dims, shape: Value, scale: Value) -> Value:
    dtype, shape = shape.dtype, op.cast(shape, DataType.DOUBLE)
    centre = op.Where(shape < 1, shape + 1, shape) - 1 / 3
    tries = [_GAMMA_CANDIDATES, *dims]
    deviate = _draw(op, "RandomNormal", tries, shape.dtype)
    root = deviate / op.Sqrt(centre * 9) + 1
    cube = root * root * root
    bound = deviate * deviate * 0.5 + centre * (1 - cube + op.Log(cube))
    accepted = op.cast(-standard_exponential(op, tries) < bound, DataType.INT32)
    chosen = op.Squeeze(op.GatherElements(op.Abs(cube), op.ArgMax(accepted, axis=0), axis=0), [0])
    shrunk = op.Where(shape < 1, op.Exp(-standard_exponential(op, dims) / shape), 1)
    return op.cast(chosen * centre * shrunk, dtype) * scale


def _count(
    op: Builder, drawn: Value, mean: Value, log_chance: Callable[[Value], Value], ratio: Callable[[Value], Value]
) -> Value:
    """The quantile `drawn` of a count whose variance is at most its mean. `ratio(k)` is P(k + 1) / P(k)."""
    reach = op.Sqrt(mean) * _TAIL_DEVIATIONS
    first, last = op.Max(op.Floor(mean - reach), 0), mean + reach + _TAIL_DEVIATIONS**2

    def advance(_index: Value, state: list[Value]) -> Step:
        count, chance, left = state
        left, following = left - chance, chance * ratio(count)
        further = (left > 0) & (count < last) & (following > 0)
        state = [op.Where(further, count + 1, count), following, op.Where(further, left, 0)]
        return Step(state, keep_going=functions.reduce_any(op, further))

    start = [expand(op, each, drawn.dims) for each in (first, op.Exp(log_chance(first)), drawn)]
    return op.loop(advance, start, count=_MOST_STEPS)[0]


def log_poisson(op: Builder, count: Value, rate: Value) -> Value:
    return count * op.Log(rate) - functions.lgamma(op, count + 1) - rate


def poisson(op: Builder, dims: Dims, rate: Value) -> Value:
    rate = op.cast(rate, DataType.DOUBLE)
    return _count(
        op, _unit(op, dims), rate, lambda count: log_poisson(op, count, rate), lambda count: rate / (count + 1)
    )


def _binomial_quantile(op: Builder, drawn: Value, trials: Value, chance: Value) -> Value:
    rarer = op.Max(op.Min(chance, 1 - chance), 0)

    def log_chance(count: Value) -> Value:
        whole, hits, misses = (functions.lgamma(op, each + 1) for each in (trials, count, trials - count))
        return whole - hits - misses + count * op.Log(rarer) + (trials - count) * functions.log1p(op, -rarer)

    odds = rarer / (1 - rarer)
    count = _count(op, drawn, trials * rarer, log_chance, lambda count: (trials - count) / (count + 1) * odds)
    return op.Where(chance > 0.5, trials - count, count)


def binomial(op: Builder, dims: Dims, trials: Value, chance: Value) -> Value:
    return _binomial_quantile(op, _unit(op, dims), op.cast(trials, DataType.DOUBLE), op.cast(chance, DataType.DOUBLE))


def negative_binomial(op: Builder, dims: Dims, failures: Value, chance: Value) -> Value:
    return poisson(op, dims, gamma(op, dims, failures, (1 - chance) / chance))


def generalized_negative_binomial(op: Builder, dims: Dims, mean: Value, dispersion: Value) -> Value:
    rate = gamma(op, dims, op.Reciprocal(dispersion), dispersion * mean)
    return poisson(op, dims, op.Where(op.Equal(dispersion, 0), mean, rate))


def multinomial(op: Builder, dims: Dims, trials: Value, chances: Value) -> Value:
    """How often each class comes up, along a new last axis. The last class takes what the others leave."""
    chances, classes = op.move_axis(op.cast(chances, DataType.DOUBLE), -1, 0), chances.dims[-1]
    unspent = 1 - op.CumSum(chances, 0, exclusive=1)
    drawn = _unit(op, [classes, *dims])

    def share(index: Value, state: list[Value]) -> Step:
        own, rest = op.Gather(chances, index), op.Gather(unspent, index)
        chance = op.Where(op.Equal(index, classes - 1) | (own >= rest), 1, own / rest)
        count = _binomial_quantile(op, op.Gather(drawn, index), state[0], chance)
        return Step([state[0] - count], [count])

    _, counts = op.loop(share, [expand(op, op.cast(trials, DataType.DOUBLE), dims)], count=classes)
    return op.move_axis(counts, 0, -1)


def integers(op: Builder, dims: Dims, count: Dim | float) -> Value:
    """From 0 to under `count`, as int64."""
    return op.cast(_unit(op, dims) * op.tensor(count, DataType.DOUBLE), DataType.INT64)


def categories(op: Builder, chances: Value, count: Dim) -> Value:
    """`count` classes for each row of `chances`. As in MXNet, a row is taken to add up to 1."""
    totals = op.CumSum(op.cast(chances, DataType.DOUBLE), chances.rank - 1)
    totals = op.Where(op.IsNaN(totals), float("inf"), totals)  # MXNet's search stops at the first NaN.
    found = functions.search_sorted(op, totals, _unit(op, [*chances.dims[:-1], count]), right=True)
    return op.Min(found, chances.dims[-1] - 1)


def without_replacement(op: Builder, size: Dim, count: Dim, weights: Value | None = None) -> Value:
    """`count` different numbers under `size`: the first to ring, of clocks that ring at the rates `weights`."""
    times = standard_exponential(op, [size])
    times = times if weights is None else times / op.cast(weights, DataType.DOUBLE)
    return op.emit("TopK", times, [count], largest=0)[1]
