import pytest
from hypothesis import strategies as st

from onnxport import InputError
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.layers import VERSIONS, ints, tolerance_of_sums

DTYPES = st.sampled_from(["float32", "float64", "float16", "int32", "int64", "int8"])


def einsum(subscripts, *inputs, **options):
    return Case("_npi_einsum", inputs, {"subscripts": subscripts, "num_args": len(inputs)}, **options)


CASES = [
    einsum("bqhd,bkhd->bhqk", (2, 3, 4, 5), (2, 6, 4, 5)),
    einsum("...ij, ...jA", (2, 1, 3, 4), (5, 4, 6)),
    einsum("ii->i", (3, 3)),
    einsum("ii", (3, 3), version="2.0"),
    einsum(",i,j->ji", (), (2,), (3,)),
    Case("_npi_tensordot", [(2, 3, 4), (4, 5, 2)], {"a_axes_summed": (0, -1), "b_axes_summed": (2, 0)}),
    Case("_npi_tensordot_int_axes", [(2, 3), (4,)], {"axes": 0}),
    Case("_npi_tensordot_int_axes", [(2, 3), (2, 3)], {"axes": 2}),
    Case("_npi_tensordot_int_axes", [(), (2, 3)], {"axes": 0}),
    Case("_npi_kron", [(2, 3), (4, 5, 6)]),
    Case("_npi_cross", [(3, 4), (4, 2)], {"axisa": 0, "axisc": 0}, dynamic=[(1,), (0,)]),
    Case("_npi_cross", [(4, 2), (2,)], dynamic=[(0,)]),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_einsum():
    def cases(draw):
        sizes, dtype = dict(zip("ijkL", ints(draw, 4, 1, 4), strict=True)), draw(DTYPES)
        terms = draw(st.lists(st.text(sorted(sizes), min_size=1, max_size=3), min_size=1, max_size=3))
        kept = draw(st.permutations(sorted(set("".join(terms)))))[: draw(st.integers(0, 3))]
        subscripts = ",".join(terms) + draw(st.sampled_from(["", "->" + "".join(kept)]))
        inputs = [tensor([sizes[letter] for letter in term], dtype, low=-2, high=3) for term in terms]
        return einsum(subscripts, *inputs, version=draw(VERSIONS), tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 8)


def test_drawn_kron_and_cross():
    def cases(draw):
        dtype = draw(DTYPES)
        if draw(st.booleans()):
            return Case("_npi_kron", [tensor(ints(draw, draw(st.integers(0, 3)), 1, 3), dtype) for _ in range(2)])
        batch = ints(draw, draw(st.integers(0, 2)), 1, 4)
        inputs = [tensor((*ints(draw, 1, 2, 3), *batch), dtype), tensor((*batch, *ints(draw, 1, 2, 3)), dtype)]
        return Case("_npi_cross", inputs, {"axisa": 0, "axisc": draw(st.integers(-1, 0))}, dynamic=False)

    check_draws(cases, 8)


@pytest.mark.parametrize("subscripts", ["ijk", "i", "ij,jk", "ij->k"])
def test_an_equation_that_does_not_fit_is_named(subscripts):
    assert_refused(einsum(subscripts, (2, 3)), "do not fit|no equation", InputError)
