"""Python's own branches and loops, in models that were not written for export."""

import dataclasses
import itertools
import math

import onnx_ir as ir
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import onnxport
from onnxport_torch import export
from tests.torch_plugin.harness import check

torch.manual_seed(0)
EXPERTS = nn.ModuleList(nn.Linear(4, 4) for _ in range(4)).eval()
BY_NAME = nn.ModuleDict({f"head_{number}": nn.Linear(4, 2) for number in range(3)}).eval()
CELL = nn.GRUCell(4, 4).eval()
# Between them they take each side of the branches below, and loops of no, one and many passes.
INPUTS = [torch.randn(3, 4) + 1.5, torch.randn(6, 4) - 1.5, torch.randn(1, 4) / 9, torch.randn(21, 4) * 3]


def count(program, op_type):
    return sum(node.op_type == op_type for node in program.model.graph.all_nodes())


def check_rows(model, **options):
    return check(model, INPUTS[0], dynamic=[[0]], others=[(x,) for x in INPUTS[1:]], fallback=True, **options)


def early_return(x):
    if x.mean() > 1:
        return EXPERTS[0](x)
    x = x * 2
    return x if x.max() < 1 or x.min() < -6 else x[:1]


def choice_of_layer_and_mask(x):
    layer, mask = EXPERTS[1], None
    if (low := x.min()) < -1 and len(x) > 2:
        layer, mask = EXPERTS[2], x < low / 2
    return layer(x) if mask is None else layer(x).masked_fill(mask, 0)


def size_only_where_odd(x):
    size = x.shape[:1] if len(x) % 2 else None
    half = functional.avg_pool1d(x.T[None], 2, ceil_mode=True)
    growth = 2 if size is None else size[0] / half.shape[2]
    whole = functional.interpolate(half, scale_factor=2.0) if size is None else functional.interpolate(half, size)
    return torch.cat([x, whole[0].T * growth], 1)


def cut_or_filled(x):
    if len(x) > 5:
        x = x[:5]
    elif x.shape != (5, 4):
        x = functional.pad(x, (0, 0, 0, 5 - len(x)))
    return x.flatten() @ torch.arange(20.0)


def too_short_in_the_example(x):
    return functional.avg_pool1d(x.T, 16).sum(1) if x.size(0) >= 16 else x.sum(0)


def one_row_is_special(x):
    return x * 5 if x.shape[0] == 1 else x - x.mean(0)


def nothing_found(x):
    kept = x[x[:, 0] > 0.5]
    if not len(kept):
        return x.new_zeros(0, 2)
    return kept[:, :2] - kept.min()


def writes_on_one_side(x):
    y, factor = x.clone(), torch.tensor(1.0)
    left, _ = y.chunk(2, 1)
    if x.sum() > 0:
        left.neg_()
        factor *= 2
    else:
        y[:, 3] += 1
    return y * factor.item(), left


@dataclasses.dataclass
class Found:
    rows: torch.Tensor
    weight: int


def objects_on_each_side(x):
    parts = [x[0]]
    if x.sum() > 0:
        found = Found(x, 1)
        parts.append(x[-1])
    else:
        found = Found(-x[:1], 3)
    return found.rows * found.weight, torch.stack(parts)


def idle_experts_are_skipped(x):
    result, best = torch.zeros_like(x), x.argmax(1)
    for number, expert in enumerate(EXPERTS):
        if not (mine := best == number).any():
            continue
        result[mine] += expert(x[mine])
    return result


def head_by_name(x):
    return BY_NAME[f"head_{x[0, :3].argmax()}"](x)


BRANCHES = [early_return, choice_of_layer_and_mask, cut_or_filled, too_short_in_the_example, one_row_is_special]
BRANCHES += [nothing_found, writes_on_one_side, objects_on_each_side, idle_experts_are_skipped, head_by_name]
BRANCHES += [size_only_where_odd]


@pytest.mark.parametrize("model", BRANCHES)
def test_branches(model):
    assert count(check_rows(model), "If")


def state_starts_as_none(x):
    state, states, total = None, [], 0
    for row in x:
        state = CELL(row, state)
        states.append(state)
        total += state
    return torch.stack(states, 1), total


def backwards_into_a_tensor(x):
    result, carry = torch.zeros_like(x), x.new_zeros(4)
    for step in reversed(range(1, len(x))):
        carry = x[step] + 0.9 * carry
        result[step, 1:] = carry[1:]
    return result


def until_small(x):
    halvings = 0
    while x.norm() > 1 and halvings < 4:
        x, halvings = x / 2, halvings + 1
    return x * halvings


def growing_until_a_limit(x):
    values = x[0]
    for step in itertools.count(1):
        values = torch.cat([values, values[-1:].abs() + step])
        if values[-1] > 6:
            break
    return values


def every_kind_of_jump(x):
    total = x.new_zeros(())
    for row in x:
        if row[0] > 3:
            return -total
        if row[1] < -2:
            break
        if row[2] < 0:
            continue
        total = total + row[3]
    else:
        total = total + 100
    return total


def pieces_of_different_lengths(x):
    pieces = [row[row > -1] for row in x.unbind(0)]
    chunks = [chunk.softmax(0) for chunk in x.split(2) if chunk.max() > -9]
    return nn.utils.rnn.pad_sequence(pieces, batch_first=True), torch.cat(pieces), torch.cat(chunks)


def counter_in_a_tensor(x):
    seen, history = torch.tensor(0), x.new_zeros(2, 4)
    newest = history[0]
    for row in x:
        if seen > 1:
            history[1] += newest
        newest.copy_(row)
        seen += 1
    return history


def only_the_chosen_experts(x):
    result, best = torch.zeros_like(x), x.argmax(1)
    for number in best.unique().tolist():
        (rows,) = torch.where(best == number)
        result.index_add_(0, rows, EXPERTS[number](x[rows]))
    return result


LOOPS = [state_starts_as_none, backwards_into_a_tensor, until_small, growing_until_a_limit, every_kind_of_jump]
LOOPS += [pieces_of_different_lengths, counter_in_a_tensor, only_the_chosen_experts]


@pytest.mark.parametrize("model", LOOPS)
def test_loops(model):
    assert count(check_rows(model), "Loop")


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.reshape(len(x), 2, 2)[: math.ceil(len(x) / 2)] * int(x.shape[0] * 0.7),
        lambda x: x / math.sqrt(len(x)) + math.log(x.shape[0]) + torch.linspace(-1, 2, len(x))[:, None],
        lambda x: x.new_ones(int(len(x) / 2 + 1)),
        lambda x: torch.stack([x[0]] * len(x)) + torch.arange(int((x > 0).sum())).sum(),
        lambda x: functional.affine_grid(x[:1, :3, None].expand(1, 3, 2).mT, (1, 1, len(x), 3), align_corners=True),
        lambda x: functional.affine_grid(x[:1, None].expand(1, 3, 4), (1, 1, 2, len(x), 3), align_corners=False),
        lambda x: functional.avg_pool1d(x.T, len(x)),
        lambda x: torch.istft(torch.complex(x, -x).T.repeat(1, 2), 6, 2, 5, torch.ones(5), length=3 * len(x)),
    ],
)
def test_sizes_stay_dynamic(model):
    check_rows(model)


def test_a_check_is_left_out_and_noted():
    def model(x):
        assert 0 <= x.abs().min() < 1e30, f"{x.min():.1f} is out of range"
        if x.isnan().any():
            raise ValueError("not a number")
        return x + 1

    program = check_rows(model)
    assert [node.op_type for node in program.model.graph] == ["Add"]
    assert any("leaves out a check" in note and "x.isnan().any()" in note for note in program.report.notes)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("is_on", torch.tensor(True))

    @torch.no_grad()
    def forward(self, x):
        if self.is_on and x.mean() > 0:
            x = self.layer(x).tanh()
        return x + 0.1


def test_a_stack_of_branches_grows_linearly_and_is_left_as_it_was():
    few, many = (nn.Sequential(*(Gated() for _ in range(depth))).eval() for depth in (3, 36))
    small, large = check_rows(few), check_rows(many)
    assert count(large, "If") == len([node for node in large.model.graph if node.op_type == "If"]) == 36
    assert len(list(large.model.graph.all_nodes())) <= 12 * len(list(small.model.graph.all_nodes()))
    assert not any("forward" in vars(module) for module in many.modules())


def test_both_sides_are_verified():
    wrong = onnxport.translates("aten::cos", override=True)(lambda op, x: op.Sin(x))
    options = {"args": torch.randn(3), "dynamic_shapes": ({0: "n"},)}
    assert export(lambda x: x.cos() if len(x) > 40 else x + 1, **options).report.verified
    with pytest.raises(onnxport.MismatchError):
        export(lambda x: x.cos() if len(x) > 40 else x + 1, plugins=[wrong], **options)


def test_a_stated_range_spares_the_branch():
    program = export(lambda x: -x if x.shape[0] > 9 else x + 1, torch.randn(3), dynamic_shapes=({0: Dim("n", max=9)},))
    assert not count(program, "If")


def test_multiples_of_a_size_are_declared():
    def skip_connection(x):
        return x + functional.max_pool1d(x, 4).repeat_interleave(4, 1)

    program = export(skip_connection, torch.randn(1, 12), dynamic_shapes=({1: "width"},))
    assert "'width' must be a multiple of 4" in program.report.notes
    assert ir.to_proto(program.model).graph.input[0].doc_string == "'width' must be a multiple of 4"


def test_a_size_that_must_agree_with_an_inputs_values():
    def model(x, lengths):
        return torch.stack([piece.sum() for piece in x.split(lengths.tolist())])

    program = export(model, (torch.randn(5), torch.tensor([2, 3])), dynamic_shapes=({0: "n"}, None))
    assert program(torch.ones(9), torch.tensor([8, 1]))[0].tolist() == [8, 1]


def write_through_an_alias(x):
    y = x * 2
    z = y if x.sum() > 0 else y + 1
    z += 1
    return y + z


def list_of_one_changing_tensor(x):
    total, totals = x.new_zeros(4), []
    for row in x:
        total += row
        totals.append(total)
    return torch.stack(totals)


def ranks_differ(x):
    return x.sum() if x.sum() > 0 else x


def caught_exception(x):
    try:
        assert x.sum() > 0
    except AssertionError:
        return -x
    return x


def shared_iterator(x):
    factors = iter([2, 3])
    if x.sum() > 0:
        x = x * next(factors)
    return x + next(factors)


class Tally:
    hits = 0


def class_attribute(x):
    Tally.hits = 0
    if x.sum() > 0:
        Tally.hits += 1
    return x * Tally.hits


def list_as_result(x):
    return [row * 2 for row in x]


def endless_recursion(x):
    return x if x.max() < 1 else endless_recursion(x / 2)


@pytest.mark.parametrize(
    ("model", "feature", "line"),
    [
        (write_through_an_alias, "a write to a tensor that is another one too", "z += 1"),
        (list_of_one_changing_tensor, "a write in a loop", "total += row"),
        (ranks_differ, "tensor with 0 axes and a float32 tensor with 2 axes", "return x.sum() if"),
        (caught_exception, "raised on some paths only, and caught", "assert x.sum() > 0"),
        (shared_iterator, "an iterator that advances", "x = x * next(factors)"),
        (class_attribute, "a change to 'Tally.hits'", "if x.sum() > 0"),
        (list_as_result, "returning a list whose length", "return [row * 2"),
        (endless_recursion, "nest more than 24 deep", "return x if x.max() < 1"),
    ],
)
def test_refusals_name_the_feature_and_the_line(model, feature, line):
    with pytest.raises(onnxport.UnsupportedError) as caught:
        export(model, INPUTS[0], dynamic_shapes=({0: "rows"},), verify=False)
    what, where, advice = str(caught.value).splitlines()
    assert feature in what and "test_python_flow.py" in where and line in where and advice.startswith("  try: ")


def test_a_source_file_that_has_changed_is_not_trusted(tmp_path):
    file, names = tmp_path / "edited.py", {}
    source = "def model(x):\n    return x + 1 if x.sum() > 0 else x\n"
    exec(compile(source, str(file), "exec"), names)
    file.write_text(source.replace("x + 1", "x - 1"))
    with pytest.raises(onnxport.UnsupportedError, match="depends on a tensor's data"):
        export(names["model"], torch.ones(2), verify=False)


def test_grouped_product_with_an_idle_group():
    def model(x, weights, ends):
        return functional.grouped_mm(x.bfloat16(), weights.bfloat16(), offs=ends).float()

    weights = torch.randn(3, 8, 8)
    example, other = ((torch.randn(ends[-1], 8), weights, torch.tensor(ends).int()) for ends in ([2, 2, 5], [0, 6, 7]))
    check(model, *example, dynamic=[[0], [], []], others=[other], tolerance=(0.03, 0.03))


def test_a_branch_for_one_token_where_another_size_follows_from_the_length():
    def step(x, longer):
        return (x.view(2, 2).sum(0).repeat(1, 2) if len(x) == 1 else x.cumsum(0)) * longer[1:]

    length = Dim("length")
    program = export(step, (torch.randn(3, 4), torch.randn(4, 4)), dynamic_shapes=({0: length}, {0: length + 1}))
    one = torch.randn(1, 4), torch.randn(2, 4)
    torch.testing.assert_close(torch.as_tensor(program(*one)[0]), step(*one))


def test_a_loops_state_may_pass_through_ops_that_return_it():
    def scan(x):
        state, states = torch.zeros(4), torch.zeros_like(x)
        for step in range(len(x)):
            state = state.to(x.device).contiguous() / 2 + x[step]
            states[step] = state.type(x.dtype)
        return states, state

    check_rows(scan)
