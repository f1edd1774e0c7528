import numpy as np
import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, tensor
from tests.mxnet_plugin.ops.layers import ints


def interleaved(queries, keys, batch, heads, width):
    channels = heads * width
    inputs = {
        "selfatt_qk": [(keys, batch, 3 * channels)],
        "selfatt_valatt": [(keys, batch, 3 * channels), (batch * heads, keys, keys)],
        "encdec_qk": [(queries, batch, channels), (keys, batch, 2 * channels)],
        "encdec_valatt": [(keys, batch, 2 * channels), (batch * heads, queries, keys)],
    }
    # MXNet checks few of the sizes that must agree, so only the lengths vary.
    dynamic = {name: [(0,), (1, 2) if "valatt" in name else (0,)] for name in inputs}
    return [
        Case(f"_contrib_interleaved_matmul_{name}", shapes, {"heads": heads}, dynamic=dynamic[name])
        for name, shapes in inputs.items()
    ]


def sliding(batch, length, heads, reach, symmetric):
    vectors, scores = (batch, length, heads, 4), (batch, length, heads, reach * (1 + symmetric) + 1)
    dilation = tensor((heads,), "int32", low=1, high=4)
    inputs = {
        "score": [vectors, vectors, dilation],
        "context": [scores, vectors, dilation],
        "mask_like": [scores, dilation, tensor((batch,), "int32", low=1, high=length + 1)],
    }
    dynamic = {name: [(0, 1), (), (0,)] if name == "mask_like" else [(0, 1), (0, 1)] for name in inputs}
    return [
        Case(f"_contrib_sldwin_atten_{name}", given, {"w": reach, "symmetric": symmetric}, dynamic=dynamic[name])
        for name, given in inputs.items()
    ]


CASES = [
    Case("_contrib_div_sqrt_dim", [(2, 3, 5)]),
    Case("_contrib_div_sqrt_dim", [tensor((2, 7), "float16")]),
    Case("_contrib_interleaved_matmul_selfatt_qk", [(5, 2, 36)], {"heads": 3}, dynamic=(0, 1)),
    *interleaved(queries=5, keys=7, batch=2, heads=3, width=4),
    *sliding(batch=2, length=9, heads=3, reach=2, symmetric=True),
    Case(
        "_contrib_sldwin_atten_mask_like",
        [tensor((1, 4, 1, 3), "float16"), *np.array([[1], [3]], "int32")],
        {"w": 1, "symmetric": True},
        dynamic=False,
    ),
]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize(
    "variants",
    [
        lambda draw: interleaved(*ints(draw, 5, 1, 4)),
        lambda draw: sliding(*ints(draw, 4, 1, 6), draw(st.booleans())),
    ],
    ids=["interleaved", "sliding"],
)
def test_drawn_cases(variants):
    check_draws(lambda draw: draw(st.sampled_from(variants(draw))), 8)
