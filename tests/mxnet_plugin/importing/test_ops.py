"""What ONNX's node tests leave out: old opsets, odd attributes and stored operands. ONNX Runtime has the answers."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from onnxport import InputError, UnsupportedError
from onnxport_mxnet import backend
from tests.mxnet_plugin.importing.models import (
    Stored,
    assert_same,
    case,
    imported,
    in_mxnet,
    in_runtime,
    normal,
    parsed,
    weight,
    whole,
)

X, IMAGE = normal(2, 3, 4), normal(2, 4, 5, 6)
EDGES = np.float32([np.nan, -np.inf, np.inf, 0, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 100, -100, 1e-20])
LARGE = np.int64([2**62 + 1, -(2**62) - 1, 2**53 + 1, -7, 0])
STATISTICS = weight(4), weight(4), weight(4), Stored(np.float32([1, 2, 3, 4]))

OLD_FORMS = [
    *(case(name, X, opset=11, axis=1) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    case("Softmax", X, opset=7),
    *(case(f"Reduce{name}", X, opset=7, axes=[0, 2], keepdims=0) for name in ("Sum", "Max", "L1", "L2", "LogSumExp")),
    case("Squeeze", normal(1, 3, 1), opset=11, axes=[-1]),
    case("Unsqueeze", X, opset=7, axes=[0, 4]),
    case("Split", X, opset=7, outputs=2, axis=2, split=[1, 3]),
    case("Split", X, opset=13, outputs=2, axis=2),
    case("Slice", X, opset=9, starts=[1, -3], ends=[9, -1], axes=[1, 2]),
    case("Clip", X, opset=7, min=-0.5),
    case("Pad", IMAGE, opset=7, pads=[0, 0, 1, 2, 0, 0, 0, 1], value=2.0),
    case("Pad", IMAGE, opset=7, pads=[0, 0, 1, 2, 0, 0, 0, 1], mode="reflect"),
    case("TopK", X, opset=9, outputs=2, k=2),
    case("Dropout", X, opset=7, ratio=0.5),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0]),
    case("Upsample", IMAGE, [1.0, 1, 2, 1.5], opset=9, mode="linear"),
    case("Resize", IMAGE, [1.0, 1, 0.6, 1.5], opset=10),
    case("Resize", IMAGE, Stored(np.float32([])), Stored(np.float32([])), [2, 4, 7, 3], opset=11, mode="linear"),
    case("Scatter", X, whole(2, 1, 4, low=0, high=3), normal(2, 1, 4), opset=9, axis=1),
    case("BatchNormalization", IMAGE, *STATISTICS, opset=7, spatial=1, epsilon=0.1),
    case("BatchNormalization", X, *[Stored(normal(3, 4) ** 2)] * 4, opset=7, spatial=0),
    case("GridSample", IMAGE, normal(2, 3, 3, 2), opset=16, mode="bicubic"),
    case("Gemm", normal(2, 3), weight(3, 4), weight(4), opset=7),
    case("HammingWindow", np.int64(6), opset=17),
]
LAYERS = [
    case("BatchNormalization", normal(3, 4), *STATISTICS),
    case("PRelu", IMAGE, weight(4, 1, 1)),
    case("PRelu", IMAGE, weight(6)),
    case("PRelu", normal(3, 4), weight(4)),
    case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0),
    case("LayerNormalization", X, weight(4)),
    case("LayerNormalization", X, weight(3, 4), weight(3, 4), axis=1),
    case("InstanceNormalization", X, weight(3), weight(3)),
    case("GlobalMaxPool", X),
    case("Conv", normal(1, 2, 4, 4, dtype="float16"), normal(3, 2, 2, 2, dtype="float16")),
    case("MatMul", normal(2, 1, 3, 4), weight(5, 4, 2)),
    case("MatMul", whole(2, 3, 4), whole(4)),
    case("Einsum", X, normal(4, 5), equation="...j,jk->k..."),
    case("Det", normal(2, 3, 3)),
    case("QLinearConv", whole(1, 2, 4, 4, low=0, dtype="uint8"), [0.5], Stored(np.uint8([3])),
         Stored(whole(3, 2, 2, 2, dtype="int8")), [0.1, 0.21, 0.33], Stored(np.int8([0, 0, 0])), [0.37],
         Stored(np.uint8([99])), Stored(np.int32([1, 20, -30])), pads=[1, 0, 0, 1]),
]  # fmt: skip
VALUES = [
    *(case(name, EDGES) for name in ("Relu", "Round", "Softplus", "Sigmoid", "Tanh", "IsNaN", "Elu", "LeakyRelu")),
    case("Max", EDGES, 0.0),
    case("Min", 0.0, EDGES),
    case("Clip", EDGES, -1.0, 1.0),
    case("Add", X, 1e-38),
    case("Mul", X, 1 / 3),
    case("Greater", 0.25, X),
    case("Cast", EDGES, to=9),
    case("Cast", np.float32([-1.9, 1.9, 100.5]), to=3),
    case("Abs", LARGE),
    case("Shrink", whole(9, low=0, dtype="uint8"), bias=1.5, lambd=2.5),
    case("Sign", LARGE),
    case("Div", LARGE, [3]),
    case("Mod", LARGE, [-1000]),
    case("Equal", LARGE, LARGE - 1),
    case("Pow", np.int64([3, -3, 7]), np.int64([30, 31, 0])),
    case("CumSum", LARGE, 0, exclusive=1, reverse=1),
    case("ArgMax", whole(3, 40, low=0, high=3, dtype="int32"), axis=1, select_last_index=1),
    case("TopK", whole(3, 60, low=0, high=3, dtype="float32"), [30], outputs=2),
    case("ReduceMax", np.float32([[-np.inf, -np.inf], [1, 2]]), [1]),
    case("ReduceMean", whole(3, 4, dtype="int32"), [1]),
    case("Where", whole(3, 1, low=0, high=2, dtype="bool"), X, -np.inf),
    case("BitwiseXor", LARGE, whole(2, 1)),
]
SHAPES = [
    case("Add", normal(), normal()),
    case("ReduceSum", X, keepdims=0),
    case("Gather", normal(5), np.int64(-2)),
    case("Add", normal(2, 1, 2, 1, 2, 1, 2), normal(1, 2, 1, 2, 1, 2, 1)),
    case("ReduceMean", normal(2, 2, 2, 2, 2, 2, 2), [0, 2, 4, 6]),
    case("Transpose", normal(2, 3, 2, 2, 1, 2, 2, 3), perm=[7, 1, 0, 5, 3, 2, 6, 4]),
    case("Softmax", normal(2, 2, 2, 2, 2, 2, 2), axis=3),
    case("Slice", normal(2, 2, 2, 2, 2, 2, 3), [-1], [-9], [6], [-1]),
    case("Concat", normal(2, 2, 2, 2, 2, 2, 3), normal(2, 2, 2, 2, 2, 2, 1), axis=-1),
    case("Tile", IMAGE, [2, 1, 3, 2]),
    case("Split", normal(70), [1] * 70, outputs=70),
    case("Pad", X, [0, -1, 2, 1, 0, -3], np.float32(7)),
    case("GatherND", X, whole(2, 5, 1, low=-3, high=3), batch_dims=1),
    case("ScatterND", X, [[1, -1], [0, 0]], normal(2, 4)),
    case("ScatterElements", X, whole(2, 5, 3, low=-3, high=3), normal(2, 5, 3), axis=1, reduction="max"),
    *(
        case(name, whole(2, 3, 4, 5, low=0, dtype=dtype), *rest, **attributes)
        for dtype in ("bool", "int8", "uint8", "float16")
        for name, rest, attributes in [
            ("Transpose", [], {"perm": [0, 2, 3, 1]}),
            ("Concat", [whole(2, 1, 4, 5, low=0, dtype=dtype)], {"axis": 1}),
            ("Slice", [[1], [3], [1]], {}),
            ("Reshape", [[6, -1]], {}),
            ("Identity", [], {}),
        ]
    ),
]
GRAPHS = [
    parsed("""shapes (float[2, 3, 4] x) => (y) {
        shape = Shape(x)  first = Constant<value_ints = [0]>()  rest = Constant<value_ints = [-1]>()
        batch = Gather(shape, first)  wanted = Concat<axis = 0>(rest, batch)  y = Reshape(x, wanted) }""", x=X),
    parsed("""outputs (float[2, 3, 4] x, float[1] unused) => (float[2, 3, 4] x, y, z, sizes) {
        y = Relu(x)  z = Identity(y)  sizes = Shape(x) }""", x=X, unused=normal(1)),
    parsed("""functions (float[2, 3, 4] x) => (z) { y = local.leak<slope = 0.5>(x)  z = local.leak(y) }
        <domain: "local", opset_import: ["" : 20]>
        leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""", x=X),
    parsed("""branches (float[2, 3, 4] x) => (y) {
        total = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  up = Greater(total, zero)
        y = If(up) <then_branch = a () => (float[2, 3, 4] p) { p = Exp(x) },
                    else_branch = b () => (float[2, 3, 4] q) { q = Neg(x) }> }""", x=X),
    parsed("""loop (float[2, 3, 4] x) => (last, all) {
        n = Constant<value_int = 9>()  go = Constant<value = bool {1}>()  two = Constant<value_int = 2>()
        last, all = Loop(n, go, x) <body = b (int64 i, bool on, float[2, 3, 4] a)
            => (bool more, float[2, 3, 4] next, float[2, 3, 4] item)
            { more = Less(i, two)  next = Add(a, x)  item = Sin(a) }> }""", x=X),
    parsed("""scan (float[2, 4] h, float[2, 3, 4] x) => (last, all) {
        last, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2, 4] a, float[2, 4] item) => (float[2, 4] next, float[2, 4] out)
            { next = Sub(item, a)  out = Tanh(next) }> }""", h=normal(2, 4), x=X),
    parsed("""sequences (float[2, 3, 4] x) => (y, z) {
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)  at = Constant<value_int = -2>()  y = SequenceAt(parts, at)
        fewer = SequenceErase(parts)  more = SequenceInsert(fewer, y, at)
        z = ConcatFromSequence<axis = -1, new_axis = 1>(more) }""", x=X),
]  # fmt: skip


def check(case, expected):
    """The files of one import in both MXNets, and the backend's round trip."""
    assert_same(backend.run_model(case.model, case.inputs), expected)
    if case.model.graph.name != "HammingWindow":  # Its size is an input, which only the backend can take.
        checkpoint = imported(case)
        for version in ("1.9", "2.0"):
            assert_same(in_mxnet(checkpoint, case.inputs, version), list(map(np.atleast_1d, expected)))


@pytest.mark.parametrize(
    "case", [*OLD_FORMS, *LAYERS, *VALUES, *SHAPES, *GRAPHS], ids=lambda case: case.model.graph.name
)
def test_case(case):
    check(case, in_runtime(case))


def each_axis(draw, count, low, high):
    return [draw(st.integers(low, high)) for _ in range(count)]


def window(draw, kernel, *, padded_by_rule=True):
    count = len(kernel)
    settings = {"strides": each_axis(draw, count, 1, 3)}
    if padded_by_rule and draw(st.integers(0, 3)) == 0:
        return settings | {"auto_pad": draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    before = [draw(st.integers(0, size - 1)) for size in kernel]
    after = before if draw(st.booleans()) else [draw(st.integers(0, size - 1)) for size in kernel]
    return settings | {"pads": before + after, "dilations": each_axis(draw, count, 1, draw(st.integers(1, 2)))}


def convolution(draw):
    count, group = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    kernel, x = each_axis(draw, count, 1, 3), normal(2, 2 * group, *each_axis(draw, count, 5, 7))
    bias, settings = [weight(2 * group)] * draw(st.booleans()), window(draw, kernel)
    if draw(st.booleans()):
        return case("Conv", x, weight(2 * group, 2, *kernel), *bias, group=group, **settings)
    if "pads" in settings:
        settings["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in settings["strides"]]
    return case("ConvTranspose", x, weight(2 * group, 2, *kernel), *bias, group=group, **settings)


def pooling(draw):
    count, name = draw(st.integers(1, 3)), draw(st.sampled_from(["MaxPool", "AveragePool", "LpPool"]))
    kernel, x = each_axis(draw, count, 1, 3), normal(2, 2, *each_axis(draw, count, 5, 8))
    settings = window(draw, kernel)
    # ONNX Runtime takes the padding that the rule gives to be negative here.
    hypothesis.assume("pads" in settings or all(np.greater_equal(kernel, settings["strides"])))
    settings["ceil_mode"] = "pads" in settings and draw(st.booleans())
    if name == "AveragePool":
        disputed = settings["ceil_mode"] and max(settings["dilations"]) > 1  # Here ONNX's own tests decide.
        settings["count_include_pad"] = not disputed and draw(st.booleans())
    if name == "MaxPool" and draw(st.booleans()):
        settings |= {"outputs": 2, "storage_order": draw(st.booleans())}
    return case(name, x, kernel_shape=kernel, opset=draw(st.sampled_from([19, 22])), **settings)


def resizing(draw):
    mode = draw(st.sampled_from(["nearest", "linear", "cubic"]))
    places = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    settings = {"mode": mode, "coordinate_transformation_mode": draw(st.sampled_from(places))}
    if mode == "nearest":
        settings["nearest_mode"] = draw(st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]))
    if mode == "cubic":
        settings |= {"exclude_outside": draw(st.booleans()), "cubic_coeff_a": -0.5}
    if draw(st.booleans()):
        return case("Resize", IMAGE, None, None, [2, 4, *each_axis(draw, 2, 1, 13)], **settings)
    return case(
        "Resize", IMAGE, None, [1.0, 1, *(draw(st.sampled_from([0.5, 0.7, 1.5, 2, 3])) for _ in "hw")], **settings
    )


def recurrence(draw):
    name, gates = draw(st.sampled_from([("RNN", 1), ("GRU", 3), ("LSTM", 4)]))
    direction = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    sides, rows = 1 + (direction == "bidirectional"), 2 * gates
    settings = {"direction": direction, "hidden_size": 2, "outputs": 3 if name == "LSTM" else 2}

    def maybe(value, one_in=2):
        return value if draw(st.integers(1, one_in)) == one_in else None

    inputs = [maybe(weight(sides, 2 * rows)), maybe(np.int32([3, 1]), 4), maybe(normal(sides, 2, 2))]
    if name == "LSTM":
        inputs += [maybe(normal(sides, 2, 2) + 1), maybe(weight(sides, 6), 5)]
    own = {"RNN": {"activations": ["Relu"] * sides}, "GRU": {"linear_before_reset": 1}, "LSTM": {}}[name]
    settings |= maybe(own) or {}
    settings |= maybe({"clip": 0.4}, 5) or {}
    if name == "LSTM":
        settings |= maybe({"input_forget": 1}, 5) or {}
        unusual = {"activations": ["HardSigmoid", "LeakyRelu", "Softsign"] * sides}
        settings |= maybe(unusual | {"activation_alpha": [0.3, 0.1] * sides, "activation_beta": [0.4] * sides}, 5) or {}
    return case(name, normal(3, 2, 5), weight(sides, rows, 5), weight(sides, rows, 2), *inputs, **settings)


def slicing(draw):
    starts, ends = each_axis(draw, 2, -7, 7), each_axis(draw, 2, -7, 7)
    steps = [draw(st.sampled_from([-3, -1, 1, 2])) for _ in starts]
    drawn = case("Slice", IMAGE, starts, ends, [-1, 2], steps)
    hypothesis.assume(in_runtime(drawn)[0].size)
    return drawn


@pytest.mark.parametrize("make", [convolution, pooling, resizing, recurrence, slicing])
@hypothesis.settings(
    max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
@hypothesis.given(st.data())
def test_drawn_attributes(make, data):
    drawn = make(data.draw)
    hypothesis.note(repr(drawn))
    check(drawn, in_runtime(drawn))


@pytest.mark.parametrize(
    ("case", "layers"),
    [
        (case("Conv", IMAGE, weight(2, 4, 3, 3), weight(2), pads=[1] * 4), ["Convolution"]),
        (case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1), ["Pooling"]),
        (case("BatchNormalization", IMAGE, *STATISTICS), ["BatchNorm"]),
        (case("Gemm", normal(2, 3), weight(3, 4), weight(4)), ["FullyConnected"]),
        (case("LSTM", X, weight(1, 8, 4), weight(1, 8, 2), normal(1, 16), hidden_size=2), ["RNN"]),
        (GRAPHS[0], ["Reshape"]),
    ],
)
def test_ordinary_layers_become_those_of_mxnet(case, layers):
    ops = [node["op"] for node in imported(case).nodes if node["op"] != "null"]
    assert ops == layers or (layers == ["RNN"] and ops.count("RNN") == 1)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (case("Relu", X, volume=11), UnsupportedError, "attribute 'volume'"),
        (case("Pad", X, [0] * 6, mode="mirror"), UnsupportedError, "'mirror' is not supported"),
        (case("Reshape", X, np.int64([6, 4])), UnsupportedError, "'shape' is only known at run time"),
        (case("Add", whole(2, dtype="int16"), whole(2, dtype="int16")), UnsupportedError, "has no int16"),
        (case("Slice", X, [1], [1]), UnsupportedError, "no empty tensors"),
        (case("Dropout", X, 0.5, True), UnsupportedError, "training mode"),
        (case("BatchNormalization", IMAGE, *STATISTICS, opset=9, outputs=5), UnsupportedError, "training mode"),
        (case("Add", X, normal(5)), InputError, r"layer 'y0' \(onnx::Add\): the shapes"),
        (case("Add", X, whole(4)), InputError, "layer 'y0'"),
        (case("Add", X), InputError, "cannot have 1 inputs"),
        (case("Reshape", X, [5, 5]), InputError, "layer 'y0'"),
        (case("Gather", X, [7]), InputError, "outside the axis"),
        (case("Conv", IMAGE, weight(2, 3, 3, 3)), InputError, "layer 'y0'"),
        (case("ScatterND", X, [[9]], normal(1, 3, 4)), InputError, "outside the axis"),
        (case("Softmax", X, axis="last"), InputError, "wrong type"),
        (case("Resize", X, None, None, [2, 3, 2**40]), UnsupportedError, "at most"),
        (case("Concat", X, X), InputError, "'axis' is missing"),
        (case("ConstantOfShape", [2**20, 2**20]), InputError, "GiB of constants"),
        (case("Relu", X, opset=999), InputError, "upgrade onnx"),
        (
            parsed("""a (float[2] x) => (y) { y = local.f(x) }
                <domain: "local", opset_import: ["local" : 1]> f (a) => (b) { b = local.f(a) }"""),
            UnsupportedError,
            "nested more than",
        ),
        (
            parsed("""a (float[2] x) => (y) { n = Constant<value_int = 1000000000>()
                y = Loop(n, "", x)
                <body = b (int64 i, bool on, float[2] a) => (bool on, float[2] b) { b = Sin(a) }> }"""),
            UnsupportedError,
            "limit for unrolling",
        ),
    ],
)
def test_refusal(case, error, message):
    with pytest.raises(error, match=message):
        imported(case)
