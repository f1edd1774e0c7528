import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.layers import VERSIONS, ints

OPS = ["SequenceMask", "SequenceLast", "SequenceReverse"]
DTYPES = st.sampled_from(["float32", "float64", "float16", "int32", "int64", "uint8"])

CASES = [
    *(Case(op, [(5, 2, 3)]) for op in OPS),
    *(Case(op, [(5, 4, 3), tensor((4,), low=1, high=6, whole=True)], {"use_sequence_length": True}) for op in OPS),
    Case("SequenceMask", [(4, 5), tensor((4,), low=0, high=9)], {"use_sequence_length": True, "axis": 1, "value": -9}),
]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("op", OPS)
def test_drawn_cases(op):
    def cases(draw):
        shape = ints(draw, draw(st.integers(3, 4)), 1, 5)
        attributes = {"axis": 0 if op == "SequenceReverse" else draw(st.integers(0, 1)), "use_sequence_length": True}
        if op == "SequenceMask":
            attributes["value"] = draw(st.sampled_from([0, 2.5]))
        steps, batch = shape[attributes["axis"]], shape[1 - attributes["axis"]]
        inputs = [tensor(shape, draw(DTYPES)), tensor((batch,), draw(DTYPES), low=1, high=steps + 1, whole=True)]
        return Case(op, inputs, attributes, version=draw(VERSIONS))

    check_draws(cases, 6)
