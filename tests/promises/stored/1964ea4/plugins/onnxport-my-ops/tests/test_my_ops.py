import json

import numpy as np

import onnxport


def test_the_op_exports_with_a_dynamic_batch(tmp_path):
    nodes = [
        {"op": "null", "name": "data", "inputs": []},
        {"op": "my_ops_swish", "name": "layer", "attrs": {"beta": "2"}, "inputs": [[0, 0, 0]]},
    ]
    (tmp_path / "model-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0, 0]]}))
    # Stock MXNet cannot run this op. Where your framework can, use onnxport.testing.assert_parity instead.
    program = onnxport.export(tmp_path, {"data": ("batch", 4)}, verify=False)
    for batch in (1, 3):
        x = np.random.default_rng(0).standard_normal((batch, 4), np.float32)
        np.testing.assert_allclose(program(x)[0], x / (1 + np.exp(-2 * x)), rtol=1e-5, atol=1e-6)
