import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxport import InputError, UnsupportedError
from onnxport_mxnet import backend
from tests.mxnet_plugin.importing import node_suite
from tests.mxnet_plugin.importing.models import case, normal, parsed

OPSET_OF_THE_MANUAL = 29


def test_a_node_test_of_each_op():
    """The shortest name stands for its op. `node_suite` runs them all."""
    by_op = {}
    for test in sorted(node_suite.node_tests(), key=lambda test: len(test.name)):
        if len(test.model.graph.node) == 1:
            by_op.setdefault(test.model.graph.node[0].op_type, test)
    counts, failures = node_suite.run(by_op.values())
    assert not failures and counts["passed"] > 150


def test_the_manual_lists_what_is_claimed():
    page = (Path(__file__).parents[3] / "docs" / "import.md").read_text()
    section = page.partition("\n## Ops\n")[2].split("\n\n")[1]
    listed = [name for name in re.findall(r"`(\w+)`", section) if onnx.defs.has(name)]
    assert listed == [name for name in node_suite.claimed_ops() if onnx.defs.has(name, OPSET_OF_THE_MANUAL)]


@pytest.fixture
def runs(monkeypatch):
    """What real MXNet was given, and gave, in each run."""
    engine, seen = backend._engine(), []
    run = engine.run

    def recorded(graph, arrays):
        outputs, kernels = run(graph, arrays)
        seen.append((graph.text, arrays, outputs))
        return outputs, kernels

    monkeypatch.setattr(engine, "run", recorded)
    return seen


def test_the_data_reach_mxnet_and_nothing_before_it(runs):
    # `sizes` decides a shape and is data too.
    model = parsed("""a (float[6] x, int64[2] sizes) => (y, z) {
        shaped = Reshape(x, sizes)  y = Exp(shaped)  z = Mul(sizes, sizes) }""").model
    prepared, sizes = backend.prepare(model), np.int64([2, 3])
    outputs = [prepared.run([x, sizes]) for x in (normal(6), normal(6) + 1)]
    outputs.append(backend.run_model(model, [normal(6) + 2, sizes]))
    assert len({text for text, _, _ in runs}) == 1
    for shift, ((_, fed, computed), results) in enumerate(zip(runs, outputs, strict=True)):
        assert fed.keys() == {"x", "sizes"} and results["y"] is computed[0] and results["z"] is computed[1]
        np.testing.assert_allclose(results["y"], np.exp(normal(6) + shift).reshape(2, 3), rtol=1e-5)
    assert prepared.run([normal(6), np.int64([3, 2])])["y"].shape == (3, 2)


def test_a_range_is_counted_by_mxnet(runs):
    (result,) = backend.run_node(onnx.helper.make_node("Range", ["a", "b", "c"], ["y"]), list(np.int64([1, 9, 3])))
    assert result.tolist() == [1, 4, 7] and result is runs[0][2][0]


def test_a_matrix_never_decides_a_shape():
    model = parsed("a (int64[1, 1] x) => (y) { size = ReduceMax(x)  y = Reshape(x, size) }").model
    with pytest.raises(UnsupportedError, match="only known at run time"):
        backend.run_model(model, [np.int64([[1]])])


def test_dynamic_dimensions_follow_the_inputs():
    prepared = backend.prepare(parsed("a (float[batch, 2] x) => (y) { y = Flatten<axis = 0>(x) }").model)
    assert [prepared.run(normal(batch, 2))[0].shape for batch in (1, 3)] == [(1, 2), (1, 6)]


def test_a_weight_may_have_the_name_that_an_export_gives_a_constant():
    model = parsed("""a (float[3] x) => (y) <float[3] "y/constant" = {1, 2, 3}> {
        scaled = Mul(x, "y/constant")  half = Constant<value_float = 0.5>()  y = Add(scaled, half) }""").model
    assert backend.run_model(model, [np.float32([1, 1, 1])])[0].tolist() == [1.5, 2.5, 3.5]


def test_bad_calls():
    model = case("Relu", normal(2)).model
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with pytest.raises(UnsupportedError, match="only on the CPU"):
        backend.prepare(model, "CUDA")
    for inputs in ([], {"other": normal(2)}, [normal(3)], [normal(2, dtype="float64")]):
        with pytest.raises(InputError):
            backend.run_model(model, inputs)
