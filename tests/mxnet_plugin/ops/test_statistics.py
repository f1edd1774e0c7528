import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.layers import VERSIONS, ints

DTYPES = st.sampled_from(["float32", "float64", "float16", "int32", "int64", "int8", "uint8"])
EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}
KNOTS, HEIGHTS = np.array([-1, 0, 0, 0.5, 2]), np.array([3.0, -1, 2, 5, 4])


def few(shape, dtype="float32"):
    return tensor(shape, dtype, low=0, high=3, whole=True)


CASES = [
    Case("_npx_nonzero", [few((2, 3, 4))]),
    Case("_npx_nonzero", [np.array(0, "int32")]),
    Case("_npx_nonzero", [(0, 3)]),
    Case("_npi_unique", [(0, 3)], EVERYTHING, outputs=4),
    Case("_npi_bincount", [few((0,), "int32")], {"minlength": 2}),
    Case("_npi_unique", [few((3, 4))], {"return_counts": True}, outputs=2),
    Case("_npi_unique", [few((2, 9), "int32")], EVERYTHING | {"axis": 1}, outputs=4),
    Case("_npi_bincount", [few((7,), "int32")], {"minlength": 5}),
    Case("_npi_bincount", [few((7,), "int64"), (7,)], {"has_weights": True}),
    Case("_histogram", [(4, 9)], {"bin_cnt": 5, "range": (-1, 1.5)}, outputs=2),
    Case("_histogram", [tensor((40,), "int32")], {"bin_cnt": 4, "range": (-3, 7)}, outputs=2),
    Case("_histogram", [(4, 9), np.array([-1, 0, 0.2, 1], "float32")], outputs=2),
    Case("_npi_average", [(2, 3, 4)], {"axis": (0, 2), "weighted": False, "returned": True}, outputs=2),
    Case("_npi_average", [(2, 3, 4), tensor((3,), low=1)], {"axis": (1,), "returned": True}, outputs=2),
    Case("_npi_average", [(2, 3), tensor((2, 3), low=1)], {"axis": (-1,), "returned": True}, outputs=2),
    Case("_npi_percentile", [(2, 5)], {"q_scalar": 30}),
    Case("_npi_percentile", [(2, 5, 4), np.array([0, 50, 100], "float32")], {"axis": (0, 2), "keepdims": True}),
    Case("_npx_constraint_check", [np.ones((2, 3), "bool")]),
    Case("all_finite", [(2, 3)]),
    Case("multi_all_finite", [(2, 3), np.array([1, np.inf], "float32")], {"num_arrays": 2}),
    Case("multi_sum_sq", [(2, 3), (4,)], {"num_arrays": 2, "scale": 0.5}, version="2.0"),
    Case("_npi_diff", [(2, 5)], {"n": 2}),
    Case("_npi_diff", [tensor((2, 5), "int32")], {"n": 3, "axis": 0}),
    Case("_npi_ediff1d", [(2, 3), (4,)], {"to_end_arr_given": True, "to_begin_scalar": 0}),
    Case("_npi_ediff1d", [(2, 3), (5,), (4,)], {"to_begin_arr_given": True, "to_end_arr_given": True}),
    Case("_npi_polyval", [(4,), (2, 3)]),
    Case("_npi_interp", [KNOTS, HEIGHTS, np.array([[-2, -1, 0], [0.3, 2, 3]])], {"left": 9}),
    Case("_npi_interp", [KNOTS, HEIGHTS], {"x_is_scalar": True, "x_scalar": 2.5, "right": -7}),
    Case("_npi_interp", [tensor((5,), "float64"), tensor((5,), "float64"), tensor((9,), "float64")], {"period": 1.5}),
    Case("_npi_hanning", [], {"M": 6}),
    Case("_npi_hamming", [], {"M": 1}, version="2.0"),
    Case("_npi_blackman", [], {"M": 7, "dtype": "float64"}),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_percentiles():
    def cases(draw):
        shape = ints(draw, draw(st.integers(1, 3)), 1, 5)
        axes = draw(st.none() | st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True).map(sorted))
        method = draw(st.sampled_from(["linear", "lower", "higher", "midpoint", "nearest"]))
        attributes = {"axis": axes, "interpolation": method, "keepdims": draw(st.booleans())}
        percents = np.array(draw(st.lists(st.sampled_from([0, 12.5, 33, 50, 75, 100]), min_size=1, max_size=3)))
        x = tensor(shape, draw(DTYPES))
        tolerance = 4e-3 if x.dtype == "float16" else None  # MXNet weighs in float16, though the result is float32.
        return Case("_npi_percentile", [x, percents], attributes, version=draw(VERSIONS), tolerance=tolerance)

    check_draws(cases, 8)


def test_drawn_counts():
    def cases(draw):
        shape, dtype = ints(draw, draw(st.integers(1, 3)), 1, 4), draw(DTYPES)
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        bins = {"bin_cnt": draw(st.integers(1, 5)), "range": (draw(st.integers(0, 1)), draw(st.integers(2, 6)))}
        name, attributes, outputs = draw(
            st.sampled_from(
                [
                    ("_npi_unique", EVERYTHING, 4),
                    ("_npi_unique", EVERYTHING | {"axis": axis}, 4),
                    ("_npx_nonzero", {}, 1),
                    ("_histogram", bins, 2),
                    ("_npi_diff", {"n": draw(st.integers(1, 3)), "axis": axis}, 1),
                ]
            )
        )
        return Case(name, [few(shape, dtype)], attributes, outputs=outputs, version=draw(VERSIONS))

    check_draws(cases, 12)
