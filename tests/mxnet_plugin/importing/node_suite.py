"""ONNX's own node tests on the round trip. Run all with: python -m tests.mxnet_plugin.importing.node_suite"""

import functools
import re
import sys
import warnings
from collections import Counter

import onnx
import onnx_ir as ir
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from onnxport import UnsupportedError
from onnxport._commands.importing.driver import can_import
from onnxport._plugins.manager import Plugins
from onnxport_mxnet import backend
from onnxport_mxnet._importing.nodes import DTYPES

# These expect the very numbers that numpy draws.
RANDOM = re.compile("test_training_dropout(_default)?(_mask)?")


@functools.cache
def claimed_ops():
    registry = Plugins().registry("onnx-to-mxnet")
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    return sorted(name for name in names if can_import(registry, name))


@functools.cache
def node_tests():
    with warnings.catch_warnings(action="ignore"):  # Some compute their expected values with overflows.
        return load_model_tests(kind="node")


def is_claimed(test):
    graph = ir.from_proto(test.model).graph
    nodes, values = list(graph.all_nodes()), [*graph.inputs, *graph.outputs]
    casts = [ir.DataType(node.attributes.get_int("to")) for node in nodes if node.op_type == "Cast"]
    return (
        all(not node.domain and node.op_type in claimed_ops() for node in nodes)
        and all(isinstance(value.type, ir.TensorType) and value.dtype in DTYPES for value in values)
        and set(casts) <= set(DTYPES)
        and not RANDOM.fullmatch(test.name)
    )


def arrays(items):
    return [onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def passes(test):
    """False for a refusal of what is not claimed. A wrong value, or any other refusal, raises."""
    try:
        prepared = backend.prepare(test.model)
        for inputs, expected in test.data_sets:
            Runner.assert_similar_outputs(arrays(expected), prepared.run(arrays(inputs)), test.rtol, test.atol)
    except UnsupportedError:
        if is_claimed(test):
            raise
        return False
    return True


def run(tests):
    """How many passed, were refused and failed, and what went wrong."""
    counts, failures = Counter(), []
    for test in tests:
        try:
            counts["passed" if passes(test) else "refused"] += 1
        except Exception as error:
            counts["failed"] += 1
            failures.append(f"{test.name}: {' '.join(str(error).split())[:300]}")
    return counts, failures


if __name__ == "__main__":
    counts, failures = run(node_tests())
    print(*failures, f"onnx {onnx.__version__}: {dict(counts)}", sep="\n")
    sys.exit(bool(failures))
