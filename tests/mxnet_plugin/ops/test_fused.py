import numpy as np
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, assert_refused, check, check_draws, each, node, tensor, weight
from tests.mxnet_plugin.ops.levels import bounds, calibration, even_levels, levels

BACKENDS = {"1.9": "mkldnn", "2.0": "onednn"}
ACTIVATIONS = {
    "relu": ("Activation", {"act_type": "relu"}),
    "sigmoid": ("Activation", {"act_type": "sigmoid"}),
    "leaky": ("LeakyReLU", {"slope": 0.1}),
    "gelu": ("LeakyReLU", {"act_type": "gelu"}),
    "clip": ("clip", {"a_min": 0, "a_max": 6}),
    "square": ("square", {}),
}
SIGNED, UNSIGNED = calibration(-7.3, 6.1), calibration(0, 5.9)


def fused(kind, inputs, body=None, version="1.9", **attributes):
    subgraphs = [] if body is None else [[body]]
    layer = node(f"_sg_{BACKENDS[version]}_{kind}", *inputs, subgraphs=subgraphs, **attributes)
    count = 3 if attributes.get("quantized") and not attributes.get("enable_float_output") else 1
    return Case(
        [layer[index] for index in range(count)], inputs, version=version, dynamic=kind != "selfatt_valatt" and (0,)
    )


def activated(body, activation):
    return node(ACTIVATIONS[activation][0], body, **ACTIVATIONS[activation][1]) if activation else body


def ranges_of(inputs, *names):
    ranges = {}
    for position, name in enumerate(names):
        high = 2.7 / (position + 1)
        ends = bounds(-high * (inputs[name].dtype.kind == "i"), high)
        ranges |= dict(zip((f"{name}_min", f"{name}_max"), ends, strict=True))
    return ranges


def data(shape, dtype):
    return tensor(shape) if dtype == "float32" else levels(shape, dtype, 127)


def convolution(dtype, norm=False, addend=None, activation=None, groups=1, bias=True, **attributes):
    inputs = {"x": data((2, 4, 5, 6), dtype), "w": weight((8, 4 // groups, 3, 3), low=-0.5, high=0.5)}
    inputs |= {"b": weight((8,))} if bias else {}
    body = node("Convolution", *inputs, kernel=(3, 3), num_filter=8, pad=(1, 1), num_group=groups, no_bias=not bias)
    if norm:
        statistics = {name: weight((8,), low=0.5, high=1.5) for name in ("gamma", "beta", "mean", "var")}
        body, inputs = node("BatchNorm", body, *statistics, fix_gamma=norm == "fixed", eps=0.01), inputs | statistics
    if addend:
        body, inputs["other"] = node("elemwise_add", body, "other"), data((2, 8, 5, 6), addend)
    if dtype != "float32":
        inputs |= ranges_of(inputs, "x", *["other"] * bool(addend))
    attributes |= {"with_bn": bool(norm), "with_sum": bool(addend), "quantized": dtype != "float32"}
    attributes["with_postsum_act" if addend else "with_act"] = bool(activation)
    return fused("conv", inputs, activated(body, activation), **attributes)


def dense(dtype, activation=None, addend=None, bias=True, **attributes):
    in_float = dtype == "float32" or attributes.get("channel_wise_quantize")
    inputs = {"x": data((3, 10), dtype), "w": weight((5, 10)) if in_float else even_levels((5, 10))}
    inputs |= {"b": weight((5,)) if in_float else weight((5,), "int8", -127, 127)} if bias else {}
    body = activated(node("FullyConnected", *inputs, num_hidden=5, no_bias=not bias), activation)
    ranged = [] if dtype == "float32" else ["x"] if in_float else list(inputs)
    if addend:
        body, inputs["other"] = node("elemwise_add", body, "other"), data((3, 5), addend)
        attributes["with_sum"] = True
        ranged += ["other"] * (addend != "float32")
    attributes |= {"with_eltwise": bool(activation), "quantized": dtype != "float32"}
    return fused("fully_connected", inputs | ranges_of(inputs, *ranged), body, **attributes)


def product(kind, operands, body=None, **attributes):
    quantized = any(operand.dtype.kind != "f" for operand in operands.values())
    inputs = operands | (ranges_of(operands, *operands) if quantized else {})
    return fused(kind, inputs, body, quantized=quantized, **attributes)


def small(shape, dtype):
    return tensor(shape) if dtype == "float32" else tensor((even_levels(shape).given // 4 * 2).astype(np.int8))


def attention(version, dtype, **attributes):
    projections, weights = small((3, 3, 24), dtype), data((6, 3, 3) if version == "1.9" else (3, 2, 3, 3), "uint8")
    operands = {"projections": projections, "weights": tensor(weights.shape) if dtype == "float32" else weights}
    operands = operands if version == "1.9" else dict(reversed(operands.items()))
    attributes |= {"version": version, "heads": 2}

    def layer(kind, operands):
        body = node(f"_contrib_interleaved_matmul_{kind}", *operands, heads=2) if version == "1.9" else None
        return product(kind, operands, body, **attributes)

    return layer("selfatt_qk", {"projections": projections}), layer("selfatt_valatt", operands)


def batch_dot(dtype, **attributes):
    operands = {"a": small((2, 3, 4), dtype), "b": small((2, 5, 4), dtype)}
    body = node("batch_dot", "a", "b", transpose_b=True)
    return product("batch_dot", operands, body, version="2.0", transpose_b=True, **attributes)


def network():
    """ONNX Runtime uses its integer kernels only between a QuantizeLinear and a DequantizeLinear."""

    def parts(layer):
        return [layer[index] for index in range(3)]

    x, *ends = parts(node("_contrib_quantize_v2", "x", out_type="auto", **calibration(0, 2.3)))
    body = activated(node("Convolution", "x", "w", "b", kernel=(3, 3), num_filter=8), "relu")
    flags = {"quantized": True, "with_act": True}
    x = parts(node("_sg_mkldnn_conv", x, "w", "b", *ends, subgraphs=[[body]], **flags, **calibration(0, 9.7)))
    x, *ends = parts(node("_contrib_quantized_pooling", *x, kernel=(2, 2), stride=(2, 2)))
    body = node("FullyConnected", "x", "classes", num_hidden=5, no_bias=True)
    flags = {"quantized": True, "channel_wise_quantize": True, "enable_float_output": True}
    scores = node("_sg_mkldnn_fully_connected", x, "classes", *ends, subgraphs=[[body]], **flags)
    weights = {"w": weight((8, 3, 3, 3), low=-0.5, high=0.5), "b": weight((8,)), "classes": weight((5, 32))}
    return Case(scores, {"x": tensor((2, 3, 6, 6), low=0, high=1)} | weights, dynamic=(0,))


CASES = [
    network(),
    convolution("float32", norm=True, addend="float32", activation="relu"),
    convolution("float32", activation="clip", version="2.0"),
    convolution("uint8"),
    convolution("uint8", activation="relu", addend="uint8"),
    convolution("uint8", **SIGNED),
    convolution("uint8", norm=True, activation="relu", bias=False, **UNSIGNED),
    convolution("uint8", norm="fixed", activation="clip", groups=4, **UNSIGNED),
    convolution("uint8", activation="leaky", **SIGNED),
    convolution("uint8", groups=2, **SIGNED),
    convolution("uint8", addend="int8", **SIGNED),
    convolution("uint8", addend="uint8", **calibration(-0.9, 0.9)),
    convolution("uint8", addend="uint8", activation="relu", **UNSIGNED),
    convolution("uint8", addend="int8", activation="relu", **UNSIGNED),
    convolution("uint8", addend="int8", activation="relu", version="2.0", **calibration(0, 0.9)),
    convolution("uint8", activation="sigmoid", version="2.0", **UNSIGNED),
    convolution("uint8", norm=True, version="2.0", enable_float_output=True),
    dense("float32", "relu"),
    dense("float32", addend="float32", version="2.0"),
    dense("uint8"),
    dense("int8", "relu", bias=False),
    dense("int8", **SIGNED),
    dense("uint8", "square", **UNSIGNED),
    dense("uint8", "gelu", enable_float_output=True),
    dense("uint8", "relu", channel_wise_quantize=True, **UNSIGNED),
    dense("int8", addend="int8", version="2.0", **SIGNED),
    dense("int8", addend="uint8", version="2.0", **calibration(-0.9, 0.9)),
    dense("uint8", addend="float32", version="2.0", enable_float_output=True),
    *attention("1.9", "float32"),
    *attention("1.9", "int8", enable_float_output=True),
    *attention("2.0", "float32"),
    *attention("2.0", "int8", **SIGNED),
    attention("1.9", "int8")[1],
    attention("2.0", "int8")[1],
    batch_dot("float32"),
    batch_dot("int8"),
    batch_dot("int8", **SIGNED),
]


@each(CASES)
def test_case(case):
    check(case)


def test_drawn_layers():
    def case(draw):
        activation, high = draw(st.sampled_from([None, "relu", "leaky"])), draw(st.integers(100, 999)) / 97
        shared = {"bias": draw(st.booleans()), "version": draw(st.sampled_from(list(BACKENDS)))}
        shared |= calibration(0 if activation == "relu" else -high, high)
        norm, groups = draw(st.sampled_from([False, True, "fixed"])), draw(st.sampled_from([1, 2, 4]))
        choices = [
            convolution("uint8", norm, activation=activation, groups=groups, **shared),
            dense("uint8", activation, channel_wise_quantize=draw(st.booleans()), **shared),
        ]
        return draw(st.sampled_from(choices))

    check_draws(case, 8)


def test_layers_that_mxnet_computes_wrongly_are_refused():
    assert_refused(convolution("uint8", activation="clip"), "calibrate the model")
    assert_refused(convolution("uint8", activation="gelu", **SIGNED), "gelu")
    assert_refused(attention("1.9", "int8")[0], "empty range")
