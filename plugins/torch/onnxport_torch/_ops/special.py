"""`torch.special`, beyond the everyday functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from onnx_ir import DataType

from onnxport import Builder, Value, functions, translates
from onnxport.plugin import Step
from onnxport_torch._ops.axes import broadcast_dims, expand_to
from onnxport_torch._ops.promotion import Scalar, result_dtype, to_result, widen
from onnxport_torch._ops.tables import rows


def _in_double(formula: Callable[..., Value], op: Builder, *operands: Scalar) -> Value:
    return to_result(op, formula(op, *(op.cast(widen(op, operand), DataType.DOUBLE) for operand in operands)))


def _bessel_rows(order: int) -> dict[str, Callable[..., Value]]:
    of = functools.partial(functools.partial, order=order)
    return {
        f"special_bessel_j{order}": of(functions.bessel_j),
        f"special_bessel_y{order}": of(functions.bessel_y),
        f"special_i{order} special_modified_bessel_i{order}": of(functions.bessel_i),
        f"special_i{order}e": of(functions.bessel_i, scaled=True),
        f"special_modified_bessel_k{order}": of(functions.bessel_k),
        f"special_scaled_modified_bessel_k{order}": of(functions.bessel_k, scaled=True),
    }


FORMULAS = rows(
    _in_double,
    {
        **_bessel_rows(0),
        **_bessel_rows(1),
        "i0": functools.partial(functions.bessel_i, order=0),
        "special_spherical_bessel_j0": lambda op, x: op.Where(
            op.IsInf(x), 0, op.Where(op.Equal(x, 0), 1, op.Sin(x) / x)
        ),
        "special_airy_ai": functions.airy_ai,
        "erfc special_erfc": functions.erfc,
        "special_erfcx": functions.erfcx,
        "special_ndtr": lambda op, x: functions.erfc(op, x * -math.sqrt(0.5)) * 0.5,
        "special_log_ndtr": functions.log_normal_cdf,
        "special_ndtri": functions.normal_quantile,
        "special_entr": lambda op, x: op.Where(x < 0, -math.inf, op.Where(op.Equal(x, 0), 0, -x * op.Log(x))),
        "special_zeta": functions.hurwitz_zeta,
        "igamma special_gammainc": functions.incomplete_gamma,
        "igammac special_gammaincc": functools.partial(functions.incomplete_gamma, upper=True),
    },
)


@translates("aten::polygamma", "aten::special_polygamma")
def polygamma(op: Builder, order: int, x: Value) -> Value:
    if order == 0:
        return to_result(op, functions.digamma(op, widen(op, x)))
    factor = math.factorial(order) * (-1.0) ** (order + 1)
    return _in_double(lambda op, *operands: functions.hurwitz_zeta(op, *operands) * factor, op, order + 1, x)


@dataclass(frozen=True)
class _Recurrence:
    """Orthogonal polynomials, of which the one of degree 0 is 1."""

    first: Callable[[Value], Value]
    following: Callable[[Value, Value, Value, Value], Value]
    """From x, the degree k, and the polynomials of degree k and k - 1."""
    shifted: bool = False
    overflows: bool = False
    """Whether torch gives NaN for a degree that would overflow at most points."""


_CHEBYSHEV: dict[str, Callable[[Value], Value]] = {
    "t": lambda x: x,
    "u": lambda x: x * 2,
    "v": lambda x: x * 2 - 1,
    "w": lambda x: x * 2 + 1,
}
_POLYNOMIALS = {
    f"special_{'shifted_' * shifted}chebyshev_polynomial_{kind}": _Recurrence(
        first, lambda x, k, now, before: x * 2 * now - before, shifted
    )
    for kind, first in _CHEBYSHEV.items()
    for shifted in (False, True)
} | {
    "special_hermite_polynomial_h": _Recurrence(
        lambda x: x * 2, lambda x, k, now, before: x * 2 * now - k * 2 * before, overflows=True
    ),
    "special_hermite_polynomial_he": _Recurrence(
        lambda x: x, lambda x, k, now, before: x * now - k * before, overflows=True
    ),
    "special_laguerre_polynomial_l": _Recurrence(
        lambda x: 1 - x, lambda x, k, now, before: ((k * 2 + (1 - x)) * now - k * before) / (k + 1)
    ),
    "special_legendre_polynomial_p": _Recurrence(
        lambda x: x, lambda x, k, now, before: ((k * 2 + 1) * x * now - k * before) / (k + 1)
    ),
}


def _polynomial(recurrence: _Recurrence, op: Builder, point: Scalar, degree: Scalar) -> Value:
    x, degrees = widen(op, point), widen(op, degree)
    degrees = op.Where(functions.is_finite(op, degrees), functions.trunc(op, degrees), -1)
    x = expand_to(op, x * 2 - 1 if recurrence.shifted else x, broadcast_dims(x.dims, degrees.dims))
    limit = (512 if result_dtype(op) == DataType.DOUBLE else 128) if recurrence.overflows else math.inf

    def climb(index: Value, state: list[Value]) -> Step:
        before, now = state
        k = op.cast(index, x.dtype) + 1
        following = recurrence.following(x, k, now, before)
        return Step([op.Where(k <= degrees, now, before), op.Where(k <= degrees, following, now)])

    highest = functions.reduce(op, "ReduceMax", op.Clip(degrees, 0, limit))
    result, _ = op.loop(climb, [op.full(x.dims, 1, x.dtype), recurrence.first(x)], count=highest)
    return to_result(op, op.Where(degrees < 0, 0, op.Where(degrees > limit, math.nan, result)))


POLYNOMIALS = rows(_polynomial, _POLYNOMIALS)
