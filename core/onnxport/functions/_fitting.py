"""Polynomials that are fitted while translating, so that no table of coefficients needs keeping."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from onnxport._model.arrays import Array
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value
from onnxport.functions._special import polynomial

_DEGREE, _NEGLIGIBLE = 40, 2e-14


def integral(integrand: Callable[[Array], Array]) -> Array:
    """From 0 to infinity, for a smooth integrand that decays exponentially. It takes a column of points."""
    step = 0.125
    points = np.exp(np.arange(-80, 5, step))[:, None]
    return np.asarray((integrand(points) * points).sum(axis=0) * step)


@dataclass(frozen=True)
class Fit:
    """A smooth function of about size 1 on an interval, to about 1e-13."""

    coefficients: Sequence[float]
    centre: float
    radius: float

    @staticmethod
    def of(function: Callable[[Array], Array], low: float, high: float) -> Fit:
        centre, radius = (low + high) / 2, (high - low) / 2
        points = chebyshev.chebpts1(2 * _DEGREE)
        series = chebyshev.chebfit(points, function(points * radius + centre), _DEGREE)
        return Fit(chebyshev.cheb2poly(chebyshev.chebtrim(series, _NEGLIGIBLE))[::-1].tolist(), centre, radius)

    def __call__(self, op: Builder, x: Value) -> Value:
        return polynomial(op, (x - self.centre) / self.radius, self.coefficients)
