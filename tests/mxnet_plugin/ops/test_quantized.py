from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor, weight
from tests.mxnet_plugin.ops.levels import bounds, calibration, even_levels, levels

IMAGES = (2, 3, 6, 7)
SIGNED, UNSIGNED = levels(IMAGES, "int8"), levels(IMAGES)


def case(op, inputs, attributes=None, outputs=3, **options):
    return Case(f"_contrib_{op}", inputs, attributes or {}, outputs=outputs, **options)


def weighted(op, x, shape, stored=True, **attributes):
    bias = [] if attributes.get("no_bias") else [weight(shape[:1], "int8", -127, 127)]
    ranges = [*bounds(0, 3.1, stored), *bounds(-0.7, 0.7), *bounds(-0.2, 0.2) * len(bias)]
    return case(op, [x, even_levels(shape), *bias, *ranges], attributes, dynamic=(0,))


def pair(op, first, second, stored=True, **attributes):
    ranges = [*bounds(-1.3 * (first.dtype.kind == "i"), 1.1, stored), *bounds(-0.9 * (second.dtype.kind == "i"), 2.3)]
    outputs = 1 if attributes.get("enable_float_output") else 3
    # Sums that fill int32 are rounded to float32 on the way.
    tolerance = 1e-6 if op.endswith("add") and not attributes else None
    return case(op, [first, second, *ranges], attributes, outputs, tolerance=tolerance)


def pooling(x, **attributes):
    return case("quantized_pooling", [x, *bounds(-2, 2)], {"stride": (1, 1), "pad": (0, 0)} | attributes)


def batch_norm(x):
    inputs = [x, weight((3,)), weight((3,)), weight((3,)), weight((3,), low=0.5, high=2), *bounds(-2, 3)]
    return case("quantized_batch_norm", inputs, calibration(-4, 5.5))


def lstm(layers=1, directions=1, width=4):
    """Levels stay below 128, where MXNet's sums cannot overflow."""
    widths = [width] + [4 * directions] * (layers - 1)
    count = sum(directions * 16 * (size + 4 + 2) for size in widths)
    states = [tensor((layers * directions, 2, 4), low=-1, high=1)] * 2
    inputs = [levels((5, 2, width), largest=120), weight((count,), low=-1, high=1), *states, *bounds(50.3, 60.2)]
    attributes = {"state_size": 4, "num_layers": layers, "bidirectional": directions == 2, "state_outputs": True}
    return case(
        "quantized_rnn", inputs, attributes | {"mode": "lstm", "quantized": True}, dynamic=[(0, 1), (), (1,), (1,)]
    )


def round_trip(**attributes):
    quantized = node("_contrib_quantize_v2", "x", **attributes)
    return Case(node("_contrib_dequantize", *(quantized[index] for index in range(3))), {"x": IMAGES})


CASES = [
    case("quantize", [IMAGES, *bounds(0, 2)]),
    case("quantize", [IMAGES, *bounds(-2, 1, stored=False)], {"out_type": "int8"}),
    case("quantize_v2", [IMAGES]),
    case("quantize_v2", [IMAGES], {"out_type": "uint8"}, version="2.0"),
    case("quantize_v2", [IMAGES], {"out_type": "auto"} | calibration(0, 1.5)),
    case("quantize_v2", [(3, 5)], {"out_type": "auto"} | calibration(-1, 1.5)),
    case("quantize_v2", [SIGNED]),
    case("quantize_asym", [(4, 2, 5)]),
    case("quantize_asym", [(4, 2, 5)], calibration(-1, 1.5)),
    case("dequantize", [SIGNED, *bounds(-2, 1)], outputs=1),
    case("dequantize", [UNSIGNED, *bounds(0.5, 3, stored=False)], outputs=1),
    round_trip(**calibration(-2, 2)),
    case("requantize", [levels(IMAGES, "int32", 10**5), *bounds(-9e4, 9e4)]),
    case("requantize", [levels(IMAGES, "int32", 10**5), *bounds(-9e4, 9e4)], {"out_type": "auto"} | calibration(0, 3)),
    weighted("quantized_conv", levels(IMAGES, largest=127), (4, 3, 3, 2), kernel=(3, 2), num_filter=4, pad=(1, 1)),
    weighted("quantized_fully_connected", levels(IMAGES, largest=127), (5, 126), num_hidden=5),
    weighted("quantized_fully_connected", levels((3, 9), "int8"), (5, 9), stored=False, num_hidden=5),
    weighted("quantized_fully_connected", levels((3, 9), "int8"), (5, 9), num_hidden=5, no_bias=True),
    pooling(SIGNED, kernel=(3, 3), stride=(2, 2), pad=(1, 1)),
    pooling(UNSIGNED, kernel=(2, 2), pool_type="avg"),
    pooling(SIGNED, kernel=(1, 1), pool_type="avg", global_pool=True),
    case("quantized_act", [SIGNED, *bounds(-2, 2)], {"act_type": "relu"}),
    case("quantized_reshape", [SIGNED, *bounds(-2, 2)], {"shape": (0, -3, -1)}),
    case("quantized_transpose", [SIGNED, *bounds(-2, 2)], {"axes": (0, 2, 3, 1)}),
    Case("_npx_quantized_reshape", [UNSIGNED, *bounds(0, 2)], {"newshape": (-2, -5, -1)}, outputs=3),
    Case("_npx_quantized_transpose", [UNSIGNED, *bounds(0, 2)], outputs=3),
    case("quantized_flatten", [SIGNED, *bounds(-2, 2)]),
    case(
        "quantized_embedding",
        [tensor((2, 3), low=0, high=5, whole=True), even_levels((5, 4)), *bounds(-1, 1)],
        {"input_dim": 5, "output_dim": 4},
    ),
    pair("quantized_concat", SIGNED, UNSIGNED, num_args=2),
    pair("quantized_concat", UNSIGNED, UNSIGNED, stored=False, num_args=2, dim=2),
    pair("quantized_elemwise_add", SIGNED, SIGNED),
    pair("quantized_elemwise_add", UNSIGNED, UNSIGNED, **calibration(0, 2.9)),
    pair("quantized_elemwise_add", UNSIGNED, SIGNED, **calibration(-2, 2.9)),
    pair("quantized_elemwise_mul", SIGNED, SIGNED),
    pair("quantized_elemwise_mul", SIGNED, SIGNED, **calibration(-3, 3.1)),
    pair("quantized_elemwise_mul", SIGNED, SIGNED, enable_float_output=True),
    batch_norm(SIGNED),
    batch_norm(UNSIGNED),
    lstm(),
    lstm(directions=2, width=3),
    lstm(2),
    lstm(3, width=3),
    lstm(3, 2, width=3),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_cases():
    def drawn(draw):
        ends = st.integers(1, 999).map(lambda number: number / 97)
        first, second = draw(st.sampled_from([SIGNED, UNSIGNED])), draw(st.sampled_from([SIGNED, UNSIGNED]))
        calibrated, stored = calibration(-draw(ends) * draw(st.booleans()), draw(ends)), draw(st.booleans())
        output = {"out_type": draw(st.sampled_from(["auto", "int8", "uint8"]))} | draw(
            st.sampled_from([calibrated, {}])
        )
        window = {name: (draw(st.integers(1, 2)), draw(st.integers(1, 2))) for name in ("stride", "kernel")}
        choices = [
            case("quantize_v2", [IMAGES], output, seed=draw(st.integers(0, 999))),
            case("requantize", [levels(IMAGES, "int32", 10**5), *bounds(-9e4, 9e4, stored)], output),
            pair("quantized_elemwise_add", first, second, stored, **calibrated),
            pair("quantized_concat", first, second, stored, num_args=2, dim=draw(st.integers(0, 3))),
            pooling(first, pool_type=draw(st.sampled_from(["max", "avg"])), **window),
        ]
        return draw(st.sampled_from(choices))

    check_draws(drawn, 10)


def test_refusals():
    assert_refused(case("quantized_act", [UNSIGNED, *bounds(0, 2)], {"act_type": "relu"}), "mislabels")
    assert_refused(weighted("quantized_conv", SIGNED, (4, 3, 1, 1), kernel=(1, 1), num_filter=4), "only on a GPU")
