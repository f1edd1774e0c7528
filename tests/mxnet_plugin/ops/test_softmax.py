import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, ints

MASK = np.array([[True, False, True], [False, False, False]])

CASES = [
    Case("softmax", [(2, 3, 4)], {"axis": 1}),
    Case("softmax", [(3, 4), np.array([0, 2, 4], "int32")], {"use_length": True}, dynamic=[(1,)]),
    Case("softmax", [(4,), np.array([2], "int64")], {"use_length": True}),
    Case("softmax", [tensor((2, 3), "float16")], {"dtype": "float32"}, tolerance=2e-3),
    Case("softmin", [(2, 3, 4)], {"temperature": 0.5}),
    Case("log_softmax", [tensor((2, 3, 4), low=-200, high=200)], {"axis": 0}),
    Case("masked_softmax", [(2, 3), MASK], {"temperature": 2}),
    Case("masked_log_softmax", [(2, 3), MASK], {"normalize": False}),
    Case("SoftmaxActivation", [(2, 3, 4)]),
    Case("SoftmaxActivation", [(2, 3, 4, 5)], {"mode": "channel"}),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_cases():
    def cases(draw):
        op = draw(st.sampled_from(["softmax", "softmin", "log_softmax", "masked_softmax", "masked_log_softmax"]))
        shape, dtype = ints(draw, draw(st.integers(1, 4)), 1, 5), draw(FLOATS)
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        inputs = [tensor(shape, dtype)]
        attributes = {"axis": axis, "temperature": draw(st.sampled_from([None, 1, 0.7, 3]))}
        if op.startswith("masked"):
            inputs.append(tensor([draw(st.sampled_from([size, 1])) for size in shape], "bool"))
        else:
            attributes["dtype"] = draw(st.none() | FLOATS)
        if op == "softmax" and len(shape) > 1 and draw(st.booleans()):
            inputs.append(tensor(np.delete(shape, axis).tolist(), "int32", low=0, high=shape[axis] + 1))
            attributes["use_length"] = True
        dtypes = {dtype, attributes.get("dtype")}
        tolerance = 1e-2 if "float16" in dtypes else 2e-5 if "float32" in dtypes else None
        version = "2.0" if "masked" in op else draw(VERSIONS)
        # oneDNN's logarithm is coarse near 0, and it gives NaN for a row that is all masked.
        return Case(op, inputs, attributes, version=version, native=True, tolerance=tolerance)

    check_draws(cases, 20)
