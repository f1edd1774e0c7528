"""Products that are written with indices."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Hashable, Sequence

from onnxport import Builder, UnsupportedError, Value, translates
from onnxport.plugin import Dim
from onnxport_torch._ops.promotion import result_dtype, to_result

Labels = Sequence[Hashable]


def _contract(op: Builder, terms: Sequence[tuple[Value, Labels]], wanted: Labels) -> Value:
    """An Einsum in the form that all runtimes read alike: lower case, with no ellipsis, scalar or broadcasting."""
    sizes: dict[Hashable, Dim] = {}
    for x, labels in terms:
        sizes |= {label: dim for label, dim in zip(labels, x.dims, strict=True) if sizes.get(label, 1) == 1}
    dims = [sizes[label] for label in wanted]
    if 0 in sizes.values():
        return op.full(dims, 0, result_dtype(op))
    if len(sizes) > len(string.ascii_lowercase):
        raise UnsupportedError("it has more than 26 indices")
    letters = dict(zip(sizes, string.ascii_lowercase, strict=False))
    tensors, texts, scalars = [], [], []
    for x, labels in terms:
        stretched = [axis for axis, label in enumerate(labels) if x.dims[axis] == 1 != sizes[label]]
        x = to_result(op, op.Squeeze(x, stretched) if stretched else x)
        if x.rank:
            tensors.append(x)
            texts.append("".join(letters[label] for axis, label in enumerate(labels) if axis not in stretched))
        else:
            scalars.append(x)
    equation = f"{','.join(texts)}->{''.join(letters[label] for label in wanted)}"
    result = op.declare(op.Einsum(*tensors, equation=equation), dims) if tensors else scalars.pop()
    for scalar in scalars:
        result = result * scalar
    return result


def _labels(text: str, rank: int) -> list[Hashable]:
    """The letters, with the axes of an ellipsis numbered from its end."""
    before, _, after = text.partition("...")
    return [*before, *range(len(before + after) - rank, 0), *after]


@translates("aten::einsum", ignores=["path"])
def einsum(op: Builder, equation: str, tensors: Sequence[Value]) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [(x, _labels(text, x.rank)) for x, text in zip(tensors, given.split(","), strict=True)]
    if not arrow:
        wanted = "..." + "".join(sorted(label for label, n in Counter(given).items() if n == 1 and label.isalpha()))
    unnamed = {label for _, labels in terms for label in labels if isinstance(label, int)}
    rank = len(wanted.replace("...", "")) + len(unnamed) * ("..." in wanted)
    return _contract(op, terms, _labels(wanted, rank))


@translates("aten::tensordot")
def tensordot(op: Builder, first: Value, second: Value, first_axes: Sequence[int], second_axes: Sequence[int]) -> Value:
    shared = {second.axis(right): first.axis(left) for left, right in zip(first_axes, second_axes, strict=True)}
    labels = [shared.get(axis, first.rank + axis) for axis in range(second.rank)]
    wanted = [label for label in (*range(first.rank), *labels) if label not in shared.values()]
    return _contract(op, [(first, range(first.rank)), (second, labels)], wanted)


@translates("aten::bilinear")
def bilinear(op: Builder, first: Value, second: Value, weight: Value, bias: Value | None = None) -> Value:
    result = einsum(op, "...i,oij,...j->...o", [first, weight, second])
    return result if bias is None else result + to_result(op, bias)
