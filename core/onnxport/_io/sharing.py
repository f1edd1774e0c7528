"""Finds the weights that several models have in common, and stores them once."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from onnxport._io.serialise import Place, pieces, streamed_weights, write_data

_SAMPLE_BYTES = 256


class Use(NamedTuple):
    model: str
    name: str
    weight: ir.TensorProtocol


def _form(weight: ir.TensorProtocol) -> Hashable:
    return weight.dtype, weight.shape.numpy()


def _start(weight: ir.TensorProtocol) -> Hashable:
    return bytes(next(pieces(weight))[:_SAMPLE_BYTES])


def _digest(weight: ir.TensorProtocol) -> Hashable:
    digest = hashlib.sha256()
    for piece in pieces(weight):
        digest.update(piece)
    return digest.digest()


def _split(uses: Sequence[Use], feature: Callable[[ir.TensorProtocol], Hashable]) -> list[list[Use]]:
    """The groups of `uses` that agree in `feature` and span more than one model."""
    is_one_tensor = len({id(use.weight) for use in uses}) == 1
    groups = defaultdict(list)
    for use in uses:
        groups[None if is_one_tensor else feature(use.weight)].append(use)
    return [group for group in groups.values() if len({use.model for use in group}) > 1]


def shared_weights(models: Mapping[str, ir.Model]) -> list[list[Use]]:
    """The uses of each weight that is in several models. Cheap tests come first, and one weight is read at a time."""
    groups = [[Use(key, *weight) for key, model in models.items() for weight in streamed_weights(model).items()]]
    for feature in (_form, _start, _digest):
        groups = [part for group in groups for part in _split(group, feature)]
    return groups


def store_shared(models: Mapping[str, ir.Model], path: Path) -> dict[str, dict[str, Place]]:
    """Writes the shared weights to `path`, if there are any. Gives their places, by model and name."""
    places: dict[str, dict[str, Place]] = {key: {} for key in models}
    if groups := shared_weights(models):
        for group, offset in zip(groups, write_data(path, (group[0].weight for group in groups)), strict=True):
            for use in group:
                places[use.model][use.name] = Place(path.name, offset)
    return places
