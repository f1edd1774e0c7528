import pytest

from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import NUMBERS, awkward, data, flag, integer, one, version


def kinds_of_number(**values):
    """MXNet 2 wants each number under three names."""
    return {name.format(kind): value if kind == "double" else 0 for name, value in values.items() for kind in KINDS}


KINDS = ("int", "uint", "double")
CASES = [
    *(Case(name, [], {"shape": (2, 3)}) for name in ("_zeros", "_ones")),
    Case(node("elemwise_add", "x", node("_zeros_without_dtype", shape=(0, 3))), {"x": (2, 3)}),
    Case("_arange", [], {"start": -5, "step": -1}),
    Case("ones_like", [(2, 3)], {"dtype": "int64"}),
    Case("_npi_zeros", [], {"shape": (2, 0), "dtype": "int32"}),
    Case("_npi_ones", [], {"shape": (), "dtype": "bool"}, version="2.0"),
    Case("_full", [], {"shape": (2,), "value": -2.5, "dtype": "int8"}),
    Case("_npi_full", [], {"shape": (2,), "value": 1.5}),
    Case("_npi_full", [], {"shape": (2,), "value_type": 2, **kinds_of_number(**{"{}_value": 1.5})}, version="2.0"),
    Case(node("elemwise_add", "x", node("_ones", shape=(0, 3))), {"x": (2, 3)}),
    Case("zeros_like", [awkward()]),
    Case("ones_like", [tensor((2, 3), "int8")]),
    Case("_npi_full_like", [(2, 3)], {"fill_value": 2.5, "dtype": "int32"}),
    Case("_arange", [], {"start": 1, "stop": 4, "step": 0.7, "repeat": 2}),
    Case("_arange", [], {"start": 5}),
    Case("zeros_like", [(2, 3)], {"dtype": "int64"}),
    Case("_npi_arange", [], {"start": 3, "stop": 1}),
    Case("_contrib_arange_like", [(2, 3)], {"start": 2, "repeat": 2}),
    Case("_contrib_arange_like", [(2, 3)], {"axis": -1, "step": 0.5}),
    Case("_arange", [], {"start": 0.5, "stop": 6, "step": 1.5, "dtype": "float16"}),
    Case("_linspace", [], {"start": 1, "stop": -2, "num": 5}),
    Case("_npi_linspace", [], {"start": 1, "stop": 2, "num": 5, "endpoint": False}),
    Case(
        "_npi_linspace",
        [],
        {"num": 4, "value_type": 2, **kinds_of_number(**{"start_{}": 0.5, "stop_{}": 3})},
        version="2.0",
    ),
    Case("_npi_logspace", [], {"start": -1, "stop": 2, "num": 5, "base": 2}),
    Case("_eye", [], {"N": 3, "k": -1}),
    Case("_npi_eye", [], {"N": 2, "M": 4, "k": 1}),
    Case("_npi_identity", [], {"shape": (3, 3)}),
    *(Case("_npi_indices", [], {"dimensions": (2, 3)}, version=release) for release in ("1.9", "2.0")),
    Case("_contrib_index_array", [(2, 3)]),
    Case("_contrib_index_array", [(2, 3, 4)], {"axes": (-1, 0)}),
]


def constants(draw):
    start, step, count = one(draw, 0, 1, 2.5, 30), one(draw, 1, 2, 0.3, 1.5), integer(draw, 1, 9)
    ends = {"start": start, "stop": start + step * count}
    name, attributes = one(
        draw,
        ("_arange", {**ends, "step": step, "repeat": integer(draw, 1, 3)}),
        ("_npi_arange", {"start": ends["stop"], "stop": start, "step": -step}),
        ("_linspace", {**ends, "num": count, "endpoint": flag(draw)}),
        ("_eye", {"N": count, "M": integer(draw, 0, 4), "k": integer(draw, -5, 5)}),
        ("_full", {"shape": drawing.shape(draw), "value": start}),
    )
    return Case(name, [], {**attributes, "dtype": one(draw, *NUMBERS)}, version=version(draw))


def ranges_like(draw):
    dims = drawing.shape(draw, 1, 2)
    attributes = {"start": one(draw, 0, 2.5), "step": one(draw, 1, 0.5, 1.5), "repeat": integer(draw, 1, 3)}
    attributes["axis"] = one(draw, None, drawing.axis(draw, len(dims)))
    return Case("_contrib_arange_like", [data(draw, dims)], attributes, version=version(draw))


DRAWS = [constants, ranges_like]


def test_range_of_inferred_length_is_refused():
    assert_refused(Case("_arange", [], {"start": 0, "infer_range": True}), "arange_like")


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)
