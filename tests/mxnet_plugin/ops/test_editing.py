import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, node, tensor, weight
from tests.mxnet_plugin.ops.layers import VERSIONS, ints

DTYPES = st.sampled_from(["float32", "float64", "float16", "int32", "int64", "int8", "uint8"])
MASK = np.array([[True, False, True], [False, False, True]])


def in_place(name, inputs, attributes, **options):
    """MXNet runs these ops only where it can reuse the memory of their first input."""
    names = [f"x{index}" for index in range(len(inputs))]
    edited = node(name, node("_npi_negative", names[0]), *names[1:], **attributes)
    return Case(node("_npi_negative", edited), dict(zip(names, inputs, strict=True)), **options)


CASES = [
    Case("_npi_insert_scalar", [(2, 3), (4, 2)], {"int_ind": -1, "axis": 1}),
    Case("_npi_insert_scalar", [tensor((2, 3), "int32")], {"int_ind": 0, "val": 2.7}),
    Case("_npi_insert_slice", [(5, 3), (3,)], {"start": 1, "step": 2, "axis": 0}),
    Case("_npi_insert_tensor", [(2, 3), (2, 4), np.array([3, -1, 0, 2])], {"axis": 1}),
    Case("_npi_insert_tensor", [(2, 3), (2, 2), np.array(1)], {"axis": 1}),
    Case("_npi_delete", [(2, 3)], {"int_ind": -2, "axis": 1}),
    Case("_npi_delete", [(2, 3)], {"start": 4, "step": -2}),
    Case("_npi_delete", [(5, 3), np.array([3, -1, 3, 0, 40])], {"axis": 0}),
    Case("_npi_delete", [(2, 3)], {"start": 4, "stop": 1, "step": 1}),
    Case("_npi_pad", [(2, 3)], {"pad_width": ((1, 0), (2, 3)), "constant_value": 1.5}),
    Case("_npi_pad", [(3,)], {"pad_width": ((1,), (2,)), "constant_values": -2}, version="2.0"),
    Case("_npi_pad", [(2, 3)], {"pad_width": ((1, 4), (7, 2)), "mode": "reflect"}),
    Case("_npx_index_add", [(4, 3), np.array([1, 3, 1], "int32"), (3,)], dynamic=[(0,)]),
    Case("_npx_index_update", [(4, 3, 5), np.array([[1, 3], [2, 0]]), (2, 1)], dynamic=[(0, 1, 2)]),
    in_place("_npi_boolean_mask_assign_scalar", [(2, 3, 4), MASK], {"value": 7, "start_axis": 0}),
    in_place("_npi_boolean_mask_assign_tensor", [(2, 3, 4), MASK, (3, 4)], {"start_axis": 0}),
    in_place("_npi_boolean_mask_assign_tensor", [(4, 2, 3), MASK, (4, 3)], {"start_axis": 1}),
    Case("_npi_advanced_indexing", [(3, 4), MASK[0]]),
    Case("_npi_advanced_indexing", [(3, 4), np.array([[2, 0]], "int32")]),
    Case("_npi_advanced_indexing_multiple", [(3, 4, 5), np.array([[2, -1], [0, 3]])], dynamic=[(0, 1, 2)]),
    Case("_contrib_dynamic_reshape", [(2, 3, 4), np.array([0, -1, 2], "int32")], dynamic=[(0, 1)]),
    Case("_contrib_dynamic_reshape", [(2, 3, 4), weight(np.array([-3, -2], "float32"))]),
    Case(
        node(
            "cast_storage", node("_sparse_retain", node("cast_storage", "x", stype="row_sparse"), "i"), stype="default"
        ),
        {"x": (4, 3), "i": np.array([0, 2])},
    ),
    Case("_copyto", [(2, 3)], version="2.0"),
    Case("_npi_tril", [(2, 3, 4)], {"k": -1}),
    Case("_npi_triu", [tensor((3,), "int32")], {"k": 1}),
    Case("_npi_tri", [], {"N": 3, "M": 4, "k": 1, "dtype": "int32"}),
    Case("_npi_tril_indices", [], {"n": 4, "m": 3, "k": -1}, outputs=2),
    Case("_npi_diag_indices_from", [(3, 3, 3)]),
    Case("_np_trace", [(3, 2, 4)], {"offset": 1, "axis2": -1}),
    Case("_npi_trace", [tensor((3, 4), "int32")], {"offset": -5}),
]


@each(CASES)
def test_case(case):
    check(case)


def places(draw, size):
    """The name's ending, attributes and inputs for one of the three ways to say where."""
    bound = st.none() | st.integers(-size - 1, size + 1)
    match draw(st.sampled_from(["scalar", "slice", "tensor"])):
        case "scalar":
            return "scalar", {"int_ind": draw(st.integers(-size, size - 1))}, []
        case "slice":
            return (
                "slice",
                {"start": draw(bound), "stop": draw(bound), "step": draw(st.sampled_from([1, 2, -1, -2]))},
                [],
            )
    return "tensor", {}, [np.array(ints(draw, draw(st.integers(1, 3)), -size, size))]


def test_drawn_insertions_and_deletions():
    def cases(draw):
        shape = ints(draw, draw(st.integers(1, 3)), 1, 4)
        x, axis = tensor(shape, draw(DTYPES)), draw(st.none() | st.integers(-len(shape), len(shape) - 1))
        form, attributes, where = places(draw, int(np.prod(shape)) if axis is None else shape[axis])
        attributes |= {"axis": axis}
        if draw(st.booleans()):
            return Case("_npi_delete", [x, *where], attributes, version=draw(VERSIONS))
        values = [tensor((1,), x.dtype)] if draw(st.booleans()) else []
        attributes |= {} if values else {"val": 3}
        return Case(f"_npi_insert_{form}", [x, *values, *where], attributes, version=draw(VERSIONS))

    check_draws(cases, 12)


def test_drawn_pads():
    def cases(draw):
        shape = ints(draw, draw(st.integers(2, 3)), 1, 4)
        mode = draw(st.sampled_from(["constant", "edge", "maximum", "minimum", "reflect", "symmetric"]))
        attributes = {"pad_width": [ints(draw, 2, 0, 5) for _ in shape], "mode": mode}
        return Case("_npi_pad", [tensor(shape, draw(DTYPES | st.just("bool")))], attributes, version=draw(VERSIONS))

    check_draws(cases, 10)


def test_drawn_triangles():
    def cases(draw):
        x = tensor(ints(draw, draw(st.integers(1, 3)), 1, 4), draw(DTYPES))
        return Case(draw(st.sampled_from(["_npi_tril", "_npi_triu"])), [x], {"k": draw(st.integers(-4, 4))})

    check_draws(cases, 5)
