"""Right exports that are hard to accept, and wrong ones that are hard to catch."""

import pytest
import torch
from torch import nn

import onnxport
import onnxport_torch


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def export(tmp_path):
    torch.manual_seed(0)
    return lambda model, *args, **options: onnxport_torch.export(model.eval(), args, tmp_path / "m.onnx", **options)


def test_equal_scores_may_come_in_any_order_under_a_given_tolerance(export):
    assert export(Calling(lambda x: x.relu().topk(30).indices), torch.randn(4, 40), rtol=1e-2).report.verified


def test_the_real_bins_of_a_spectrum_keep_their_phase(export):
    model = Calling(lambda x: torch.fft.rfft(x).imag[:, [0, -1]].sign())
    assert export(model, torch.randn(3, 12)).report.verified


def test_an_input_that_holds_the_factors_of_a_size_follows_it(export):
    class Grid(nn.Module):
        def forward(self, patches, grid):
            rows, columns = grid[0].item(), grid[1].item()
            for condition in (rows > 0, columns > 0, rows * columns == patches.shape[0]):
                torch._check(condition)
            return patches.view(rows, columns, 4).mean(0)

    shapes = ({0: "patches"}, None)
    assert export(Grid(), torch.randn(12, 4), torch.tensor([3, 4]), dynamic_shapes=shapes).report.verified


def test_a_wrong_comparison_behind_a_scale_does_not_pass_for_rounding(export, tmp_path):
    pixels = torch.rand(4, 8) * 255
    right, wrong = Calling(lambda x: (x / 255 > 0.2).float()), Calling(lambda x: (x / 255 >= 0.2).float())
    assert export(right, pixels).report.verified
    export(wrong, pixels, verify=False)
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(right, tmp_path / "m.onnx", (pixels,))


def _ranked(x):
    return (x * 2).round().sort(descending=True).indices


def _in_nested_branches(x, rank=_ranked):
    if x.shape[0] > 20:
        x = x + 1
        if x.sum() > 0:
            return rank(x)
    return x.long()


TIES_IN_BRANCHES = {
    "python": _in_nested_branches,
    "cond": lambda x: torch.cond(x.sum() > 0, lambda x: x.relu().topk(290).indices, lambda x: x[:290].long(), (x,)),
}


@pytest.mark.parametrize("name", TIES_IN_BRANCHES)
def test_equal_scores_may_come_in_any_order_inside_a_branch(export, name):
    shapes = ({0: "count"},) if name == "python" else None
    report = export(Calling(TIES_IN_BRANCHES[name]), torch.randn(300) + 0.5, dynamic_shapes=shapes).report
    assert report.verified


def _stable(x):
    return (x * 2).round().sort(descending=True, stable=True).indices


def _ties_backwards(x):
    return x.shape[0] - 1 - _stable(x.flip(0))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (_ranked, lambda x: (x * 2.1).round().sort(descending=True).indices),
        (_ranked, lambda x: (x * 2).round().sort().indices),
        (_ranked, lambda x: _ranked(x).roll(1)),
        (_stable, _ties_backwards),
    ],
)
def test_a_tie_inside_a_branch_excuses_no_fault(export, tmp_path, right, wrong):
    x, shapes = torch.randn(300) + 0.5, ({0: "count"},)
    export(Calling(lambda x: _in_nested_branches(x, wrong)), x, dynamic_shapes=shapes, verify=False)
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(Calling(lambda x: _in_nested_branches(x, right)).eval(), tmp_path / "m.onnx", (x,))


def test_a_fault_inside_a_branch_is_traced_to_its_layer(export):
    @onnxport.translates("aten::round", override=True)
    def wrong_round(op, x):
        return op.Floor(x)

    with pytest.raises(onnxport.MismatchError) as caught:
        export(Calling(_in_nested_branches), torch.randn(300), dynamic_shapes=({0: "count"},), plugins=[wrong_round])
    assert caught.value.report.diagnosis.op == "round"


def _in_a_loop(x, rank=_ranked, last=0):
    total, rows = x[0] * 0, []
    for index in range(x.shape[0] - last):
        total = total + x[index]
        rows.append(rank(total) if total.sum() > 0 else total.long())
    return torch.stack(rows)[:2], total


def test_equal_scores_may_come_in_any_order_inside_a_loop(export):
    shapes = ({0: torch.export.Dim("rows", max=5)},)
    assert export(Calling(_in_a_loop), torch.randn(3, 300) + 0.5, dynamic_shapes=shapes).report.verified


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"rank": lambda x: _ranked(x * 1.1)}, {"last": 1}])
def test_a_tie_inside_a_loop_excuses_no_fault(export, tmp_path, fault):
    x = torch.randn(3, 300) + 0.5
    export(Calling(lambda x: _in_a_loop(x, **fault)), x, dynamic_shapes=({0: "rows"},), verify=False)
    with pytest.raises(onnxport.MismatchError):
        onnxport.verify(Calling(_in_a_loop).eval(), tmp_path / "m.onnx", (x,))


def test_rounded_positions_of_a_resize_are_no_fault_in_front_of_a_decision(export):
    def brightest(image):
        return nn.functional.interpolate(image, (3, 2000), mode="bilinear").flatten(1).argmax(1)

    assert export(Calling(brightest), torch.randn(1, 1, 2, 1234)).report.verified
