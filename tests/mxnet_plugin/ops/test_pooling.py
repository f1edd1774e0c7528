import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, export, tensor
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, ints, tolerance_of_sums

IMAGE = (2, 3, 8, 10)
FULL = {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"}
PAST_THE_END = {"kernel": (2, 1), "stride": (4, 4), "pooling_convention": "full"}

CASES = [
    Case("Pooling", [IMAGE], FULL),
    Case("Pooling", [IMAGE], FULL | {"pool_type": "avg", "pad": (1, 1)}),
    Case("Pooling", [IMAGE], FULL | {"pool_type": "avg", "pad": (1, 1), "count_include_pad": False}),
    Case("Pooling", [IMAGE], PAST_THE_END),
    Case("Pooling", [IMAGE], PAST_THE_END | {"pool_type": "avg"}),
    Case("Pooling", [(2, 3, 4, 8, 6)], PAST_THE_END | {"pool_type": "avg", "kernel": (1, 2, 1), "stride": (1, 4, 3)}),
    Case("Pooling", [(2, 3, 7)], {"kernel": (3,), "stride": (2,), "pooling_convention": "same", "pad": (0, 0, 0)}),
    Case("Pooling", [IMAGE], {"kernel": (2, 2), "pool_type": "lp", "p_value": 1}),
    Case("Pooling", [IMAGE], {"global_pool": True, "pool_type": "avg"}),
    Case("Pooling", [IMAGE], {"global_pool": True, "kernel": (1, 1), "pad": (1, 1), "layout": "NHWC"}),
    Case("Pooling_v1", [tensor(IMAGE, high=-1)], FULL | {"pad": (1, 1)}),
    Case("Pooling_v1", [tensor(IMAGE, high=-1)], {"kernel": (3, 3), "pad": (1, 1)}),
    Case("Pooling_v1", [IMAGE], PAST_THE_END),
    Case("Pooling_v1", [IMAGE], FULL | {"pool_type": "avg"}),
    Case("_contrib_AdaptiveAvgPooling2D", [IMAGE]),
    Case("_contrib_AdaptiveAvgPooling2D", [IMAGE], {"output_size": 2}),
    Case("_contrib_AdaptiveAvgPooling2D", [IMAGE], {"output_size": (3, 11), "kernel": (1, 1)}, version="2.0"),
]


@each(CASES)
def test_case(case):
    check(case)


def window(draw, rank):
    return {"kernel": ints(draw, rank, 1, 4), "stride": ints(draw, rank, 1, 4), "pad": ints(draw, rank, 0, 2)}


@pytest.mark.parametrize("kind", ["max", "avg", "sum", "lp"])
def test_drawn_pooling(kind):
    def cases(draw):
        rank, dtype = draw(st.integers(1, 3)), draw(FLOATS)
        attributes = window(draw, rank) | {
            "pool_type": kind,
            "pooling_convention": draw(st.sampled_from(["full", "valid", "same"][: 2 + (rank == 1)])),
            "count_include_pad": draw(st.sampled_from([None, True, False])),
            "layout": draw(st.sampled_from([None, f"N{'DHW'[-rank:]}C", f"NC{'DHW'[-rank:]}"])),
            "global_pool": draw(st.integers(0, 5)) == 5,
            "p_value": draw(st.integers(1, 3)),
        }
        if attributes["pooling_convention"] == "same":
            attributes["pad"] = (0, 0, 0)  # MXNet reads three.
        # A cube root magnifies the rounding of a sum near zero.
        x = tensor((2, *ints(draw, rank + 1, 4, 7)), dtype, low=0 if kind == "lp" and dtype == "float16" else None)
        tolerance = tolerance_of_sums(dtype) if kind != "lp" or dtype == "float16" else 1e-3
        # oneDNN rejects or misreads a window that lies wholly in the padding.
        return Case("Pooling", [x], attributes, version=draw(VERSIONS), native=True, tolerance=tolerance)

    check_draws(cases, 12)


def test_drawn_old_pooling():
    def cases(draw):
        attributes = window(draw, 2) | {
            "pool_type": draw(st.sampled_from(["max", "avg", "sum"])),
            "pooling_convention": draw(st.sampled_from(["full", "valid"])),
            "global_pool": draw(st.integers(0, 5)) == 5,
        }
        return Case("Pooling_v1", [(2, 3, *ints(draw, 2, 4, 9))], attributes)

    check_draws(cases, 8)


def test_drawn_adaptive_pooling():
    def cases(draw):
        dtype, size = draw(FLOATS), {"output_size": ints(draw, draw(st.integers(1, 2)), 1, 6)}
        x = tensor((2, 3, *ints(draw, 2, 1, 12)), dtype)
        return Case("_contrib_AdaptiveAvgPooling2D", [x], size, tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 8)


def test_rounding_up_is_one_node_at_any_size():
    assert [layer.op_type for layer in export(CASES[0], dynamic=True).model.graph] == ["MaxPool"]
