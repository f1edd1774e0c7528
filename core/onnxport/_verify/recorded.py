"""Makes a recording that can stand in for the original, and fits one to a model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxport._io.arrays import spooled
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.findings import Finding, Findings
from onnxport._model.graphs import describe, has_shape, is_fixed, names_of, shapes_of
from onnxport._model.recording import Observation, Recording
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.judging.reruns import Reruns
from onnxport._verify.sides.original import Original

_NOISE_RUNS, _SHAKEN_RUNS = 6, 6


def with_reruns(recording: Recording, original: Original) -> Recording:
    """`recording` with the runs that the judge would otherwise ask the original for."""

    def completed(observation: Observation) -> Observation:
        reruns = Reruns(observation, original)
        shaken = itertools.takewhile(bool, map(reruns.shaken, range(_SHAKEN_RUNS)))
        return replace(
            observation,
            unrepeatable=reruns.unrepeatable,
            noisy=list(map(spooled, reruns.noisy(_NOISE_RUNS))),
            shaken=[spooled(each[1]) for each in shaken if each],
        )

    return replace(recording, observations=list(map(completed, recording.observations)))


def from_inside(
    recording: Recording, original: Original, inputs: Sequence[ir.Value], inner: Mapping[str, str]
) -> Recording:
    """The same runs, for a file that takes `inputs`, of which those in `inner` are values inside the original."""
    observations = []
    for observation in recording.observations:
        traced = original.trace(observation.inputs, list(inner.values()))
        if missing := [name for name, theirs in inner.items() if theirs not in traced]:
            raise NotVerifiedError(f"{original.description} does not show the value of '{missing[0]}'")
        found = {
            **observation.inputs,
            **dict(zip(inner, spooled([traced[each] for each in inner.values()]), strict=True)),
        }
        # The layers before have overflowed, and what follows from that differs between runtimes.
        if observation.is_extreme and not all(np.isfinite(found[name]).all() for name in inner):
            continue
        observations.append(replace(observation, inputs={name: found[name] for name in names_of(inputs)}))
    return fitting(replace(recording, observations=observations, shapes=shapes_of(inputs)), inputs)


def fitting(recording: Recording, inputs: Sequence[ir.Value]) -> Recording:
    """With the probes that a model with these inputs takes. Raises if there are none."""

    def fits(observation: Observation) -> bool:
        arrays = observation.inputs
        return arrays.keys() == {value.name for value in inputs} and all(
            _takes(value, arrays[str(value.name)]) for value in inputs
        )

    found = list(filter(fits, recording.observations))
    if not all(each.is_extreme for each in found):
        return replace(recording, observations=found)
    first = recording.observations[0].inputs
    recorded = "; ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in first.items())
    raise InputError(
        f"the recording has the inputs {recorded}, but the model takes {'; '.join(map(str, describe(inputs)))}; "
        "give the same --input for both"
    )


def unvaried(whole: Recording, used: Recording, inputs: Sequence[ir.Value]) -> Findings:
    """If one of `inputs` is dynamic along an axis that was recorded at a single size, agreement proves nothing."""
    for value in inputs:
        name = str(value.name)
        for axis, dim in enumerate(value.shape or ()):
            tried, recorded = (
                {probe.inputs[name].shape[axis : axis + 1] for probe in each.observations} for each in (used, whole)
            )
            # Where a dimension was recorded as dynamic and never varies, the original model fixes it.
            was_dynamic = any(isinstance(each, str) for each in whole.shapes.get(name, ())[axis : axis + 1])
            if not is_fixed(dim) and len(tried) == 1 and not (was_dynamic and len(recorded) == 1):
                reason = (
                    f"axis {axis} of '{name}' is dynamic, but the recording tries it at one size only; "
                    "record again with a name for that dimension, or fix its size"
                )
                return Findings(general=[Finding(None, "not judged", reason)])
    return Findings()


def _takes(value: ir.Value, array: Array) -> bool:
    return value.dtype is not None and value.dtype.numpy() == array.dtype and has_shape(value, array)
