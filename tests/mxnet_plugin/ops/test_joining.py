import pytest
from hypothesis import strategies as st

import onnxport
from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor
from tests.mxnet_plugin.ops import drawing
from tests.mxnet_plugin.ops.drawing import DTYPES, data, flag, integer, one, version
from tests.mxnet_plugin.symbols import symbol_json

OPEN_STATE = node("_zeros", shape=(0, 4))
CASES = [
    Case("Concat", [(2, 3), (2, 4)], {"num_args": 2}),
    Case("Concat", [(2, 3)], {"num_args": 1, "dim": -2}),
    Case("Concat", [(2, 3), (4,)], {"num_args": 2, "dim": None}, version="2.0"),
    Case("_npi_concatenate", [(2, 3), (4, 3)], {"num_args": 2}),
    Case("_npi_concatenate", [(2, 3), (2, 4)], {"num_args": 2, "axis": -1}),
    Case("_npi_concatenate", [(2, 3), (4,)], {"num_args": 2, "axis": None}),
    Case("_npi_concatenate", [(2, 3), (2, 4)], {"num_args": 2}, version="2.0"),
    Case(
        node("Concat", "x", OPEN_STATE, num_args=2, dim=1),
        {"x": (2, 3)},
    ),
    Case("stack", [(2, 3), (2, 3)], {"num_args": 2, "axis": -1}),
    Case("_npi_stack", [(), ()], {"num_args": 2}),
    *(
        Case(f"_npi_{name}", [dims, dims], {"num_args": 2})
        for name in ("vstack", "hstack", "dstack", "column_stack")
        for dims in [(3,), (2, 3)]
    ),
    Case("SliceChannel", [(2, 6)], {"num_outputs": 3}, outputs=3),
    Case("SliceChannel", [(2, 3, 4)], {"num_outputs": 3, "squeeze_axis": True}, outputs=3),
    Case("SliceChannel", [(2, 5, 4)], {"num_outputs": 5, "squeeze_axis": True}, outputs=2),
    Case("_split_v2", [(2, 7)], {"indices": (0, 1, 2, 5)}),
    Case("_split_v2", [(2, 7)], {"indices": (0, 2, 5)}, outputs=3),
    Case("_split_v2", [(7, 2)], {"indices": (), "sections": 3, "axis": 0}, outputs=3, version="2.0"),
    Case("_npi_hsplit", [(6,)], {"indices": (), "sections": 2}, outputs=2),
    Case("_npi_dsplit", [(2, 3, 6)], {"indices": (0, 4), "axis": 2}, outputs=2),
]


def joins(draw):
    name = one(draw, "Concat", "stack", "_npi_vstack", "_npi_hstack", "_npi_dstack", "_npi_column_stack")
    dims, count, dtype = drawing.shape(draw, 0, 3), integer(draw, 1, 3), one(draw, *DTYPES)
    attributes = {
        "Concat": {"dim": drawing.axis(draw, len(dims))},
        "stack": {"axis": drawing.axis(draw, len(dims) + 1)},
    }
    inputs = [tensor(dims, dtype)] * count
    return Case(name, inputs, {"num_args": count, **attributes.get(name, {})}, version=version(draw), numpy=True)


def splits(draw):
    dims = drawing.shape(draw)
    axis = drawing.axis(draw, len(dims))
    count = integer(draw, 1, dims[axis])
    starts = (0, *sorted(draw(st.permutations(range(1, dims[axis])))[: count - 1]))
    name, attributes = one(
        draw,
        ("SliceChannel", {"num_outputs": count}),
        ("_split_v2", {"indices": starts}),
        ("_split_v2", {"indices": (), "sections": count}),
    )
    attributes |= {"axis": axis, "squeeze_axis": count == dims[axis] and len(dims) > 1 and flag(draw)}
    return Case(name, [data(draw, dims)], attributes, outputs=count, version=version(draw))


DRAWS = [joins, splits]


def test_uneven_split_is_refused():
    assert_refused(Case("SliceChannel", [(2, 5)], {"num_outputs": 2}, outputs=2), "equal parts", InputError)


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("cases", DRAWS)
def test_drawn_cases(cases):
    check_draws(cases, examples=8)


@pytest.mark.parametrize("options", [{}, {"opset": 11}, {"external_data": True}])
def test_a_split_into_many_parts(options, tmp_path):
    parts = node("_split_v2", "x", indices=(0, *range(2, 151)))
    (source := tmp_path / "m-symbol.json").write_text(symbol_json(node("Concat", parts[149], parts[0], num_args=2)))
    assert onnxport.export(source, [("batch", 151)], tmp_path / "m.onnx", **options).report.verified
