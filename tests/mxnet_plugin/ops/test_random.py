import numpy as np
import onnxruntime
import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.comparison import assert_same_layout
from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, run_mxnet, run_onnx, tensor
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, ints

MANY = (50, 40)
CHANCES = np.array([[0.1, 0, 0.6, 0.3], [0.7, 0.2, 0.1, 0]], "float32")
RISING = (np.arange(1, 6001) / np.arange(1, 6001).sum()).astype("float32")
# For each parameter, two values that lead different ways through a sampler.
LEGACY = {
    "uniform": {"low": (-2, 5), "high": (3, 6)},
    "normal": {"loc": (-2, 5), "scale": (3, 0.1)},
    "exponential": {"lam": (3, 0.2)},
    "gamma": {"alpha": (0.3, 9), "beta": (2, 0.5)},
    "poisson": {"lam": (2.5, 900)},
    "binomial": {"n": (7, 2000), "p": (0.8, 0.3)},
    "negative_binomial": {"k": (3, 40), "p": (0.4, 0.1)},
    "generalized_negative_binomial": {"mu": (4, 20), "alpha": (0.5, 0)},
}
NUMPY = {
    "uniform": LEGACY["uniform"],
    "gamma": {"shape": (0.3, 9), "scale": (2, 0.5)},
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), LEGACY["normal"]),
    **{name: {"scale": (3, 0.2)} for name in ("exponential", "rayleigh")},
    **{name: {"a": (3, 0.5)} for name in ("pareto", "weibull", "powerd")},
}


def sampled(*arguments, **options):
    return Case(*arguments, random=True, **options)


def floats(*values):
    return np.array(values, "float32")


def first(parameters):
    return {name: values[0] for name, values in parameters.items()}


def tensors(parameters):
    return [floats(*values) for values in parameters.values()]


def classes_first(name, *inputs, **attributes):
    return node("transpose", node(name, *inputs, **attributes), axes=(2, 0, 1))


CASES = [
    *(sampled(f"_random_{name}", [], first(given) | {"shape": MANY}) for name, given in LEGACY.items()),
    *(sampled(f"_random_{name}_like", [MANY], first(given)) for name, given in LEGACY.items() if name != "binomial"),
    *(sampled(f"_sample_{name}", tensors(given), {"shape": MANY}, separate_axes=1) for name, given in LEGACY.items()),
    *(sampled(f"_npi_{name}", [], first(given) | {"size": MANY}) for name, given in NUMPY.items()),
    sampled("_sample_poisson", [floats(0, 1e-3, 1e4)], {"shape": MANY}, separate_axes=1),
    sampled("_sample_binomial", [floats(5, 5, 0), floats(0, 1, 0.5)], {"shape": MANY}, separate_axes=1),
    sampled("_npi_normal", [tensor(MANY, low=1)], {"loc": 2, "scale": None, "dtype": "float64"}),
    sampled("_npi_normal", [(3, 1), floats(1, 2)], {"loc": None, "scale": None, "size": (-2, 400)}, version="2.0"),
    sampled("_npi_normal_n", [floats(1, 9)], {"loc": None, "scale": 2, "size": MANY}, dynamic=(0,)),
    sampled("_npi_uniform_n", [floats(1, 9)], {"low": 0, "high": None, "size": MANY}),
    sampled("_npi_bernoulli", [], {"prob": 0.2, "logit": None, "is_logit": False, "size": MANY, "dtype": "bool"}),
    sampled("_npi_bernoulli", [tensor(MANY, low=0)], {"prob": None, "logit": None, "is_logit": True}),
    sampled("_random_randint", [], {"low": -3, "high": 4, "shape": MANY}),
    sampled("_random_randint", [], {"low": 2**40, "high": 2**41, "shape": MANY, "dtype": "int64"}),
    sampled("_shuffle", [MANY]),
    sampled("_npi_choice", [], {"a": 5, "size": MANY}),
    sampled("_npi_choice", [RISING], {"a": None, "size": (4000,), "replace": False}, dynamic=(0,)),
    sampled("_npi_choice", [CHANCES[0]], {"a": 4, "size": MANY, "weighted": True}),
    sampled("_npi_choice", [RISING], {"a": 6000, "size": (2000,), "weighted": True, "replace": False}),
    sampled(
        "_sample_multinomial", [CHANCES], {"shape": MANY, "get_prob": True}, outputs=2, separate_axes=1, dynamic=(0,)
    ),
    sampled("_sample_categorical", [CHANCES], {"shape": MANY, "dtype": "float32"}, separate_axes=1),
    sampled(
        classes_first("_sample_multinomial", "n", "p", shape=(2000,)),
        {"n": floats(5, 20), "p": CHANCES},
        version="2.0",
        separate_axes=2,
    ),
    sampled(classes_first("_npi_multinomial", n=9, pvals=(0.5, 0.1, 0.2), size=MANY), {}, separate_axes=1),
    sampled(classes_first("_npi_multinomial", "p", n=30, size=MANY), {"p": CHANCES[0]}, separate_axes=1, dynamic=(0,)),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_numpy_samplers():
    def cases(draw):
        name = draw(st.sampled_from(sorted(NUMPY)))
        values = {key: draw(st.sampled_from(choices)) for key, choices in NUMPY[name].items()}
        as_inputs = [key for key in values if draw(st.booleans())]
        inputs = [np.full(draw(st.sampled_from([(), (40,), (50, 1)])), values[key], "float32") for key in as_inputs]
        attributes = values | dict.fromkeys(as_inputs) | {"size": MANY}
        return sampled(f"_npi_{name}", inputs, attributes, version="2.0" if name == "laplace" else draw(VERSIONS))

    check_draws(cases, 8)


def test_drawn_legacy_samplers():
    def cases(draw):
        name = draw(st.sampled_from(sorted(LEGACY)))
        values = {key: draw(st.sampled_from(choices)) for key, choices in LEGACY[name].items()}
        return sampled(f"_random_{name}", [], values | {"shape": (*ints(draw, 1, 1, 3), 2000), "dtype": draw(FLOATS)})

    check_draws(cases, 6)


@pytest.mark.parametrize("name", ["normal", "gamma", "poisson"])
def test_two_layers_draw_independently(name):
    onnxruntime.set_seed(1)
    twins = [node(f"_random_{name}", shape=(4000,)) for _ in range(2)]
    assert abs(np.corrcoef(*run_onnx(Case(twins, {})))[0, 1]) < 0.1


@each(
    [
        Case("_npi_uniform", [], {"low": 1, "high": 2}),
        Case("_npi_gamma", [], {"shape": 1, "scale": 2}),
        Case("_npi_choice", [CHANCES[0]], {"a": 4, "size": None, "weighted": True}),
        Case("_npi_multinomial", [], {"n": 9, "pvals": (0.5, 0.5)}),
        Case("_sample_multinomial", [CHANCES[0]]),
        Case("_sample_multinomial", [CHANCES]),
        Case("_npi_normal", [], {"loc": 0, "scale": 1, "size": (2, 0)}),
    ]
)
def test_single_draws_have_the_shape_of_mxnets(case):
    assert_same_layout(run_onnx(case)[0], run_mxnet(case)[0], "the draw")


@each(
    [
        Case("_shuffle", [np.arange(500)]),
        Case("_npi_choice", [], {"a": 500, "size": (500,), "replace": False}),
    ]
)
def test_a_permutation_holds_each_number_once_in_no_order(case):
    (drawn,) = run_onnx(case)
    assert sorted(drawn) == list(range(500))
    assert abs(np.corrcoef(drawn, np.arange(500))[0, 1]) < 0.25


def test_binomial_counts_are_exact_where_mxnet_is_biased():
    case = Case("_random_binomial", [], {"n": 90, "p": 0.3, "shape": (20000,)})
    (ours,), (theirs,) = run_onnx(case), run_mxnet(case)
    assert ours.var() == pytest.approx(18.9, rel=0.06)
    assert abs(ours.mean() - 27) < 0.2 < theirs.mean() - 27


def test_a_shape_left_open_is_refused():
    assert_refused(Case("_random_normal", [], {"shape": (0, 3)}), "_like")


def test_a_class_is_drawn_from_nan_as_mxnet_does():
    chances = np.float32([[np.nan] * 3, [0, np.nan, 1]])
    check(Case("_sample_multinomial", [chances], {"shape": 5}, version="1.9", dynamic=False))
