"""Einsum, from transposes, sums and matrix products."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from onnxport._model.sizes import Dim, product
from onnxport._translate.building.rewrites import expands
from onnxport._translate.building.value import Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

Term = tuple[Value, str]
"""A tensor, and one label for each of its axes."""

# Labels for the axes that an ellipsis stands for; they sort before all letters.
_BROADCAST = "0123456789"


def _arranged(op: Builder, term: Term, labels: str) -> Value:
    return op.transpose(term[0], [term[1].index(label) for label in labels])


def _reduced(op: Builder, term: Term, needed: str) -> Term:
    """With each label once, and only those `needed`."""
    x, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first, last = labels.index(label), labels.rindex(label)
            others = [axis for axis in range(x.rank) if axis not in (first, last)]
            size, x = x.dims[first], op.transpose(x, [*others, first, last])
            x = op.Gather(op.reshape(x, [*x.dims[:-2], size * size]), op.arange(size) * (size + 1), axis=-1)
            labels = "".join(labels[axis] for axis in others) + label
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return op.ReduceSum(x, summed, keepdims=0) if summed else x, "".join(label for label in labels if label in needed)


def _contracted(op: Builder, left: Term, right: Term, needed: str) -> Term:
    left, right = _reduced(op, left, needed + right[1]), _reduced(op, right, needed + left[1])
    batch = "".join(label for label in left[1] if label in right[1] and label in needed)
    inner = "".join(label for label in left[1] if label not in needed)
    rows, columns = ("".join(each for each in term[1] if each not in batch + inner) for term in (left, right))
    matrices = []
    outer: list[Dim] = []
    for term, labels in ((left, rows), (right, columns)):
        x = _arranged(op, term, batch + labels + inner)
        outer += (own := x.dims[len(batch) : len(batch + labels)])
        matrices.append(op.reshape(x, [*x.dims[: len(batch)], product(own), product(x.dims[len(batch + labels) :])]))
    result = op.MatMul(matrices[0], op.move_axis(matrices[1], -1, -2))
    return op.reshape(result, [*result.dims[:-2], *outer]), batch + rows + columns


@expands("Einsum", below=12)
def _einsum(op: Builder, *operands: Value, equation: str) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [
        (x, labels.replace("...", _BROADCAST[len(_BROADCAST) - (x.rank - len(labels) + 3) :]))
        for x, labels in zip(operands, given.split(","), strict=True)
    ]
    counts = Counter("".join(labels for _, labels in terms))
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    wanted = wanted.replace("...", "".join(label for label in _BROADCAST if label in counts))
    result = terms.pop(0)
    while terms:
        result = _contracted(op, result, terms.pop(0), wanted + "".join(labels for _, labels in terms))
    return _arranged(op, _reduced(op, result, wanted), wanted)
