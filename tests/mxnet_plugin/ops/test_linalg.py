import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, run_onnx, tensor, weight
from tests.mxnet_plugin.ops.layers import VERSIONS, WIDE_FLOATS, ints

EPSILONS = {"finfoEps32": 1.1920929e-07, "finfoEps64": 2.220446049250313e-16}
WHOLE = np.array([[5, 1, 2], [1, 7, 3], [2, 3, 9]], "int32")
RANK_ONE = np.outer([1, 2, 3, 4], [1, -2, 4]).astype("float32")


def dominant(shape, dtype="float32", seed=0):
    """Well conditioned, and positive definite by either triangle, which differ."""
    noise = np.random.default_rng(seed).uniform(-1, 1, shape)
    return (noise + np.eye(shape[-1]) * (shape[-1] + 1)).astype(dtype)


def doubles(*shape):
    return tensor(shape, "float64")


CASES = [
    Case("_linalg_gemm2", [(2, 3, 4), (2, 5, 4)], {"transpose_b": True, "alpha": 0.5}),
    Case("_linalg_gemm2", [(3, 2, 4), (4, 2, 5)], {"axis": 0}),
    Case("_linalg_gemm", [(4, 3), weight((4, 5)), (3, 5)], {"transpose_a": True, "beta": -2}),
    Case("_linalg_gemm", [(2, 3), (3, 1), np.full((2, 1), np.nan, "float32")], {"beta": 0}),
    Case("_linalg_syrk", [(2, 3, 4)], {"transpose": True, "alpha": 2}),
    Case("_linalg_trmm", [(2, 3, 3), (2, 4, 3)], {"rightside": True, "lower": False}),
    Case("_linalg_trsm", [doubles(2, 3, 3), doubles(2, 3, 4)], {"transpose": True, "alpha": 2}),
    Case("_linalg_potrf", [dominant((2, 3, 3))], dynamic=(0,)),
    Case("_linalg_potrf", [dominant((4, 4))], {"lower": False}),
    Case("_linalg_potri", [dominant((2, 3, 3))], dynamic=(0,)),
    Case("_linalg_potri", [doubles(3, 3)], {"lower": False}),
    Case("_linalg_inverse", [doubles(2, 3, 3)]),
    Case("_linalg_det", [doubles(3, 3)]),
    Case("_linalg_det", [(3, 3)], version="2.0", dynamic=False),
    Case("_linalg_slogdet", [doubles(2, 3, 3)], outputs=2),
    Case("_linalg_gelqf", [doubles(2, 3, 7)], outputs=2),
    Case("_linalg_syevd", [doubles(2, 4, 4)], outputs=2),
    Case("_linalg_sumlogdiag", [tensor((3, 3), low=0.1)]),
    Case("_linalg_sumlogdiag", [tensor((3, 3), low=0.1)], version="2.0"),
    Case("_linalg_extractdiag", [(2, 4, 4)], {"offset": -1}),
    Case("_linalg_makediag", [(2, 3)], {"offset": 2}),
    Case("_linalg_extracttrian", [(2, 4, 4)], {"lower": False}, dynamic=(0,)),
    Case("_linalg_maketrian", [(2, 6)], {"offset": -1}, dynamic=(0,)),
    Case("_npi_cholesky", [dominant((3, 3))]),
    Case("_npi_cholesky", [dominant((3, 3))], {"lower": False}, version="2.0"),
    Case("_npi_solve", [doubles(2, 3, 3), doubles(2, 3)]),
    Case("_npi_solve", [dominant((3, 3)), doubles(3, 2)], dynamic=[(), (1,)]),
    Case("_npi_tensorinv", [doubles(2, 3, 6)], dynamic=False),
    Case("_npi_tensorsolve", [doubles(2, 6, 3), doubles(6)], {"a_axes": (2, 0)}, dynamic=False),
    Case("_npi_qr", [doubles(2, 5, 3)], outputs=2),
    Case("_npi_qr", [(2, 4)], outputs=2, dynamic=False),
    Case("_npi_qr", [WHOLE], outputs=2),
    *(Case(f"_npi_{name}", [WHOLE]) for name in ("eigvalsh", "eigh")),
    *(Case(f"_npi_{name}", [WHOLE, np.array([1, 2, 3], "float32")]) for name in ("solve", "tensorsolve")),
    Case("_npi_svd", [doubles(2, 3, 7)], outputs=3),
    Case("_npi_eigvalsh", [doubles(2, 3, 3)], {"UPLO": "U"}),
    Case("_npi_eigh", [(3, 3)], dynamic=False),
    Case("_npi_pinv", [doubles(2, 3, 4), np.array([0.01, 0.6])], dynamic=False),
    Case("_npi_pinv_scalar_rcond", [doubles(5, 3)]),
    Case("_npi_matrix_rank", [(2, 3, 4), np.array([0.5, 2], "float32")], dynamic=False),
    Case("_npi_matrix_rank_none_tol", [RANK_ONE], EPSILONS, dynamic=(0,)),
    Case("_npi_matrix_rank_none_tol", [np.array([1, 0], "float32")], EPSILONS),
    Case("_npi_lstsq", [doubles(5, 3), doubles(5, 2)], outputs=4),
    Case("_npi_lstsq", [RANK_ONE, (4,)], EPSILONS | {"new_default": True}, outputs=4, dynamic=False),
    Case("_npi_norm", [(2, 3, 4)], {"flag": -2, "keepdims": True}),
    Case("_npi_norm", [(2, 3, 4)], {"axis": (0, 2), "flag": 2}),
    Case("_npi_norm", [np.array([0, 2, -3], "float32")], {"ord": -1}),
    Case("_npi_norm", [np.array([0, 2, -3], "float32")], {"ord": 0}),
    Case("_npi_norm", [(3, 4)], {"ord": -1, "axis": (0, 1), "flag": 0}),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_products():
    def cases(draw):
        batch, (height, inner, width) = ints(draw, draw(st.integers(0, 2)), 1, 3), ints(draw, 3, 1, 5)
        dtype, axis = draw(WIDE_FLOATS), draw(st.integers(0, len(batch)))
        flags = {name: draw(st.booleans()) for name in ("transpose_a", "transpose_b")}

        def matrix(rows, columns, mirrored=False):
            rows, columns = (columns, rows) if mirrored else (rows, columns)
            return tensor((*batch[:axis], rows, *batch[axis:], columns), dtype)

        inputs = [matrix(height, inner, flags["transpose_a"]), matrix(inner, width, flags["transpose_b"])]
        attributes = flags | {"alpha": draw(st.sampled_from([1, -0.5])), "beta": 3, "axis": axis}
        return Case("_linalg_gemm", [*inputs, matrix(height, width)], attributes, version=draw(VERSIONS))

    check_draws(cases, 6)


def test_drawn_triangular_systems():
    def cases(draw):
        batch, (size, other), dtype = ints(draw, draw(st.integers(0, 2)), 1, 3), ints(draw, 2, 1, 5), draw(WIDE_FLOATS)
        flags = {name: draw(st.booleans()) for name in ("transpose", "rightside", "lower")}
        right = tensor((*batch, other, size) if flags["rightside"] else (*batch, size, other), dtype)
        name = draw(st.sampled_from(["_linalg_trsm", "_linalg_trmm"]))
        return Case(name, [dominant((*batch, size, size), dtype), right], flags, version=draw(VERSIONS), dynamic=False)

    check_draws(cases, 8)


def test_drawn_diagonals_and_triangles():
    def cases(draw):
        kind, attributes = draw(st.sampled_from(["diag", "trian"])), {"offset": draw(st.integers(-2, 2))}
        attributes |= {"lower": draw(st.booleans())} if kind == "trian" else {}
        packed = node(f"_linalg_extract{kind}", "x", **attributes)
        x = tensor((2, *ints(draw, 1, 3, 5) * 2), draw(WIDE_FLOATS))
        return Case([packed, node(f"_linalg_make{kind}", packed, **attributes)], {"x": x}, dynamic=(0,))

    check_draws(cases, 6)


def test_drawn_norms():
    def cases(draw):
        shape = ints(draw, draw(st.integers(2, 4)), 1, 4)
        axes = draw(st.permutations(range(-len(shape), 0)))[: draw(st.integers(1, 2))]
        order, flag = draw(st.sampled_from([(2, 1), (2, 0), (-2, 0), (1, -1), (-1, -1), (1.5, -1), (2, len(axes))]))
        attributes = {"ord": order, "flag": flag, "axis": axes, "keepdims": draw(st.booleans())}
        return Case("_npi_norm", [doubles(*shape)], attributes, version=draw(VERSIONS))

    check_draws(cases, 8)


def test_singular_vectors_of_a_singular_matrix_are_orthonormal():
    left, values, right = run_onnx(Case("_npi_svd", [RANK_ONE.T], outputs=3))
    np.testing.assert_allclose(left * values @ right, RANK_ONE.T, atol=1e-5)
    np.testing.assert_allclose([left @ left.T, right @ right.T], [np.eye(3)] * 2, atol=1e-5)


def test_results_that_lapack_leaves_open_are_refused():
    assert_refused(Case("_npi_eigh", [(3, 3)], outputs=2), "signs of its eigenvectors")
    assert_refused(Case("_npi_eigvals", [(3, 3)]), "order of its eigenvalues")
