import pytest
from hypothesis import strategies as st

from tests.mxnet_plugin.harness import Case, check, check_draws, each, export, tensor, weight
from tests.mxnet_plugin.ops.layers import FLOATS, VERSIONS, ints, tolerance_of_sums

IMAGE = (2, 6, 4, 5)
STATISTICS = {"output_mean_var": True}
# Several layers of MXNet never check the channels, and would read past the end of their parameters.
FIXED_CHANNELS = {"dynamic": (0, 2, 3)}


def affine(size, dtype="float32"):
    return [weight((size,), dtype), weight((size,), dtype)]


def moving(size, dtype="float32"):
    return [*affine(size, dtype), weight((size,), dtype), weight((size,), dtype, low=0.01)]


CASES = [
    Case("BatchNorm", [IMAGE, *moving(6)], **FIXED_CHANNELS),
    Case("BatchNorm", [IMAGE, *moving(5)], {"axis": -1, "fix_gamma": False}, dynamic=(0, 1, 2)),
    Case("BatchNorm", [tensor(IMAGE, "float16"), *moving(6)], {"fix_gamma": False}, **FIXED_CHANNELS),
    Case("BatchNorm", [IMAGE, *moving(6)], STATISTICS, outputs=3, **FIXED_CHANNELS),
    Case("BatchNorm_v1", [IMAGE, *moving(6)], STATISTICS, outputs=3, **FIXED_CHANNELS),
    Case("_contrib_SyncBatchNorm", [(2, 6, 4), *moving(6)], {"key": "first", "fix_gamma": False}, **FIXED_CHANNELS),
    Case("_contrib_BatchNormWithReLU", [IMAGE, *moving(6)], {"fix_gamma": False}, **FIXED_CHANNELS),
    Case("LayerNorm", [IMAGE, *affine(5)]),
    Case("LayerNorm", [IMAGE, *affine(6)], STATISTICS | {"axis": 1}, outputs=3),
    Case("GroupNorm", [IMAGE, *affine(3)], STATISTICS | {"num_groups": 3}, outputs=3),
    Case("GroupNorm", [IMAGE, *affine(6)], {"num_groups": 3}, version="2.0", **FIXED_CHANNELS),
    Case("InstanceNorm", [IMAGE, *affine(6)], **FIXED_CHANNELS),
    *(Case("L2Normalization", [IMAGE], {"mode": mode, "eps": 0.5}) for mode in ("instance", "channel", "spatial")),
    Case("L2Normalization", [(5,)]),
    Case("LRN", [IMAGE], {"nsize": 3}),
    Case("LRN", [IMAGE], {"nsize": 3, "alpha": 0.5, "beta": -1}),
]


@each(CASES)
def test_case(case):
    check(case)


@pytest.mark.parametrize("op", ["BatchNorm", "LayerNorm", "GroupNorm", "InstanceNorm", "L2Normalization", "LRN"])
def test_drawn_cases(op):
    def cases(draw):
        dtype, version = "float32" if op in ("InstanceNorm", "LRN") else draw(FLOATS), draw(VERSIONS)
        rank = 4 if op == "LRN" else draw(st.integers(1 if op in ("BatchNorm", "LayerNorm") else 3, 5))
        shape, axis = ints(draw, rank, 1, 6), draw(st.integers(-rank, rank - 1))
        attributes, parameters = {"eps": draw(st.sampled_from([1e-3, 0.1]))}, []
        if op == "BatchNorm":
            attributes |= {"axis": axis, "fix_gamma": draw(st.booleans()), "use_global_stats": draw(st.booleans())}
            parameters = moving(shape[axis], dtype.replace("16", "32"))
        elif op == "LayerNorm":
            attributes["axis"], parameters = axis, affine(shape[axis], dtype)
        elif op == "GroupNorm":
            groups = attributes["num_groups"] = draw(st.sampled_from([n for n in range(1, 7) if shape[1] % n == 0]))
            parameters = affine(groups if version == "1.9" else shape[1], dtype)
        elif op == "InstanceNorm":
            parameters = affine(shape[1])
        elif op == "L2Normalization":
            attributes["mode"] = draw(st.sampled_from(["instance", "channel", "spatial"]))
        else:
            attributes = {name: draw(st.integers(1, 8)) / 4 for name in ("alpha", "beta", "knorm")}
            attributes["nsize"] = draw(st.sampled_from([1, 3, 5, 9]))
        inputs = [tensor(shape, dtype), *parameters]
        channels = axis % rank if "axis" in attributes else 1
        dynamic = [other for other in range(rank) if other != channels and shape[other] > 1]
        return Case(op, inputs, attributes, version=version, dynamic=dynamic, tolerance=tolerance_of_sums(dtype))

    check_draws(cases, 6)


def test_batch_norm_is_one_node():
    assert [layer.op_type for layer in export(CASES[0], dynamic=True).model.graph] == ["BatchNormalization"]
