import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, node, tensor, weight
from tests.mxnet_plugin.ops.layers import FLOATS, ints, tolerance_of_sums

HEADS = ["LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput", "SVMOutput", "SoftmaxOutput"]

CASES = [
    *(Case(node(op, "x", "label"), {"x": (2, 3)}) for op in HEADS),
    Case(node("SoftmaxOutput", "x", "label", multi_output=True, use_ignore=True), {"x": (2, 3, 4, 5)}),
    Case(node("SoftmaxOutput", "x", "label", preserve_shape=True), {"x": (2, 3, 4)}),
    # oneDNN's kernel takes the last axis instead, unlike MXNet's own and the one for GPUs.
    Case(node("SoftmaxOutput", "x", "label"), {"x": (2, 3, 4, 5)}, native=True),
    Case("MakeLoss", [(2, 3)], {"grad_scale": 2, "normalization": "batch"}),
    Case("IdentityAttachKLSparseReg", [(2, 3), weight((3,))], {"penalty": 0.1}, dynamic=(0,)),
    Case("softmax_cross_entropy", [(4, 3), tensor((4,), low=0, high=3, whole=True)]),
    Case("softmax_cross_entropy", [np.array([[0, 90]], "float32"), np.zeros(1, "float32")]),
    Case("CTCLoss", [(6, 3, 5), np.array([[1, 1, 2, 0], [0, 0, 0, 0], [2, 2, 2, 2]], "float32")]),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_softmax_heads():
    def cases(draw):
        dtype, flags = draw(FLOATS), {name: draw(st.booleans()) for name in ("multi_output", "preserve_shape")}
        x = tensor(ints(draw, draw(st.integers(2, 4)), 1, 4), dtype)
        head = node("SoftmaxOutput", "x", "label", **flags)
        return Case(head, {"x": x}, native=True, tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 8)


def test_drawn_ctc_losses():
    def cases(draw):
        steps, batch, alphabet, longest = draw(st.integers(5, 8)), 2, 4, draw(st.sampled_from([1, 3]))
        attributes = {name: draw(st.booleans()) for name in ("use_data_lengths", "use_label_lengths")}
        last, dtype = draw(st.booleans()), draw(st.sampled_from(["float32", "int32"]))
        attributes["blank_label"] = "last" if last else "first"
        low = attributes["use_label_lengths"] - last
        labels = np.array([ints(draw, longest, low, alphabet - last - 1) for _ in range(batch)], dtype)
        labels[0, 0] = 1  # If every label is empty, MXNet leaves its output unwritten.
        inputs = [(steps, batch, alphabet), labels]
        if attributes["use_data_lengths"]:
            inputs.append(tensor((batch,), low=2, high=steps + 1, whole=True))
        if attributes["use_label_lengths"]:
            inputs.append(tensor((batch,), dtype, low=1, high=longest + 1, whole=True))
        return Case("CTCLoss", inputs, attributes, dynamic=[(0,)])

    check_draws(cases, 6)
