"""Pairs the inputs and outputs of two models that name them differently."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxport._model.arrays import Array
from onnxport._model.capture import Capture, output_names
from onnxport._model.contracts import Draw, Nudgeable, Reference
from onnxport._model.errors import InputError
from onnxport._verify.sides.original import Original


@dataclass(frozen=True)
class Pairing:
    inputs: Mapping[str, str]
    names: Sequence[str]
    first_outputs: Sequence[int]
    second_outputs: Sequence[int]

    @classmethod
    def of(
        cls, first: Capture, second: Capture, input_map: Mapping[str, str], output_map: Mapping[str, str] | None
    ) -> Pairing:
        ours, theirs = ([str(value.name) for value in each.graph.inputs] for each in (first, second))
        inputs = _pair("input", ours, theirs, input_map)
        ours, theirs = output_names(first), output_names(second)
        outputs = _pair("output", ours, theirs, output_map or {}, complete=not output_map)
        return cls(inputs, list(outputs), list(map(ours.index, outputs)), list(map(theirs.index, outputs.values())))


def _pair(
    kind: str, ours: Sequence[str], theirs: Sequence[str], given: Mapping[str, str], *, complete: bool = True
) -> dict[str, str]:
    choices = f"A has {', '.join(ours)} and B has {', '.join(theirs)}"
    if not (given.keys() <= set(ours) and set(given.values()) <= set(theirs)):
        raise InputError(f"--map-{kind} names an {kind} that does not exist: {choices}")
    if not complete:
        return dict(given)
    left, right = [name for name in ours if name not in given], [name for name in theirs if name not in given.values()]
    if len(left) != len(right):
        raise InputError(f"the {kind}s do not pair up: {choices}; pair them with --map-{kind}")
    return {**given, **dict(zip(left, left if set(left) == set(right) else right, strict=True))}


class Renamed:
    """A reference under other names for its inputs, and with a choice of its outputs."""

    def __init__(self, reference: Reference, inputs: Mapping[str, str], outputs: Sequence[int]) -> None:
        self._reference, self._inputs, self._outputs = reference, inputs, outputs

    @property
    def description(self) -> str:
        return self._reference.description

    def _feeds(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {theirs: inputs[ours] for ours, theirs in self._inputs.items()}

    def _chosen(self, outputs: Sequence[Array]) -> list[Array]:
        return [outputs[index] for index in self._outputs]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._chosen(self._reference.run(self._feeds(inputs)))

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        if not isinstance(self._reference, Nudgeable):
            return self.run(inputs)
        return self._chosen(self._reference.run_nudged(self._feeds(inputs), seed))

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        outputs = Original(self._reference).precise(self._feeds(inputs))
        return None if outputs is None else self._chosen(outputs)

    def run_with_draws(self, inputs: Mapping[str, Array], draw: Draw) -> list[Array] | None:
        outputs = Original(self._reference).with_draws(self._feeds(inputs), draw)
        return None if outputs is None else self._chosen(outputs)

    def second_opinion(self, inputs: Mapping[str, Array]) -> Reference | None:
        second = Original(self._reference).second_opinion(self._feeds(inputs))
        return None if second is None else Renamed(second.reference, self._inputs, self._outputs)

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return self._reference.trace(self._feeds(inputs), names)

    def close(self) -> None:
        pass
