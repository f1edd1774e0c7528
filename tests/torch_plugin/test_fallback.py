"""Ops that have no translator."""

import math

import pytest
import torch
import torch.nn.functional as F

import onnxport
from onnxport_torch import export
from tests.torch_plugin.harness import check


def without(*ops):
    def refuse(op, *args, **kwargs):
        raise onnxport.UnsupportedError("turned off")

    return [onnxport.translates(*ops, override=True)(refuse)]


def routes(program):
    return {route.op.partition(".")[0]: route.route for route in program.report.routes}


@pytest.mark.parametrize(
    ("model", "op", "route"),
    [
        (lambda x: F.hardswish(x) + F.hardswish(-x), "aten::hardswish", "decomposed"),
        (lambda x: x.narrow(0, 1, x.shape[0] - 2), "aten::narrow", "decomposed"),
        (lambda x: torch.var_mean(x, 1), "aten::var_mean", "decomposed"),
        (lambda x: x.cos(), "aten::cos", "torch exporter"),
        (lambda x: x.topk(2), "aten::topk", "torch exporter"),
        (lambda x: x.repeat(x.shape[0], 1), "aten::repeat", "decomposed"),
    ],
)
def test_routes_keep_dimensions_dynamic(model, op, route):
    options = {"dynamic": [[0]], "others": [(torch.randn(7, 3),)], "fallback": True, "plugins": without(op)}
    assert routes(check(model, torch.randn(4, 3), **options))[op] == route


def test_a_borrowed_graph_passes_the_checker():
    def model(x, mask, index):
        return torch.ops.aten._unsafe_masked_index_put_accumulate(x, mask, [index], x)

    check(
        model, torch.randn(3), torch.tensor([True, False, True]), torch.tensor([2, 0, 1]), dynamic=True, fallback=True
    )


def test_a_wrong_translation_of_torchs_exporter_is_refused():
    def model(base, index, rows):
        return base.scatter_reduce(0, index, rows, "mean")

    args = torch.randn(4), torch.tensor([2, 0, 2, 2]), torch.randn(4)
    with pytest.raises(onnxport.UnsupportedError, match="scatter_reduce"):
        export(model, args, verify=False, plugins=without("aten::scatter_reduce"))


@torch.library.custom_op("onnxport_tests::shift", mutates_args=())
def shift(x: torch.Tensor, by: float = 1.0, *, twice: bool = False) -> torch.Tensor:
    """Its body cannot be captured."""
    return x.new_tensor([math.fsum([each, by * (1 + twice)]) for each in x.tolist()])


shift.register_fake(lambda x, by=1.0, *, twice=False: torch.empty_like(x))


def test_custom_op():
    def model(x):
        return shift(x, twice=True)

    with pytest.raises(onnxport.UnsupportedError, match=r"onnxport_tests::shift.*no translator"):
        export(model, torch.randn(3))

    @onnxport.translates("onnxport_tests::shift")
    def translate(op, x, by, *, twice=False):
        return x + by * (1 + twice)

    assert export(model, torch.randn(3), plugins=[translate]).report.verified


def test_a_branch_on_a_size_inside_a_decomposition_is_tried_on_its_other_side():
    def rule(x):
        return x * 3 if x.shape[0] > 200 else x * 2

    by_length = torch.library.custom_op(
        "onnxport_tests::by_length", rule, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    by_length.register_fake(lambda x: torch.empty_like(x))
    # As for torch's primitives, the rule is one that the capture of the whole model never sees.
    torch.ops.onnxport_tests.by_length.default.impl_aten = rule

    def model(x):
        return by_length(x.repeat(2))

    short = torch.export.Dim("length", max=100)
    assert export(model, torch.randn(4), dynamic_shapes=({0: short},)).report.verified
    with pytest.raises(onnxport.MismatchError):
        export(model, torch.randn(4), dynamic_shapes=({0: "length"},))
