"""One probe before the judge, with the evidence that excuses may ask for. Each piece is gathered once, on demand."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Runtime
from onnxport._model.errors import RejectedInputError
from onnxport._model.recording import Observation, Outputs
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._verify.judging.comparison import Comparison, compare
from onnxport._verify.judging.layers import Measurement, measure_layers
from onnxport._verify.judging.reruns import Reruns
from onnxport._verify.judging.scales import Usual
from onnxport._verify.judging.tolerance import Noise, Standard
from onnxport._verify.sides.candidate import Candidate
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.straightening import has_paths, straightened

Open = Mapping[int, Comparison]
"""The outputs that still differ, by their positions."""
Excuse = Callable[["Case", Open], Open]
"""Returns the outputs of which it explains some values. One that it refutes, or does not apply to, it leaves out."""


@dataclass
class Case:
    candidate: Candidate
    observation: Observation
    original: Original | None
    """None if the observation was recorded elsewhere."""
    standard: Standard
    usual: Sequence[Usual]
    reruns: Reruns
    has_no_tie: bool = False
    """Whether it has been shown that each decision went the same way on both sides."""
    _own: list[Outputs | None] = field(default_factory=list)

    @property
    def runtime(self) -> Runtime:
        """What runs parts of a graph."""
        return self.candidate.file.runtime if self.candidate.file else OnnxRuntime()

    def compare(self, index: int, name: str, actual: Array, expected: Array | None = None) -> Comparison:
        """With the noise that has been measured so far."""
        noise = Noise([run[index] for run in self.reruns.so_far] if expected is None else ())
        expected = self.observation.outputs[index] if expected is None else expected
        return compare(name, actual, expected, self.standard, noise, self.usual[index])

    def attempt(self, inputs: Mapping[str, Array]) -> Outputs | None:
        """The candidate's outputs on other inputs. If it fails on them, it gets no allowance for them."""
        with contextlib.suppress(Exception):
            if len(outputs := self.candidate.run(inputs)) == len(self.observation.outputs):
                return outputs
        return None

    def own(self, count: int) -> list[Outputs]:
        """The candidate's outputs on nudged inputs."""
        self._own += [self.attempt(self.reruns.nudged(2 * seed)) for seed in range(len(self._own), count)]
        return [outputs for outputs in self._own if outputs is not None]

    @functools.cached_property
    def approximate(self) -> Sequence[Outputs]:
        with contextlib.suppress(Exception):
            if self.candidate.file:
                return self.candidate.file.approximations.runs(self.observation.inputs)
        return []

    @functools.cached_property
    def layers(self) -> Layers | None:
        """Like `outer_layers`, but with the layers that this probe meets inside an If or a Loop in place of it."""
        outer = self.outer_layers
        if outer is not None and has_paths(outer.model.graph):
            with contextlib.suppress(Exception):  # A file that cannot be taken apart stays as it is.
                return straightened(outer.model, outer.original, outer.inputs, self.runtime)
        return outer

    @functools.cached_property
    def outer_layers(self) -> Layers | None:
        """None unless the file and the original have inner values in common."""
        if self.candidate.file is None or self.original is None:
            return None
        layers = Layers(self.candidate.file.model, self.original, self.observation.inputs)
        return layers if layers.matched else None

    @functools.cached_property
    def measurements(self) -> Sequence[Measurement]:
        with contextlib.suppress(RejectedInputError):
            if self.layers and self.candidate.file:
                runtime, sizes = self.candidate.file.runtime, self.observation.sizes
                return list(measure_layers(self.layers, runtime, self.standard, sizes))
        return []

    @property
    def is_precise(self) -> bool:
        """Whether a layer that agrees by itself is right. In half precision, small faults of many layers add up."""
        assert self.candidate.file is not None
        dtypes = {value.dtype for node in self.candidate.file.model.graph.all_nodes() for value in node.outputs}
        return dtypes.isdisjoint({ir.DataType.FLOAT16, ir.DataType.BFLOAT16})
