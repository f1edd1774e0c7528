"""From a checkpoint to the graph that the core translates."""

import contextlib
import json

import numpy as np
import pytest

from onnxport import InputError
from onnxport.plugin import arguments_of
from onnxport_mxnet._capture.model import capture
from onnxport_mxnet._capture.options import Options
from onnxport_mxnet._reference._original import open_original
from tests.mxnet_plugin.checkpoints import DIGITS, FIXTURES, captured, inputs_of, ones
from tests.mxnet_plugin.symbols import node, symbol_document, symbol_json, var


def dense(data="data", name="fc", width=2):
    return node("FullyConnected", data, f"{name}_weight", name=name, num_hidden=width, no_bias=True)


def convolution(data="data", **attributes):
    return node(
        "Convolution", data, "conv_weight", name="conv", num_filter=4, kernel=(1, 1), no_bias=True, **attributes
    )


FC = ones(fc_weight=(2, 3))
CONV = ones(conv_weight=(4, 3, 1, 1))
PREDICTION = dense()
LOSS = node("MakeLoss", node("square", node("elemwise_sub", PREDICTION, "target")), name="loss")
CLASSIFIER = node("SoftmaxOutput", PREDICTION, node("Reshape", "y", shape=(-1,)), name="prob")
TWO_INPUTS = node("broadcast_sub", node("relu", "b", name="first"), "a")


def test_training_checkpoint():
    result = capture(DIGITS, ["data:batch,1,8,8"], Options())
    assert (inputs_of(result), result.output_names) == ({"data": ["batch", 1, 8, 8]}, ["softmax"])
    first, *_, last = result.graph
    arguments, keywords = arguments_of(first)
    assert (first.domain, first.op_type, first.name, first.meta["numpy_shapes"]) == (
        "mxnet",
        "Convolution",
        "conv1",
        False,
    )
    assert [value.name for value in arguments] == ["data", "conv1_weight", "conv1_bias"]
    assert keywords == {"kernel": "(3, 3)", "num_filter": "8", "pad": "(1, 1)"}
    assert [value.name for value in last.inputs] == ["fc2"]


@pytest.mark.parametrize("inputs", [None, [(1, 3)], [(1, 3), (1,)], ["y:1", "data:1,3"]])
def test_label_and_its_branch_go(tmp_path, inputs):
    result = captured(tmp_path, CLASSIFIER, inputs, params=FC)
    assert list(inputs_of(result)) == ["data"]
    assert [layer.op_type for layer in result.graph] == ["FullyConnected", "SoftmaxOutput"]


def test_input_that_is_also_the_label_stays(tmp_path):
    autoencoder = node("LinearRegressionOutput", PREDICTION, "data")
    assert list(inputs_of(captured(tmp_path, autoencoder, params=FC))) == ["data"]


@pytest.mark.parametrize(
    ("heads", "inputs", "expected"),
    [
        ([LOSS, node("BlockGrad", PREDICTION, name="out")], None, ["out"]),
        ([LOSS, PREDICTION], [(1, 3)], ["fc"]),
        ([LOSS, PREDICTION], ["data:1,3", "target:1,2"], ["loss", "fc"]),
        ([LOSS], [(1, 3), (1, 2)], ["loss"]),
        ([CLASSIFIER, node("BlockGrad", "y"), node("MakeLoss", PREDICTION, name="boxes")], None, ["prob", "boxes"]),
    ],
)
def test_outputs_that_need_labels_go(tmp_path, heads, inputs, expected):
    assert captured(tmp_path, heads, inputs, params=FC).output_names == expected


def test_names_are_kept_and_unique(tmp_path):
    twin = node("relu", node("relu", "x", name="a/b"), name="a/b_1")
    last = node("relu", twin, name="a/b")
    split = node("SliceChannel", last, name="split", num_outputs=2)
    result = captured(tmp_path, [last, last, split[1], node("relu", "x", name="x"), var("x")], [(1, 2)])
    assert [layer.name for layer in result.graph] == ["a/b_2", "a/b_1", "a/b", "split", "x"]
    assert result.output_names == ["a/b", "a/b_3", "split1", "x_1", "x_output"]


def test_variables_of_one_name_are_one_input(tmp_path):
    document = symbol_document(node("elemwise_add", "x", "twin"))
    [layer] = captured(tmp_path, symbol_json(document).replace("twin", "x"), [(2,)]).graph
    assert layer.inputs[0] is layer.inputs[1]


def test_subgraph_takes_its_variables_in_argument_order(tmp_path):
    document = symbol_document(node("_foreach", "x", subgraphs=[[node("elemwise_sub", "b", "a")]]))
    document["nodes"][1]["subgraphs"][0]["nodes"][2]["inputs"].reverse()
    [layer] = captured(tmp_path, symbol_json(document), [(2,)]).graph
    [body] = arguments_of(layer)[1]["subgraphs"]
    assert [value.name for value in body.inputs] == ["a", "b"]


@pytest.mark.parametrize(
    ("cut", "expected", "layers"),
    [(["fc1"], ["fc1"], 9), ("fc1_output", ["fc1"], 9), (["pool1", "bn1_output"], ["pool1", "bn1"], 4)],
)
def test_cut(cut, expected, layers):
    result = capture(DIGITS, [(1, 1, 8, 8)], Options(outputs=cut))
    assert (result.output_names, len(result.graph)) == (expected, layers)
    assert "fc2_weight" not in result.graph.initializers


@pytest.mark.parametrize(
    ("cut", "expected"), [("part", ["part0", "part1"]), ("part_output1", ["part1"]), ("same@1", ["same"])]
)
def test_cut_at_one_of_several(tmp_path, cut, expected):
    split = node("SliceChannel", node("relu", node("relu", "x", name="same"), name="same"), name="part", num_outputs=2)
    result = captured(tmp_path, node("Concat", split, split[1], num_args=2), [(1, 2)], cut=[cut])
    assert (result.output_names, len(result.graph)) == (expected, 1 if "@" in cut else 3)


@pytest.mark.parametrize(
    ("graph", "inputs", "options", "expected"),
    [
        (TWO_INPUTS, [(1, 2), (2,)], {}, {"b": [1, 2], "a": [2]}),
        (TWO_INPUTS, ["b:1,2", (2,)], {}, {"b": [1, 2], "a": [2]}),
        (TWO_INPUTS, [(1, 2), (2,)], {"cut": ["first"]}, {"b": [1, 2]}),
        (node("relu", "data1"), [(1,), (2,), (3,)], {}, {"data1": [2]}),
        (node("_ones", shape=2), [(1,)], {}, {}),
        *((node("relu", "x"), shape, {}, {"x": ["batch"]}) for shape in (("batch",), [("batch",)], {"x": ("batch",)})),
        (node("dot", "data", "fc_weight"), None, {"params": FC}, {"data": ["batch", 2]}),
        (PREDICTION, [(0, 3)], {"params": FC}, {"data": ["batch", 3]}),
        (PREDICTION, [(5, 3)], {"params": FC | ones(data=(9, 3))}, {"data": [5, 3]}),
        (PREDICTION, ["data:1,3", "fc_weight:2,3"], {"params": FC}, {"data": [1, 3], "fc_weight": [2, 3]}),
        (PREDICTION, None, {"params": [{"arg:fc_weight": FC["fc_weight"]}, {}]}, {"data": ["batch", 3]}),
        (dense(node("Flatten", node("_mul_scalar", "data", scalar=2))), None, {"params": FC}, {"data": ["batch", 3]}),
        (node("relu", var("x", __shape__=(32, 3, 0))), None, {}, {"x": ["batch", 3, "x_dim2"]}),
        (node("relu", var("x", __shape__=(35, 32), __layout__="TN")), None, {}, {"x": [35, "batch"]}),
        (convolution(num_group=2), None, {"params": CONV}, {"data": ["batch", 6, "height", "width"]}),
        (
            dense(node("Pooling", convolution(), global_pool=True)),
            None,
            {"params": CONV | ones(fc_weight=(2, 4))},
            {"data": ["batch", 3, "height", "width"]},
        ),
    ],
)
def test_inputs(tmp_path, graph, inputs, options, expected):
    assert list(inputs_of(captured(tmp_path, graph, inputs, **options)).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("graph", "given", "expected"),
    [
        (PREDICTION, "data:1,3", "FLOAT16"),
        (PREDICTION, "data:1,3:float64", "DOUBLE"),
        (dense(node("Cast", "data", dtype="float16")), "data:1,3", "FLOAT"),
        (node("Embedding", "data", "fc_weight", input_dim=2, output_dim=3), "data:1,3", "FLOAT"),
        (node("relu", var("data", __dtype__=4)), "data:1,3", "INT32"),
    ],
)
def test_input_dtype(tmp_path, graph, given, expected):
    result = captured(tmp_path, graph, [given], params=ones("float16", fc_weight=(2, 3)))
    assert result.graph.inputs[0].dtype.name == expected


DEEPER = dense(PREDICTION, "top")
COSINES = dense(node("L2Normalization", PREDICTION), "top")
MARGIN_HEAD = node("SoftmaxOutput", node("elemwise_sub", COSINES, node("one_hot", "y", depth=2)), "y")
SCALED = node("broadcast_mul", PREDICTION, var("scale", __shape__=(1, 2)))


@pytest.mark.parametrize(
    ("graph", "inputs", "options", "message"),
    [
        (DEEPER, [(1, 3)], {"params": FC}, "the weight 'top_weight' of .* is missing"),
        (DEEPER, [(1, 3), (2, 2)], {"params": FC}, "the weight 'top_weight' of .* is missing"),
        (DEEPER, None, {}, "needs weights .*no params file beside it; give one with --params"),
        (DEEPER, None, {"params": CONV}, "from another model: it has 'conv_weight'"),
        (PREDICTION, None, {"params": ones(fc_weight=(5, 3))}, r"'fc' has num_hidden=2, .* shape \(5, 3\)"),
        (PREDICTION, None, {"params": 3}, "params must be a path, a dict"),
        (SCALED, ["data:1,3"], {"params": FC}, "'scale' has no value .* if it is a weight"),
        (PREDICTION, ["image:1,3"], {"params": FC}, "no input 'image'; its inputs are 'data'"),
        (TWO_INPUTS, [(1, 2)], {}, "1 input shape was given, but .* takes 2: 'b', 'a'"),
        (dense(convolution()), None, {"params": FC | CONV}, "add --input data:batch,3,HEIGHT,WIDTH"),
        (node("relu", "my input"), None, {}, "add --input 'my input:batch,SIZES'"),
        (PREDICTION, None, {"params": FC, "cut": ["fc0_output"]}, "no layer 'fc0_output'; did you mean 'fc'"),
        (node("relu", node("relu", "x", name="a"), name="a"), None, {"cut": ["a"]}, "--output a@1 to --output a@2"),
        (TWO_INPUTS, None, {}, "'b', 'a' have no value .* add --input b:batch,SIZES --input a:batch,SIZES"),
        *(
            (MARGIN_HEAD, inputs, {"params": FC | ones(top_weight=(2, 2))}, r"reads 'y'.* --output fc \(or 'top'\)")
            for inputs in (None, [(1, 3)], ["data:1,3"])
        ),
        (
            node("MakeLoss", node("elemwise_sub", PREDICTION, "label")),
            None,
            {"params": FC},
            "only outputs a loss.*--output NODE, such as 'fc'",
        ),
    ],
)
def test_error(tmp_path, graph, inputs, options, message):
    with pytest.raises(InputError, match=message):
        captured(tmp_path, graph, inputs, **options)


def test_structural_names_are_matched_only_when_shapes_settle_it():
    def weights(name, params):
        graph = capture(FIXTURES / name, [(1, 3)], Options(params=FIXTURES / f"{name}{params}.params")).graph
        return {name: value.const_value.numpy().tolist() for name, value in graph.initializers.items()}

    assert weights("tapering", "_structural") == weights("tapering", "-0000")
    with pytest.raises(InputError, match=r"save_parameters.*net\.export"):
        weights("square", "_structural")


def test_reference_runs_an_old_file_at_any_batch_size(tmp_path):
    """Real MXNet, given the file's own spelling, supplies the moving statistics and upgrades argmax as we do."""
    norm = node("BatchNorm", var("data", __shape__=(64, 2)), "bn_gamma", "bn_beta", name="bn", eps=0)
    heads = [node("argmax", norm, axis=-1), node("SVMOutput", node("_Mul", norm, norm, name="bn"), "label")]
    document = symbol_document([*heads, node("Custom", norm, op_type="metric")])
    document["heads"].pop()
    for saved in document["nodes"]:
        section = "attr" if saved["op"] == "null" else "param"
        saved |= {"param": {}, "attr": {"author": "me"}} | {section: saved.pop("attrs", {})}
    weights = ones(bn_gamma=2, bn_beta=2) | {"bn_moving_mean": np.float32([3, 3]), "bn_moving_var": np.float32([4, 4])}
    result = captured(tmp_path, json.dumps(document), params=weights)
    inputs = {"data": np.float32([[1, 3], [7, 5]])}
    with contextlib.closing(open_original(result)) as reference:
        position, squares = reference.run(inputs)
        np.testing.assert_allclose(reference.trace(inputs, ["bn"])["bn"], [[0, 1], [3, 2]], atol=1e-6)
    np.testing.assert_allclose(squares, [[0, 1], [9, 4]], atol=1e-5)
    assert position.tolist() == [2]
