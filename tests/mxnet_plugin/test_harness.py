"""The harness must fail for each kind of wrong translator, or the tests of ops prove nothing."""

import functools

import numpy as np
import pytest
from hypothesis import strategies
from onnx_ir import DataType, Shape

from onnxport import hookimpl, translates
from onnxport.plugin import Pass
from tests.mxnet_plugin import harness
from tests.mxnet_plugin.harness import Case, check, check_draws, node, weight

NEGATIVE = Case("negative", [(2, 3)])
UNIFORM = Case("_random_uniform_like", [(20, 30)], random=True)


@pytest.fixture
def plant(monkeypatch):
    def plant(function, *plugins):
        translator = translates("negative", "_random_uniform_like", override=True)(lambda op, x: function(op, x))
        monkeypatch.setattr(harness, "export", functools.partial(harness.export, plugins=[[translator], *plugins]))

    return plant


def test_right_translators_pass(plant):
    plant(lambda op, x: op.Neg(x))
    check(NEGATIVE)
    check(Case("negative", [np.array([np.nan, np.inf, 0], np.float32)]))
    check(Case([node("negative", "x"), node("negative", "w")], {"x": (2, 3), "w": weight((4,))}, version="2.0"))
    check_draws(lambda draw: Case("negative", [(draw(strategies.integers(0, 4)), 2)]), examples=5)


def test_a_right_distribution_passes(plant):
    plant(lambda op, x: op.RandomUniformLike(x))
    check(UNIFORM)


@pytest.mark.parametrize(
    ("case", "wrong", "message"),
    [
        (NEGATIVE, lambda op, x: op.Mul(x, -1.0001), "differs in"),
        (NEGATIVE, lambda op, x: op.Div(op.Neg(x), 0.0), "differs in 6 of 6"),
        (NEGATIVE, lambda op, x: op.Cast(op.Neg(x), to=DataType.DOUBLE), "is float64"),
        (NEGATIVE, lambda op, x: op.Unsqueeze(op.Neg(x), [0]), "has shape"),
        (NEGATIVE, lambda op, x: op.Slice(op.Neg(x), [0], [2], [0]), r"has shape \(2, 6\)"),
        (UNIFORM, lambda op, x: op.RandomUniformLike(x, high=1.2), "another distribution"),
    ],
    ids=["value", "infinity", "dtype", "shape", "baked size", "distribution"],
)
def test_wrong_translators_fail(plant, case, wrong, message):
    plant(wrong)
    with pytest.raises(AssertionError, match=message):
        check(case)


def test_a_dimension_that_only_the_export_fixes_fails(plant):
    class FixesTheInput:
        @hookimpl
        def onnxport_passes(self):
            return [Pass("fix", lambda model: setattr(model.graph.inputs[0], "shape", Shape([2, 3])))]

    plant(lambda op, x: op.Neg(x), FixesTheInput())
    with pytest.raises(AssertionError, match="the export fixed 'x0'"):
        check(NEGATIVE)


def test_draws_that_mxnet_always_refuses_fail():
    with pytest.raises(AssertionError, match="MXNet accepted only 0 draws"):
        check_draws(lambda draw: Case("sum", [(2,)], {"axis": draw(strategies.integers(3, 5))}))
