"""Products that are written with indices."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Hashable, Sequence

from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.sizes import Dim
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.value import Value

Labels = Sequence[Hashable]


def contract(op: Builder, terms: Sequence[tuple[Value, Labels]], wanted: Labels) -> Value:
    """The product of tensors of one dtype with labelled axes, summed over the labels that are not `wanted`.

    It is an Einsum in the form that all runtimes read alike: lower case, with no ellipsis, scalar or broadcasting.
    """
    sizes: dict[Hashable, Dim] = {}
    for x, labels in terms:
        sizes |= {label: dim for label, dim in zip(labels, x.dims, strict=True) if sizes.get(label, 1) == 1}
    dims = [sizes[label] for label in wanted]
    if 0 in sizes.values():
        return op.full(dims, 0, terms[0][0].dtype)
    if len(sizes) > len(string.ascii_lowercase):
        raise UnsupportedError("it has more than 26 indices")
    letters = dict(zip(sizes, string.ascii_lowercase, strict=False))
    tensors, texts, scalars = [], [], []
    for x, labels in terms:
        stretched = [axis for axis, label in enumerate(labels) if x.dims[axis] == 1 != sizes[label]]
        x = op.Squeeze(x, stretched) if stretched else x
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
    before, ellipsis, after = text.partition("...")
    unnamed = rank - len(before + after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise InputError(f"the indices '{text}' do not fit a tensor of rank {rank}")
    return [*before, *range(-unnamed, 0), *after]


def einsum(op: Builder, equation: str, tensors: Sequence[Value]) -> Value:
    """numpy's `einsum` on tensors of one dtype."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(tensors) or not set(wanted) <= {*given, "."}:
        raise InputError(f"'{equation}' is no equation for {len(tensors)} tensors")
    terms = [(x, _labels(text, x.rank)) for x, text in zip(tensors, given.split(","), strict=True)]
    if not arrow:
        wanted = "..." + "".join(sorted(label for label, n in Counter(given).items() if n == 1 and label.isalpha()))
    unnamed = {label for _, labels in terms for label in labels if isinstance(label, int)}
    rank = len(wanted.replace("...", "")) + len(unnamed) * ("..." in wanted)
    return contract(op, terms, _labels(wanted, rank))
