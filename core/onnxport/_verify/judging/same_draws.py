"""Cuts chance out of a random model: both sides take their draws as further inputs, and are compared exactly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, Inputs
from onnxport._model.errors import RejectedInputError
from onnxport._model.recording import Observation
from onnxport._verify.sides.candidate import Candidate, File
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.traits import RANDOM_OPS

_KINDS = {f"Random{kind.title()}{like}": kind for kind in ("normal", "uniform") for like in ("", "Like")}
_NAME = "random draw {}"
Source = Callable[[str, tuple[int, ...]], Array]


def random_draws(seed: int) -> Source:
    rng = np.random.default_rng(seed)
    return lambda kind, shape: (rng.standard_normal if kind == "normal" else rng.random)(shape, np.float32)


def constant_draws(*, mirrored: bool) -> Source:
    """The same number everywhere, so that the order and the layout of the draws do not matter."""
    numbers = {"normal": -0.6, "uniform": 0.63} if mirrored else {"normal": 0.6, "uniform": 0.37}
    return lambda kind, shape: np.full(shape, numbers[kind], np.float32)


@dataclass
class SameDraws:
    file: File
    source: Original

    @functools.cached_property
    def _kinds(self) -> list[str | None]:
        nodes = [node for node in self.file.model.graph.all_nodes() if node.op_type in RANDOM_OPS]
        return [_KINDS.get(node.op_type) if node.graph is self.file.model.graph else None for node in nodes]

    @functools.cached_property
    def candidate(self) -> Candidate:
        model = self.file.model.clone()
        for index, node in enumerate([node for node in model.graph if node.op_type in RANDOM_OPS]):
            model.graph.inputs.append(given := ir.val(_NAME.format(index), ir.DataType.FLOAT, ir.Shape([None])))
            nodes = list(_from_input(node, given))
            ir.convenience.replace_nodes_and_values(model.graph, node, [node], nodes, node.outputs, nodes[-1].outputs)
        return Candidate.loading_late(model, self.file.runtime)

    @property
    def original(self) -> Original:
        return Original(_Fed(self.source))

    def observe(self, observation: Observation, source: Source) -> Observation | None:
        """The probe with draws from `source`, if the two sides make the same kinds of draws in the same order."""
        kinds: list[str] = []
        draws: Inputs = {}

        def draw(kind: str, shape: tuple[int, ...]) -> Array:
            array = np.asarray(source(kind, shape))
            draws[_NAME.format(len(kinds))] = array.reshape(-1)
            kinds.append(kind)
            return array.copy()

        outputs = None if None in self._kinds else self.source.with_draws(observation.inputs, draw)
        if outputs is None or kinds != self._kinds:
            return None
        return replace(observation, inputs={**observation.inputs, **draws}, outputs=outputs)


def _from_input(node: ir.Node, given: ir.Value) -> Iterator[ir.Node]:
    """Nodes that give what the random `node` would, from standard draws."""
    attributes, like = node.attributes, node.inputs[0] if node.inputs else None
    if _KINDS[node.op_type] == "normal":
        offset, scale = attributes.get_float("mean", 0.0), attributes.get_float("scale", 1.0)
    else:
        offset = attributes.get_float("low", 0.0)
        scale = attributes.get_float("high", 1.0) - offset
    dtype = attributes.get_int("dtype", int(like.dtype if like and like.dtype else ir.DataType.FLOAT))
    sizes = ir.tensor(np.array(attributes.get_ints("shape", []), np.int64))
    yield (shape := ir.node("Shape", [like]) if like else ir.node("Constant", [], {"value": sizes}))
    yield (result := ir.node("Reshape", [given, *shape.outputs]))
    for op_type, number in (("Mul", scale), ("Add", offset)):
        yield (constant := ir.node("Constant", [], {"value": ir.tensor(np.float32(number))}))
        yield (result := ir.node(op_type, [*result.outputs, *constant.outputs]))
    yield ir.node("Cast", result.outputs, {"to": dtype})


@dataclass(frozen=True)
class _Fed:
    """The original, as a model that takes its draws as inputs."""

    source: Original

    @property
    def description(self) -> str:
        return self.source.description

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        names = [name for index in range(len(inputs)) if (name := _NAME.format(index)) in inputs]
        draws, own = [inputs[name] for name in names], {name: inputs[name] for name in inputs if name not in names}
        outputs = self.source.with_draws(own, lambda _, shape: draws.pop(0).reshape(shape).copy())
        if outputs is None:
            raise RejectedInputError("it draws in another way on these inputs")
        return outputs

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return {}

    def close(self) -> None:
        pass
