import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxport._model.sizes import Size, evaluate, maximum, minimum, never_negative
from tests.core.building import export_function

h, w = Size.named("h"), Size.named("w")
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "max": (maximum, max),
    "min": (minimum, min),
}
formulas = st.recursive(
    st.sampled_from(["h", "w"]) | st.integers(-6, 9),
    lambda parts: st.tuples(st.sampled_from(list(OPERATIONS)), parts, parts),
    max_leaves=8,
)


def compute(formula, sizes, symbolic):
    if not isinstance(formula, tuple):
        return sizes.get(formula, formula)
    return OPERATIONS[formula[0]][not symbolic](*(compute(part, sizes, symbolic) for part in formula[1:]))


def both(formula, height, width):
    try:
        return compute(formula, {"h": height, "w": width}, False), compute(formula, {"h": h, "w": w}, True)
    except ZeroDivisionError:
        return 0, 0


@settings(derandomize=True, max_examples=600, deadline=None)
@given(formulas, st.integers(1, 40), st.integers(1, 40))
def test_simplifying_keeps_the_value(formula, height, width):
    expected, size = both(formula, height, width)
    assert evaluate(size, {"h": height, "w": width}) == expected
    assert expected >= 0 or not never_negative(size)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(formulas, st.integers(1, 9), st.integers(1, 9))
def test_the_graph_computes_the_same_value(formula, height, width):
    expected, size = both(formula, height, width)
    program = export_function(lambda op, x: op.tensor(size), {"x": ("h", "w")})
    assert program(np.zeros((height, width), "f"))[0] == expected


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (h + 2 - 2, "h"),
        ((h - 1) // 2 + 1, "(h + 1)//2"),
        (h // 2 // 2, "h//4"),
        (h * w * 6 // (w * 2), "3*h"),
        ((h + 1) * w // (h + 1), "w"),
        (maximum(h + 1, 0), "h + 1"),
        (h - h, "0"),
        (-(h // 2), "-(h//2)"),
    ],
)
def test_formulas_are_canonical(size, text):
    assert str(size) == text


def test_the_first_element_of_an_inputs_axis_is_one_element():
    program = export_function(lambda op, x: op.reshape(op.slice(x, 1, 0, 1), [-1, 4]), {"x": ("batch", "length", 4)})
    assert program.report.outputs[0].shape == ["batch", 4]
