import contextlib
import math
from typing import Literal

import pytest
from hypothesis import given, settings, strategies
from onnx_ir import DataType

from onnxport import InputError, UnsupportedError
from onnxport_mxnet._symbols.attributes import Count, Shape, parse_attribute

Ints = tuple[int, ...]

VALUES = [
    ("3", int, 3),
    (" -3L ", int, -3),
    ("1.0", int, 1),
    ("1e3", int, 1000),
    ("[2]", int, 2),
    ("9223372036854775807", int, 2**63 - 1),
    ("1", float, 1.0),
    ("2e-05", float, 2e-5),
    ("-inf", float, -math.inf),
    ("nan", float, math.nan),
    ("1", int | float, 1),
    ("1.0", int | float, 1.0),
    ("True", bool, True),
    ("false", bool, False),
    ("1", bool, True),
    ("0", bool | None, False),
    ("None", bool | None, None),
    ("None", str, "None"),
    ("None", str | None, None),
    ("ij,jk->ik", str, "ij,jk->ik"),
    ("12", str | None, "12"),
    ("max", Literal["max", "avg"], "max"),
    ("None", Literal["NCHW"] | None, None),
    ("2", Literal[1, 2], 2),
    ("(3L, 3L)", Ints, (3, 3)),
    ("[3,3]", Ints, (3, 3)),
    ("(3,)", Ints, (3,)),
    ("(3)", Ints, (3,)),
    ("3", Ints, (3,)),
    ("()", Ints, ()),
    ("None", Ints, ()),
    ("None", Ints | None, None),
    ("[]", Ints | None, ()),
    ("3", int | Ints | None, 3),
    ("[3]", int | Ints | None, (3,)),
    ("(1, .5)", tuple[float, ...], (1.0, 0.5)),
    ("(None, 2)", tuple[int | None, ...], (None, 2)),
    ("(1, 2)", tuple[int, int], (1, 2)),
    ("((0, 1), [2,3])", tuple[Ints, ...], ((0, 1), (2, 3))),
    ("float16", DataType, DataType.FLOAT16),
    ("6", DataType, DataType.INT64),
    ("<class 'numpy.bool_'>", DataType, DataType.BOOL),
    ("None", DataType | None, None),
    ("(0, -1, 65536)", Shape | None, (0, -1, 65536)),
    ("None", Count | None, None),
    ("auto", DataType | Literal["auto"], "auto"),
]


@pytest.mark.parametrize(("text", "annotation", "expected"), VALUES)
def test_value(text, annotation, expected):
    assert repr(parse_attribute(text, annotation)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "annotation"),
    [
        *((text, int) for text in ("1.5", "", "None", "1_0", "inf", "(1, 2)", "1 2", "__import__('os')", "9" * 5000)),
        *((text, Ints) for text in ("(1, 2", "(1, 2]", "(1,,2)", "(1, None)", "(1 2)", "(" * 9999)),
        ("1e30", int),
        ("2", bool),
        ("(1, 2, 3)", tuple[int, int]),
        ("float33", DataType),
        ("13", DataType),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_value(text, annotation):
    with pytest.raises(InputError, match=r"^expected .*, got"):
        parse_attribute(text, annotation)


def test_value_outside_a_literal_is_unsupported():
    with pytest.raises(UnsupportedError, match="'lp' is not supported, only 'max', 'avg' or None"):
        parse_attribute("lp", Literal["max", "avg"] | None)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    strategies.lists(strategies.sampled_from([*"()[], -.eL019", "None", "True", "inf", "nan"])).map("".join),
    strategies.sampled_from([annotation for _, annotation, _ in VALUES]),
)
def test_any_text_gives_a_value_or_our_error(text, annotation):
    with contextlib.suppress(InputError, UnsupportedError):
        parse_attribute(text, annotation)
