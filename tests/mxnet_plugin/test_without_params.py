"""Shapes inferred for a bare symbol are those of the weights that MXNet really saved."""

import json
import shutil
from pathlib import Path

import pytest

import onnxport
from onnxport._commands.inspect.difference import diff_models
from onnxport._commands.inspect.inspection import inspect_model
from onnxport._commands.inspect.subject import load_subject

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
INPUT = "data:batch,1,8,8"


def inspect(source, inputs=INPUT):
    return inspect_model(load_subject(source, inputs, (), {}, partial=True))


@pytest.fixture
def bare(tmp_path):
    return shutil.copy(DIGITS / "digits-symbol.json", tmp_path)


def test_the_example_looks_the_same_without_its_params(bare):
    assert inspect(bare) == inspect(DIGITS)
    assert diff_models(bare, DIGITS, INPUT, (), {}, {}).kind is None


def test_exporting_still_needs_the_params(bare):
    with pytest.raises(onnxport.InputError, match="needs weights"):
        onnxport.export(bare, INPUT)


# The shapes are what Symbol.infer_shape gives in MXNet 1.9.1.
@pytest.mark.parametrize(
    ("op", "attributes", "data", "shapes"),
    [
        ("Convolution", {"kernel": "(3,2)", "num_filter": "6", "num_group": "2"}, (1, 4, 7, 7), [[6, 2, 3, 2], [6]]),
        ("Deconvolution", {"kernel": "(2,2)", "num_filter": "6", "num_group": "2"}, (1, 4, 7, 7), [[4, 3, 2, 2]]),
        ("FullyConnected", {"num_hidden": "5", "flatten": "False"}, (2, 3, 4), [[5, 4], [5]]),
        ("Embedding", {"input_dim": "9", "output_dim": "5"}, (2, 3), [[9, 5]]),
        ("LayerNorm", {}, (2, 3, 4), [[4], [4]]),
        ("LeakyReLU", {"act_type": "prelu"}, (2, 3, 4), [[3]]),
    ],
)
def test_weight_shapes(op, attributes, data, shapes, tmp_path):
    names = ["data", "layer_weight", "layer_bias"][: len(shapes) + 1]
    nodes = [{"op": "null", "name": name, "inputs": []} for name in names]
    nodes.append({"op": op, "name": "layer", "attrs": attributes, "inputs": [[i, 0, 0] for i in range(len(names))]})
    (tmp_path / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[len(names), 0, 0]]}))
    (layer,) = inspect(tmp_path, {"data": data}).layers
    assert [weight.shape for weight in layer.weights] == shapes
