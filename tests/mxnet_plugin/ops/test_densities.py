from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.layers import VERSIONS, WIDE_FLOATS, ints

POSITIVE = (0.3, 4)
RANGES = {
    "uniform": [(-2, 0), POSITIVE],
    "normal": [(-2, 2), POSITIVE],
    "gamma": [POSITIVE, POSITIVE],
    "exponential": [POSITIVE],
    "poisson": [POSITIVE],
    "negative_binomial": [POSITIVE, (0.1, 0.9)],
    "generalized_negative_binomial": [POSITIVE, POSITIVE],
}


def density(name, shape, leading, dtype="float32", is_log=False, **options):
    inputs = [tensor(shape, dtype, *POSITIVE), *(tensor(shape[:leading], dtype, *bounds) for bounds in RANGES[name])]
    return Case(f"_random_pdf_{name}", inputs, {"is_log": is_log}, **options)


CASES = [
    *(density(name, (2, 3), 1) for name in RANGES),
    Case("_random_pdf_dirichlet", [tensor((2, 4, 3), low=0.1, high=1), tensor((2, 3), low=0.5)]),
    Case("_random_pdf_dirichlet", [tensor((3,), low=0.1, high=1), tensor((3,), low=0.5)], {"is_log": True}),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_cases():
    def cases(draw):
        name, shape = draw(st.sampled_from(sorted(RANGES))), ints(draw, draw(st.integers(1, 3)), 1, 4)
        leading = draw(st.integers(1, len(shape)))
        return density(name, shape, leading, draw(WIDE_FLOATS), draw(st.booleans()), version=draw(VERSIONS))

    check_draws(cases, 5)
