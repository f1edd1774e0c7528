import json

import numpy as np
import pytest

import onnxport
from onnxport._commands.inspect.cost import multiply_accumulates
from onnxport._commands.inspect.difference import diff_models
from onnxport._commands.inspect.inspection import graph_text, inspect_model
from onnxport._commands.inspect.subject import load_subject
from tests.core import toy
from tests.core.building import export_function

INPUTS = {"x": ("batch", 8)}
FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 8, 8)).astype("f")


def network(prefix="", activation="tanh", second=SECOND):
    return toy.Model(
        (f"{prefix}dense1", "matmul", ["x", f"{prefix}w1"]),
        (f"{prefix}act", activation, [f"{prefix}dense1"]),
        (f"{prefix}dense2", "matmul", [f"{prefix}act", f"{prefix}w2"]),
        weights={f"{prefix}w1": FIRST, f"{prefix}w2": second},
    )


@pytest.fixture
def file(tmp_path):
    return onnxport.export(network(), INPUTS, verify=False, plugins=[toy]).save(tmp_path / "model.onnx")


def test_a_source_and_its_file_have_the_same_counts(file):
    for source in (network(), file):
        subject = load_subject(source, INPUTS, [toy], {})
        found = json.loads(inspect_model(subject).to_json())
        assert (found["parameters"], found["multiply_accumulates"]) == (128, "128*batch")
        assert [(each["name"], each["outputs"][0]["shape"]) for each in found["layers"]] == [
            (name, ["batch", 8]) for name in ("dense1", "act", "dense2")
        ]
        assert "Tanh" in graph_text(subject.model)


def test_an_unsupported_op_is_listed_and_what_precedes_it_is_still_shown():
    found = inspect_model(load_subject(network(activation="fft"), INPUTS, [toy], {}, partial=True))
    assert [layer.multiply_accumulates for layer in found.layers] == ["64*batch", None, None]
    assert found.parameters == 128 and "cannot be exported: fft (1 node: act)" in str(found)


def weights(*shape):
    return np.ones(shape, "f")


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda op, x: op.Conv(x, weights(6, 2, 3, 3), group=2), (1, 4, 7, 7), 6 * 5 * 5 * 2 * 3 * 3),
        (lambda op, x: op.ConvTranspose(x, weights(4, 3, 2, 2), strides=[2, 2]), (1, 4, 7, 7), 4 * 49 * 3 * 4),
        (lambda op, x: op.Gemm(x, weights(5, 3), transB=1), (2, 3), 30),
        (lambda op, x: op.Einsum(x, weights(3, 5), equation="...i,ij->...j"), (4, 2, 3), 120),
        (lambda op, x: op.LSTM(x, weights(1, 8, 3), weights(1, 8, 2), hidden_size=2, outputs=1), (5, 4, 3), 20 * 40),
    ],
)
def test_multiply_accumulates(function, shape, expected):
    graph = export_function(function, {"x": shape}, optimize=False).model.graph
    assert sum(map(multiply_accumulates, graph)) == expected


def diff(first, second):
    return diff_models(first, second, INPUTS, [toy], {}, {})


def test_names_make_no_difference(file):
    assert diff(network(), network("other_")).kind is None
    assert diff(file, network("other_")).kind is None


@pytest.mark.parametrize(
    ("change", "kind", "layer"),
    [
        ({"activation": "relu"}, "structure", "act"),
        ({"second": SECOND[:, :4]}, "structure", "dense2"),
        ({"second": -SECOND}, "weights", "dense2"),
    ],
)
def test_the_first_difference_is_named(change, kind, layer):
    found = diff(network(), network("b_", **change))
    assert found.kind == kind and f"'{layer}'" in found.first and f"'b_{layer}'" in found.second


def test_compare_takes_sources_and_files_either_way(file):
    for first, second in [(network(), network("b_")), (file, network("b_")), (network(), file), (file, file)]:
        assert onnxport.compare(first, second, INPUTS, input_map={"x": "x"}, plugins=[toy]).verified


def test_compare_finds_where_a_port_goes_astray(file):
    with pytest.raises(onnxport.MismatchError) as caught:
        onnxport.compare(file, network("b_", "relu"), input_map={"x": "x"}, plugins=[toy])
    found = caught.value.report.diagnosis
    assert found.layer == "b_act" and "A goes on with 'act'" in found.detail


def test_compare_needs_a_map_where_outputs_do_not_pair_up(file):
    both = network()
    both.outputs = ["act", "dense2"]
    with pytest.raises(onnxport.InputError, match="A has act, dense2 and B has dense2; pair them with --map-output"):
        onnxport.compare(both, file, INPUTS, plugins=[toy])
    assert onnxport.compare(both, file, INPUTS, output_map={"dense2": "dense2"}, plugins=[toy]).verified
    with pytest.raises(onnxport.MismatchError):
        onnxport.compare(both, file, INPUTS, output_map={"act": "dense2"}, plugins=[toy])
