import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor, weight
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, ints

WIDE = np.array([[-60, -21, -3, -0.1, 0], [0.1, 3, 21, 60, 500]], "float32")
KINDS = ["relu", "sigmoid", "tanh", "softrelu", "softsign"]
LEAKY_KINDS = ["leaky", "rrelu", "elu", "selu", "gelu"]
PRELU = {"act_type": "prelu"}

CASES = [
    *(Case("Activation", [WIDE], {"act_type": kind}) for kind in KINDS),
    *(Case("Activation", [WIDE], {"act_type": kind}, version="2.0") for kind in ("mish", "log_sigmoid")),
    *(Case("LeakyReLU", [WIDE], {"act_type": kind}) for kind in LEAKY_KINDS),
    Case("LeakyReLU", [(2, 3, 4, 3), weight((3,))], PRELU),
    Case("LeakyReLU", [(2, 3, 4), weight((1,))], PRELU),
    Case("LeakyReLU", [(2, 3, 4), weight((2, 3))], PRELU),
    Case("LeakyReLU", [(2, 3), weight((2,))], PRELU, dynamic=False),
    Case("LeakyReLU", [(5,), weight((5,))], PRELU),
    Case("Dropout", [(2, 3)], {"p": 0.3}),
    Case("Dropout", [(40, 50)], {"p": 0.3, "mode": "always"}, random=True),
    Case("Dropout", [np.ones((2, 500), "float32")], {"p": 0.75, "mode": "always", "axes": (0,)}, random=True),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_cases():
    def cases(draw):
        dtype, kind = draw(FLOATS), draw(st.sampled_from([*KINDS, *LEAKY_KINDS, "prelu"]))
        shape = ints(draw, draw(st.integers(2, 5)), 1, 4)
        inputs = [tensor(shape, dtype), *([weight(shape[1:2], dtype)] if kind == "prelu" else [])]
        slopes = {name: draw(st.integers(-8, 12)) / 8 for name in ("slope", "lower_bound", "upper_bound")}
        op, attributes = ("Activation", {}) if kind in KINDS else ("LeakyReLU", slopes)
        return Case(op, inputs, attributes | {"act_type": kind}, version=draw(VERSIONS))

    check_draws(cases, 15)
