"""Random ops. They follow MXNet's distributions, but their numbers come from the runtime's own generator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence

from onnx_ir import DataType

from onnxport import Builder, InputError, UnsupportedError, Value, functions, translates
from onnxport.plugin import Operand, Translator, product, refuses
from onnxport_mxnet._ops import _draws
from onnxport_mxnet._ops._draws import Dims, standard_exponential
from onnxport_mxnet._ops._tensors import at_least_1d, unknown_size, unsqueeze
from onnxport_mxnet._symbols.attributes import Shape

Sampler = Callable[..., Value]
"""Takes the builder, the shape, and the distribution's parameters as floats of one dtype that broadcast to it."""

_BIASED = (
    "The export draws exact binomial counts. MXNet's own are biased, by up to about 1, where 10 or more are expected."
)

CANDIDATE_SAMPLER = refuses(
    "_sample_unique_zipfian", reason="it draws the classes of a sampled softmax in training; export the full softmax"
)


def _sample(op: Builder, sampler: Sampler, dims: Dims, parameters: Sequence[Operand], dtype: DataType | None) -> Value:
    dtype = DataType.FLOAT if dtype is None else dtype
    if 0 in dims:
        return op.full(dims, 0, dtype)
    working = DataType.DOUBLE if dtype == DataType.DOUBLE else DataType.FLOAT
    return op.declare(op.cast(sampler(op, dims, *(op.tensor(each, working) for each in parameters)), dtype), dims)


def _translator(name: str, function: Callable[..., Value], defaults: Mapping[str, float | None]) -> Translator:
    """States the distribution's parameters, which `function` takes as `**given`, in its signature."""
    *own, _ = inspect.signature(function, eval_str=True).parameters.values()
    added = [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=float | None)
        for key, default in defaults.items()
    ]
    function.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return Translator((name,), function, ignores=["ctx"])


def _stated(op: Builder, shape: Shape | None) -> Shape:
    if shape is None or unknown_size(op) in (shape or (0,)):
        raise UnsupportedError("it leaves its shape to the layers after it; use the op's `_like` form")
    return shape


def _per_element(op: Builder, parameter: Value, shape: Shape) -> Value:
    return unsqueeze(op, parameter, range(parameter.rank, parameter.rank + len(shape)))


def _legacy_forms(name: str, sampler: Sampler, **defaults: float) -> Iterator[Translator]:
    """With a stated shape, with the shape of an input, and with tensors for parameters."""

    def by_shape(op: Builder, *, shape: Shape | None = None, dtype: DataType | None = None, **given: float) -> Value:
        return _sample(op, sampler, _stated(op, shape), list((defaults | given).values()), dtype)

    def like(op: Builder, x: Value, **given: float) -> Value:
        return _sample(op, sampler, x.dims, list((defaults | given).values()), x.dtype)

    def by_tensors(op: Builder, *parameters: Value, shape: Shape = (), dtype: DataType | None = None) -> Value:
        op.require_equal(len(parameters), len(defaults), "the numbers of inputs and of parameters")
        spread = [_per_element(op, parameter, shape) for parameter in parameters]
        return _sample(op, sampler, [*parameters[0].dims, *shape], spread, dtype)

    yield _translator(f"_random_{name}", by_shape, defaults)
    if name != "binomial":
        yield _translator(f"_random_{name}_like", like, defaults)
    yield Translator((f"_sample_{name}",), by_tensors)


def _binomial(op: Builder, dims: Dims, trials: Value, chance: Value) -> Value:
    op.note(_BIASED)
    return _draws.binomial(op, dims, trials, chance)


LEGACY = [
    *_legacy_forms("uniform", _draws.uniform, low=0, high=1),
    *_legacy_forms("normal", _draws.normal, loc=0, scale=1),
    *_legacy_forms("exponential", lambda op, dims, rate: standard_exponential(op, dims, rate.dtype) / rate, lam=1),
    *_legacy_forms("gamma", _draws.gamma, alpha=1, beta=1),
    *_legacy_forms("poisson", _draws.poisson, lam=1),
    *_legacy_forms("binomial", _binomial, n=1, p=1),
    *_legacy_forms("negative_binomial", _draws.negative_binomial, k=1, p=1),
    *_legacy_forms("generalized_negative_binomial", _draws.generalized_negative_binomial, mu=1, alpha=1),
]


def _numpy_dims(op: Builder, tensors: Sequence[Value], size: Shape | None, appends: bool = False) -> Dims:
    """If `appends`, or if `size` starts with -2, the parameters' own shape follows `size`."""
    if size is not None and not appends and size[:1] != (-2,):
        return size
    leading = [dim for dim in size or () if dim != -2]
    if len(tensors) == 2:
        return [*leading, *op.Equal(*(op.cast(each, DataType.FLOAT) for each in tensors)).dims]
    return [*leading, *(tensors[0].dims if tensors else ())]


def _numpy_form(name: str, sampler: Sampler, **defaults: float | None) -> Translator:
    def translate(
        op: Builder,
        *tensors: Value,
        size: Shape | None = None,
        dtype: DataType | None = DataType.FLOAT,
        **given: float | None,
    ) -> Value:
        """Each parameter that is None is an input."""
        scalars, inputs = list((defaults | given).values()), iter(tensors)
        op.require_equal(len(tensors), scalars.count(None), "the numbers of inputs and of parameters that are None")
        parameters = [next(inputs) if scalar is None else scalar for scalar in scalars]
        return _sample(op, sampler, _numpy_dims(op, tensors, size, name.endswith("_n")), parameters, dtype)

    return _translator(f"_npi_{name}", translate, defaults)


def _from_exponential(transform: Callable[..., Value]) -> Sampler:
    return lambda op, dims, *parameters: transform(op, standard_exponential(op, dims, parameters[0].dtype), *parameters)


NUMPY = [
    *(_numpy_form(name, _draws.uniform, low=None, high=None) for name in ("uniform", "uniform_n")),
    *(_numpy_form(name, _draws.normal, loc=None, scale=None) for name in ("normal", "normal_n")),
    _numpy_form("gamma", _draws.gamma, shape=None, scale=None),
    _numpy_form("laplace", _draws.laplace, loc=None, scale=None),
    _numpy_form("logistic", _draws.logistic, loc=None, scale=None),
    _numpy_form("gumbel", _from_exponential(lambda op, x, loc, scale: loc - op.Log(x) * scale), loc=None, scale=None),
    _numpy_form("exponential", _from_exponential(lambda op, x, scale: x * scale), scale=1),
    _numpy_form("rayleigh", _from_exponential(lambda op, x, scale: op.Sqrt(x * 2) * scale), scale=1),
    _numpy_form("pareto", _from_exponential(lambda op, x, a: functions.expm1(op, x / a)), a=None),
    _numpy_form("weibull", _from_exponential(lambda op, x, a: op.Pow(x, op.Reciprocal(a))), a=None),
    _numpy_form("powerd", _from_exponential(lambda op, x, a: op.Exp(-x / a)), a=None),
]


@translates("_npi_bernoulli", ignores=["ctx"])
def bernoulli(
    op: Builder,
    *tensors: Value,
    prob: float | None = None,
    logit: float | None = None,
    size: Shape | None = None,
    dtype: DataType | None = None,
    is_logit: bool,
) -> Value:
    def sampler(op: Builder, dims: Dims, parameter: Value) -> Value:
        return standard_exponential(op, dims, parameter.dtype) > -op.Log(
            op.Sigmoid(parameter) if is_logit else parameter
        )

    parameters: list[Operand] = [each for each in (*tensors, prob, logit) if each is not None]
    op.require_equal(len(parameters), 1, "the number of chances and logits, and 1,")
    return _sample(op, sampler, _numpy_dims(op, tensors, size), parameters, dtype)


@translates("_random_randint", ignores=["ctx"])
def randint(op: Builder, *, low: int, high: int, shape: Shape | None = None, dtype: DataType | None = None) -> Value:
    if high <= low:
        raise InputError(f"high must be above low, but they are {high} and {low}")
    return op.cast(_draws.integers(op, _stated(op, shape), float(high - low)) + low, dtype or DataType.INT32)


@translates("_shuffle")
def shuffle(op: Builder, x: Value) -> Value:
    return op.Gather(x, _draws.without_replacement(op, x.dims[0], x.dims[0])) if x.rank and 0 not in x.dims else x


@translates("_npi_choice", ignores=["ctx"])
def choice(
    op: Builder,
    *tensors: Value,
    a: int | None,
    size: Shape | None,
    replace: bool = True,
    weighted: bool = False,
) -> Value:
    """It gives positions, also where an input holds the things to choose from."""
    op.require_equal(len(tensors), (a is None) + weighted, "the number of inputs and what `a` and `weighted` imply")
    population, dims = product(tensors[0].dims) if a is None else a, size or ()
    weights = tensors[-1] if weighted else None
    if not replace:
        op.require_at_least(population, product(dims), "the number of things to choose from")
        return op.reshape(_draws.without_replacement(op, population, product(dims), weights), dims)
    if weights is None:
        return _draws.integers(op, dims, population)
    return op.reshape(_draws.categories(op, weights, product(dims)), dims)


@translates("_sample_categorical")
def categorical(
    op: Builder, chances: Value, *, shape: Shape = (), get_prob: bool = False, dtype: DataType = DataType.INT32
) -> list[Value]:
    classes = _draws.categories(op, chances, product(shape))
    results = [op.cast(classes, dtype)]
    if get_prob:
        results.append(op.Log(op.GatherElements(chances, classes, axis=-1)))
    return [at_least_1d(op, op.reshape(result, [*chances.dims[:-1], *shape])) for result in results]


@translates("_sample_multinomial", ignores=["ctx"])
def multinomial(
    op: Builder,
    first: Value,
    chances: Value | None = None,
    *,
    shape: Shape = (),
    get_prob: bool = False,
    dtype: DataType = DataType.INT32,
) -> list[Value]:
    """In MXNet 1 this draws classes. In MXNet 2 it counts them over `first` trials, in the dtype of `first`."""
    if chances is None:
        return categorical(op, first, shape=shape, get_prob=get_prob, dtype=dtype)
    op.note(_BIASED)
    spread = unsqueeze(op, chances, range(first.rank, first.rank + len(shape)))
    return [op.cast(_draws.multinomial(op, [*first.dims, *shape], _per_element(op, first, shape), spread), first.dtype)]


@translates("_npi_multinomial")
def numpy_multinomial(
    op: Builder,
    chances: Value | None = None,
    *,
    n: int,
    pvals: tuple[float, ...] | None = None,
    size: Shape | None = None,
) -> Value:
    chances = op.tensor(pvals or (), DataType.DOUBLE) if chances is None else chances
    return op.cast(_draws.multinomial(op, size or (), op.tensor(n), chances), DataType.INT64)
