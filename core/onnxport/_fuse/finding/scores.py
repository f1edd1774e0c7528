"""What happens to the scores between the product of queries and keys, and the product with the values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnxport._fuse.base.reading import NoMatch, dims, expect, fixed, is_last_axis, made_by, scalar, scaling
from onnxport._fuse.finding.elements import RESHAPES, Elements, Tracer
from onnxport._model.sizes import Dim, product
from onnxport._optimise.editing import only_user, operand, optional, small_array, source_of

# Adding a score to this leaves it as it is, so to add it is to fill with it.
ABSORBING = -1e30
# No score makes up for a bias as low as this.
HIDING = -1e8
_LONGEST_CHAIN, _LARGEST_READ, _DRAWN_ELEMENTS = 16, 2**22, 32


@dataclass(frozen=True)
class Term:
    """One step of a bias: `factor * value` is added, or the scores are set to `fill` where `value` is `hides`."""

    value: ir.Value
    scores: tuple[Dim, ...]
    """The shape that it is broadcast to."""
    factor: float = 1.0
    fill: float | None = None
    hides: bool = True


@dataclass
class Scores:
    """softmax(softcap * tanh(scale * product / softcap) + terms)"""

    product: ir.Node
    scale: float = 1.0
    softcap: float = 0.0
    terms: list[Term] = field(default_factory=list)
    sinks: ir.Value | None = None
    """A score for each head that takes part in the softmax, but has no value."""


def find_scores(shares: ir.Value) -> Scores:
    """`shares` is what the values are weighted with."""
    shares, cut = _before_reshapes(shares), None
    if cut := source_of(shares, "Slice"):
        shares = _sole(operand(cut))
    softmax = made_by(shares, "Softmax")
    expect(is_last_axis(softmax.attributes.get_int("axis"), shares))
    scores = _without_shift(operand(softmax))
    sinks = None
    if cut:
        scores, sinks = _without_sinks(scores, cut)
    found = _chain(scores, _LONGEST_CHAIN)
    found.sinks = sinks
    fills = [term.fill for term in found.terms if term.fill is not None]
    if any(fill > ABSORBING for fill in fills):
        # Alone, such a fill gives the same shares as one that absorbs the scores.
        (only, *others) = found.terms
        expect(not others and sinks is None)
        found.terms = [Term(only.value, only.scores, fill=ABSORBING, hides=only.hides)]
    return found


def _sole(value: ir.Value) -> ir.Value:
    """Scores that something else reads must be computed anyway."""
    readers = [node for node in value.consumers() if node.op_type != "Shape"]
    expect(len(readers) == 1 and not value.is_graph_output())
    return value


def _before_reshapes(value: ir.Value) -> ir.Value:
    while node := source_of(_sole(value), *RESHAPES):
        expect(dims(operand(node))[-2:] == dims(value)[-2:])
        value = operand(node)
    return value


def _without_shift(scores: ir.Value) -> ir.Value:
    """A softmax does not change when each row's maximum is taken from it."""
    node = source_of(scores, "Sub")
    if node is None:
        return scores
    shift = operand(node, 1)
    if (choice := source_of(shift, "Where")) and math.isnan(scalar(choice.inputs[1]) or 0):
        shift = operand(choice, 2)
    expect(operand(made_by(shift, "ReduceMax")) is operand(node) and dims(shift) == (*dims(scores)[:-1], 1))
    return operand(node)


def _without_sinks(scores: ir.Value, cut: ir.Node) -> tuple[ir.Value, ir.Value]:
    join = made_by(scores, "Concat")
    expect(len(join.inputs) == 2 and len(dims(scores)) == 4 and is_last_axis(join.attributes.get_int("axis"), scores))
    starts = small_array(cut.inputs[1])
    expect(starts is not None and not np.any(starts) and optional(cut, 4) is None)
    expect(dims(cut.outputs[0]) == dims(operand(join)) and dims(operand(join, 1))[-1] == 1)
    sinks = operand(made_by(join.inputs[1], "Expand"))
    expect(dims(sinks) in ((1, dims(scores)[1], 1, 1), (dims(scores)[1], 1, 1)))
    return operand(join), sinks


def _chain(value: ir.Value, room: int) -> Scores:
    expect(room)
    value = _before_reshapes(value)
    if node := source_of(value, "MatMul"):
        return Scores(node)

    def before(earlier: ir.Value) -> Scores:
        expect(dims(earlier) == dims(value))
        return _chain(earlier, room - 1)

    if scaled := scaling(value):
        return _scaled(before(scaled[0]), scaled[1])
    node = made_by(value, "Add", "Tanh", "Where")
    if node.op_type == "Tanh":
        found = before(operand(node))
        expect(not found.terms and not found.softcap)
        found.softcap = 1.0
        return found
    if node.op_type == "Where":
        hides = scalar(node.inputs[1]) is not None
        fill = scalar(node.inputs[1 if hides else 2])
        expect(fill is not None and fill < HIDING)
        found = before(operand(node, 2 if hides else 1))
        found.terms.append(Term(operand(node), dims(value), fill=fill, hides=hides))
        return found
    for side in (0, 1):
        try:
            found = before(operand(node, side))
        except NoMatch:
            continue
        found.terms.append(Term(operand(node, 1 - side), dims(value)))
        return found
    raise NoMatch


def _scaled(found: Scores, factor: float) -> Scores:
    expect(0 < factor < math.inf and all(term.fill is None or term.fill == -math.inf for term in found.terms))
    found.scale *= factor
    found.softcap *= factor
    found.terms = [replace(term, factor=term.factor * factor) for term in found.terms]
    return found


def simplified(terms: Sequence[Term]) -> tuple[Term, ...]:
    """The terms as the smallest tensors that give them, and without those that change nothing."""
    kept: list[Term] = []
    for term in terms:
        term = _unexpanded(term)
        choice = source_of(term.value, "Where") if term.fill is None and term.factor == 1 and not kept else None
        numbers = [scalar(each) for each in choice.inputs[1:]] if choice else []
        if choice and 0 in numbers and None not in numbers and (low := sum(filter(None, numbers))) <= ABSORBING:
            term = _unexpanded(Term(operand(choice), term.scores, fill=low, hides=numbers[1] == 0))
        constant = term.value.const_value
        is_small = constant is not None and constant.size <= _LARGEST_READ
        if constant is None or not is_small or (constant.numpy() != (term.fill is not None and not term.hides)).any():
            kept.append(term)
    return tuple(kept)


def hides_later_keys(tracer: Tracer, term: Term) -> bool:
    """Whether the term is the plain causal mask: the nth query sees the first n keys."""
    if term.fill is None or term.fill > ABSORBING or term.hides or term.value.shape is None:
        return False
    length, total = term.scores[-2:]
    if dims(term.value)[-2:] != (length, total) or product(dims(term.value)[:-2]) != 1:
        return False
    if (constant := term.value.const_value) is not None:
        return bool((constant.numpy() == np.tri(fixed(length), fixed(total))).all())
    try:
        node = made_by(term.value, "GreaterOrEqual", "LessOrEqual")
        rows, columns = tracer.shape((length, total))
        index = np.random.default_rng(0).integers(rows * columns, size=_DRAWN_ELEMENTS)
        sides = [tracer.counted(tracer.spread(Elements(term.value, index), operand(node, at))).flat for at in (0, 1)]
    except NoMatch:
        return False
    return np.array_equal(sides if node.op_type == "GreaterOrEqual" else sides[::-1], np.divmod(index, columns))


def _unexpanded(term: Term) -> Term:
    while len(term.scores) == 4 and (expand := source_of(term.value, "Expand")) and operand(expand).shape is not None:
        term = replace(term, value=operand(expand))
    return term


def zeroed_result(result: ir.Value, terms: list[Term]) -> ir.Value | None:
    """The result with zeros for each query whose whole bias is minus infinity, if that is what the graph uses."""
    choice = only_user(result)
    if choice is None or choice.op_type != "Where" or choice.inputs[2] is not result or scalar(choice.inputs[1]) != 0:
        return None
    equal = source_of(choice.inputs[0], "Equal")
    best = equal and source_of(equal.inputs[0], "ReduceMax")
    if not equal or not best or scalar(equal.inputs[1]) != -math.inf or len(terms) != 1 or terms[0].fill is not None:
        return None
    bias = terms[0].value
    if (expand := source_of(bias, "Expand")) and operand(best) is not bias:
        bias = operand(expand)
    fits = operand(best) is bias and dims(best.outputs[0]) == (*dims(bias)[:-1], 1)
    return choice.outputs[0] if fits and dims(choice.outputs[0]) == dims(result) else None
