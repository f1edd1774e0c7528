"""The manual's way to export a `Custom` op."""

import re
from pathlib import Path

import numpy as np
import pytest

import onnxport
from tests.mxnet_plugin.symbols import node, run_in_mxnet, symbol_json

MANUAL = Path(__file__).parents[2] / "docs" / "mxnet.md"


def test_the_plugin_of_the_manual_maps_proposal(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"scores": rng.uniform(0, 1, (1, 4, 5, 6)), "deltas": rng.uniform(-0.2, 0.2, (1, 8, 5, 6))}
    arrays = {name: array.astype("f") for name, array in arrays.items()} | {"im_info": np.float32([[40, 48, 1]])}
    settings = {"scales": (2, 3), "ratios": (1,), "rpn_post_nms_top_n": 6, "rpn_min_size": 2, "output_score": True}
    custom = node("Custom", *arrays, op_type="proposal", feat_stride=8, name="rois", **settings)
    (source := tmp_path / "rcnn-symbol.json").write_text(symbol_json([custom, custom[1]]))
    with pytest.raises(onnxport.UnsupportedError, match=r"Custom\.proposal \(1 node: rois\).*@translates"):
        onnxport.export(source, arrays, verify=False)

    plugin = tmp_path / "my_ops.py"
    plugin.write_text(re.search(r'title="my_ops.py"\n(.*?)```', MANUAL.read_text(), re.DOTALL)[1])
    program = onnxport.export(source, arrays, plugins=[plugin], verify=False)
    own = node("_contrib_Proposal", *arrays, feature_stride=8, **settings)
    for actual, expected in zip(program(**arrays), run_in_mxnet(symbol_json([own, own[1]]), arrays), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
