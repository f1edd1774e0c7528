"""Gradients against the autograd of real MXNet."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onnxport
from onnxport import InputError, MismatchError, UnsupportedError
from onnxport._commands.gradient.rules import RULES
from tests.mxnet_plugin.harness import Case, each, export, node, tensor, var, weight

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
IMAGE = (2, 4, 7, 6)
STATISTICS = [weight((4,)), weight((4,)), weight((4,)), weight((4,), low=0.5, high=2)]


def cnn(version):
    x = node("Convolution", "data", "w0", "b0", kernel=(3, 3), stride=(2, 1), pad=(1, 1), num_filter=4, num_group=2)
    x = node("Activation", node("BatchNorm", x, "gamma", "beta", "mean", "var", fix_gamma=False), act_type="relu")
    x = node("Pooling", x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pooling_convention="full")
    y = node("Convolution", x, "w1", kernel=(3, 3), dilate=(2, 2), pad=(2, 2), num_filter=4, no_bias=True)
    x = node("Concat", node("elemwise_add", x, y), node("clip", y, a_min=0, a_max=6), num_args=2)
    x = node("Pooling", node("Dropout", x), kernel=(1, 1), global_pool=True, pool_type="avg")
    x = node("FullyConnected", x, "w2", "b2", num_hidden=3)
    inputs = {"data": (2, 6, 9, 11), "w0": weight((4, 3, 3, 3)), "b0": weight((4,)), "w1": weight((4, 4, 3, 3))}
    inputs |= {"w2": weight((3, 8), low=-0.1, high=0.1), "b2": weight((3,))}
    inputs |= dict(zip(("gamma", "beta", "mean", "var"), STATISTICS, strict=True))
    head = node("SoftmaxOutput", x, "label", name="prob") if version == "1.9" else node("softmax", x)
    return Case(head, inputs, version=version, dynamic=(0, 2, 3), id=f"cnn-{version}")


def encoder():
    x = node("LayerNorm", node("Embedding", "tokens", "table", input_dim=9, output_dim=8), "gamma", "beta")
    projections = node("FullyConnected", x, "w", "b", num_hidden=24, flatten=False)
    scores = node("softmax", node("_contrib_interleaved_matmul_selfatt_qk", projections, heads=2))
    mixed = node("_contrib_interleaved_matmul_selfatt_valatt", projections, scores, heads=2)
    inputs = {"tokens": tensor((5, 3), low=0, high=9, whole=True), "table": weight((9, 8)), "b": weight((24,))}
    inputs |= {"gamma": weight((8,)), "beta": weight((8,)), "w": weight((24, 8), low=-0.5, high=0.5)}
    return Case(node("LeakyReLU", node("elemwise_add", x, mixed), act_type="gelu"), inputs, id="encoder")


def group(name, inputs, *outputs, **options):
    return Case(list(outputs), inputs, id=name, **options)


def pooled(**attributes):
    return node("Pooling", "x", kernel=(3, 2), stride=(2, 2), pad=(1, 1), **attributes)


ROUNDED = node("_contrib_round_ste", "x")
CASES = [
    cnn("1.9"),
    cnn("2.0"),
    encoder(),
    Case("BatchNorm", [IMAGE, *STATISTICS], dynamic=(0,)),
    Case("BatchNorm", [(2, 3, 4), *STATISTICS], {"axis": 2, "fix_gamma": False}, dynamic=(0,)),
    Case(
        "Deconvolution",
        [IMAGE, weight((4, 3, 3, 2)), weight((6,))],
        {
            "kernel": (3, 2),
            "stride": (2, 3),
            "pad": (1, 0),
            "adj": (1, 2),
            "num_filter": 6,
            "num_group": 2,
            "no_bias": 0,
        },
        dynamic=(0, 2, 3),
    ),
    group(
        "pools",
        {"x": IMAGE},
        *(pooled(pool_type="avg", pooling_convention="full", count_include_pad=pads) for pads in (False, True)),
        *(pooled(pool_type="sum"), pooled(pool_type="lp", p_value=2), node("Pooling", "x", global_pool=True)),
        *(node("LRN", "x", nsize=3, alpha=0.5), node("UpSampling", "x", scale=2, sample_type="nearest", num_args=1)),
        node("_contrib_BilinearResize2D", "x", height=9, width=4),
        dynamic=(0, 2, 3),
    ),
    group(
        "kinks",
        {"x": (5, 8), "y": (5, 8)},
        *(node(op, ROUNDED, axis=1) for op in ("max", "min")),
        *(node(op, ROUNDED, node("_contrib_round_ste", "y")) for op in ("broadcast_maximum", "_minimum")),
        *(node("_maximum_scalar", ROUNDED, scalar=0), node("clip", ROUNDED, a_min=-1, a_max=1), node("relu", ROUNDED)),
        node("elemwise_mul", node("BlockGrad", "x"), node("_contrib_gradientmultiplier", "y", scalar=-2)),
    ),
    group(
        "heads",
        {"x": (2, 3, 4)},
        *(node("SoftmaxOutput", "x", "label", multi_output=multi) for multi in (False, True)),
        *(node("LogisticRegressionOutput", "x", "label"), node("MakeLoss", "x"), node("argmax", "x", axis=1)),
        node("_ones", shape=(2,)),
        *(node("LeakyReLU", "x", act_type=kind) for kind in ("leaky", "rrelu", "elu", "selu")),
    ),
    group(
        "others",
        {"x": (2, 4, 4, 6), "lengths": tensor(np.array([2, 1, 2, 2], np.float32))},
        *(node("softsign", "x"), node("L2Normalization", "x"), node("space_to_depth", "x", block_size=2)),
        node("SequenceReverse", "x", "lengths", use_sequence_length=True),
        node("topk", "x", axis=1, k=2, ret_typ="value"),
        dynamic=False,
    ),
    group(
        "remainders",
        {"x": (5, 8), "y": (1, 8)},
        *(node(op, "x", "y") for op in ("_npi_mod", "_npi_fmod")),
        *(node(f"_npi_{op}_scalar", "x", scalar=-0.7) for op in ("mod", "fmod", "rmod", "rfmod")),
        version="2.0",
    ),
    group(
        "a divisor of 0",
        {"x": (5, 8)},
        *(node("_mod_scalar", "x", scalar=0), node("broadcast_mod", "x", node("_zeros", shape=(1, 8)))),
        node("square", "x"),
    ),
    Case("LeakyReLU", [IMAGE, weight((4,))], {"act_type": "prelu"}, dynamic=(0, 2)),
    Case("broadcast_mul", [(3, 5), (3, 5)], opset=11),
]


@each(CASES)
def test_against_autograd(case):
    report = export(case, dynamic=True).gradient(verify=True).report
    assert report.verified and "autograd of MXNet" in report.reference
    assert not report.weak_outputs


@pytest.mark.parametrize("opset", [11, 20])
def test_a_dynamic_size_of_1_is_broadcast(tmp_path, opset):
    (tmp_path / "m-symbol.json").write_text(Case("broadcast_mul", [(2, 3), (2, 3)]).text)
    gradient = onnxport.export(tmp_path, ["x0:a,3", "x1:b,c"], gradient=True, opset=opset, verify=False)
    rng = np.random.default_rng(0)
    for first, second in [((1, 3), (4, 1)), ((4, 3), (1, 3)), ((4, 3), (4, 3))]:
        x, y, seed = (rng.standard_normal(shape, np.float32) for shape in (first, second, (4, 3)))
        for got, own, terms in zip(gradient(x, y, seed), (x, y), (seed * y, seed * x), strict=True):
            axes = tuple(axis for axis in (0, 1) if own.shape[axis] == 1)
            np.testing.assert_allclose(got, terms.sum(axes, keepdims=True), rtol=1e-5, strict=True)


def test_what_is_trained_by_default():
    gradient = export(cnn("1.9")).gradient()
    assert gradient.wrt == ["data", "w0", "b0", "gamma", "beta", "w1", "w2", "b2"]
    assert any("loss layer 'prob'" in note for note in gradient.report.notes)
    held = Case(node("broadcast_mul", "x", var("scale", __lr_mult__="0.0")), {"x": (2, 3), "scale": weight((1, 3))})
    assert export(held).gradient().wrt == ["x"] and export(held).gradient("scale").wrt == ["scale"]


def test_equal_weights_keep_their_own_gradients():
    zeros = weight(np.zeros(3, np.float32))
    x = node(
        "FullyConnected", node("tanh", node("FullyConnected", "x", "w", "b0", num_hidden=3)), "w", "b1", num_hidden=3
    )
    program = export(Case(x, {"x": (2, 3), "w": weight((3, 3)), "b0": zeros, "b1": zeros}))
    assert len(program.model.graph.initializers) == 2
    assert program.gradient(["w", "b0", "b1"], verify=True).report.verified


def test_a_wrong_rule_writes_no_file(tmp_path, monkeypatch):
    right = RULES["MaxPool"]
    monkeypatch.setitem(RULES, "MaxPool", lambda *inputs, **window: right(*inputs, **window) * 1.001)
    with pytest.raises(MismatchError, match="autograd of MXNet"):
        onnxport.export(DIGITS, ["data:batch,1,8,8"], tmp_path / "gradient.onnx", gradient=True)
    assert not list(tmp_path.iterdir())


def test_refusals():
    with pytest.raises(UnsupportedError, match="another random draw"):
        export(Case("Dropout", [(2, 3)], {"mode": "always"})).gradient()
    with pytest.raises(InputError, match="nothing to differentiate"):
        export(Case("_copy", [tensor((2, 3), "int32")])).gradient()
    with pytest.raises(InputError, match="'fp16' cannot be used with a gradient"):
        export(Case("relu", [(2, 3)]), gradient=True, fp16=True)
    with pytest.raises(InputError, match="'opset' is not an option of verification"):
        export(Case("relu", [(2, 3)])).gradient(opset=13)


def test_command_line(tmp_path):
    command = ["mxnet", "export", DIGITS, "-o", tmp_path / "g.onnx", "-i", "data:batch,1,8,8", "--gradient", "--json"]
    report = json.loads(subprocess.check_output([sys.executable, "-m", "onnxport", *command]))
    assert report["status"] == "verified"
    session = onnxruntime.InferenceSession(tmp_path / "g.onnx")
    data, seed, *weights = (value.name for value in session.get_inputs())
    assert weights and seed.endswith("_grad")
    assert [value.name for value in session.get_outputs()] == [f"{name}_grad" for name in (data, *weights)]
