"""Runs each layer on the original's own intermediate values, so that no error is inherited."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxport._model.arrays import Array, Sizes, is_float
from onnxport._model.contracts import Runtime
from onnxport._model.sizes import dims_of, evaluate
from onnxport._targets.runtimes import ReferenceEvaluator
from onnxport._verify.judging.comparison import compare, relative_error
from onnxport._verify.judging.scales import magnitudes
from onnxport._verify.judging.tolerance import APPROXIMATION_SLACK, Noise, Standard
from onnxport._verify.sides.approximation import APPROXIMATED
from onnxport._verify.sides.candidate import one_line
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.nudging import epsilon, nudge
from onnxport._verify.sides.surgery import Part, values_by_name
from onnxport._verify.sides.traits import COMPARISONS, decides, random_values, with_bodies

logger = logging.getLogger("onnxport")

# Bounds memory: intermediate values are compared in windows of about this size.
WINDOW_BYTES = 256 << 20
_UNKNOWN_SIZE_BYTES, _UNKNOWN_COUNT = 8 << 20, 1 << 14
_RECURRENT = frozenset({"GRU", "LSTM", "RNN"})
_BLENDING = ("linear", "cubic")
_NOISE_RUNS, _LARGEST_GATED = 8, 1e4
_MOVING = frozenset(
    {"Cast", "Concat", "Constant", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
)


@dataclass(frozen=True)
class Measurement:
    name: str
    """Of the ONNX value."""
    layer: ir.Node
    own: float | None
    problem: str | None
    """How the layer fails when its inputs are the original's."""
    severity: float
    is_steady: bool
    """Whether it is right without the excuse that its own formula amplifies rounding."""


def measure_layers(layers: Layers, runtime: Runtime, standard: Standard, sizes: Sizes) -> Iterator[Measurement]:
    meter = _Meter(layers, runtime, standard)
    for window in windows(layers, sizes):
        logger.info("Comparing layer '%s' and those after it", window[0])
        part, values = layers.isolate([name for name in window if name in layers.matched])
        if names := [name for name in window if name in layers.matched]:
            yield from meter.measure(part, names, values)


def windows(layers: Layers, sizes: Sizes) -> Iterator[list[str]]:
    ours, random = values_by_name(layers.model.graph), random_values(layers.model.graph)
    largest_input = max((array.size for array in layers.inputs.values()), default=0)
    window: list[str] = []
    size = 0
    for name in [name for name in layers.matched if ours[name] not in random]:
        window.append(name)
        size += _bytes(ours[name], sizes, largest_input)
        if size >= WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window


def _bytes(value: ir.Value, sizes: Sizes, largest_input: int) -> int:
    if value.shape is None:
        return _UNKNOWN_SIZE_BYTES
    try:
        return 4 * math.prod(evaluate(dim, sizes) for dim in dims_of(value.shape))
    except (KeyError, AssertionError):
        # A detector has thousands of short lists whose lengths depend on the data, and each window costs a whole run.
        fixed = math.prod(dim for dim in value.shape if isinstance(dim, int))
        return min(4 * fixed * max(largest_input, _UNKNOWN_COUNT), _UNKNOWN_SIZE_BYTES)


def in_dtype_of(expected: Array, actual: Array, standard: Standard) -> Array:
    """A model that is narrower on purpose has narrower values inside."""
    is_narrowed = standard.precision == actual.dtype.name and is_float(expected.dtype)
    return actual.astype(expected.dtype) if is_narrowed else actual


class _Meter:
    def __init__(self, layers: Layers, runtime: Runtime, standard: Standard) -> None:
        self._layers, self._runtime, self._values = layers, runtime, values_by_name(layers.model.graph)
        self._standard = replace(standard, rtol=None, atol=None, decides=False, extreme=False)

    def _computing_ops(self, name: str) -> list[str]:
        producer = self._values[name].producer()
        nodes = self._layers.upstream([producer])[0] if producer else []
        return [inner.op_type for node in nodes for inner in with_bodies(node) if inner.op_type not in _MOVING]

    def _standard_of(self, name: str, values: Mapping[str, Array]) -> Standard:
        ops = self._computing_ops(name)
        if APPROXIMATED.isdisjoint(ops):
            return replace(self._standard, slack=self._standard.slack + self._of_positions(name, values))
        # A gate's absolute error is multiplied by what passes the gate.
        producer, is_gated = self._values[name].producer(), len(ops) > 1 or ops[0] in _RECURRENT
        sources = self._layers.upstream([producer])[1] if producer and is_gated else []
        gated = [values[each] for each in sources if each in values and is_float(values[each].dtype)]
        largest = max((float(magnitudes(each).max(initial=0)) for each in gated), default=1)
        return replace(self._standard, slack=APPROXIMATION_SLACK * min(max(largest, 1), _LARGEST_GATED))

    def _of_positions(self, name: str, values: Mapping[str, Array]) -> float:
        """Where to interpolate is rounded too, which lets an ulp of the side's worth of a large neighbour leak in."""
        producer = self._values[name].producer()
        nodes, sources = self._layers.upstream([producer]) if producer else ([], [])
        resizes = (inner for node in nodes for inner in with_bodies(node) if inner.op_type == "Resize")
        if not any(each.attributes.get_string("mode") in _BLENDING for each in resizes):
            return 0
        images = [values[each] for each in sources if each in values and is_float(values[each].dtype)]
        leaks = (max(each.shape[2:], default=0) * float(magnitudes(each).max(initial=0)) for each in images)
        return 4 * epsilon("float32") * max(leaks, default=0)  # Both sides round, and a neighbour may have either sign.

    def _run(self, part: Part, values: Mapping[str, Array], feeds: Mapping[str, Array]) -> dict[str, Array]:
        results = part.run(self._runtime, feeds)
        return {name: in_dtype_of(values[name], array, self._standard) for name, array in results.items()}

    def measure(self, part: Part, names: Sequence[str], values: Mapping[str, Array]) -> Iterator[Measurement]:
        layers = self._layers
        try:
            actual = self._run(part, values, values)
        except Exception as error:
            if len(names) == 1:
                problem = f"it does not run: {one_line(error)}"
                yield Measurement(names[0], layers.layer(names[0]), None, problem, math.inf, False)
                return
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                yield from self.measure(Part(layers.model, half, layers.matched), half, values)
            return
        errors = {name: relative_error(actual[name], values[name]) for name in names}
        suspects = [
            name for name in names if compare(name, actual[name], values[name], self._standard_of(name, values)).differs
        ]
        nudged = self._nudged([name for name in suspects if errors[name] is not None], values)
        for name in names:
            if name not in suspects:
                yield Measurement(name, layers.layer(name), errors[name], None, 0, True)
                continue
            got, want, standard = actual[name], values[name], self._standard_of(name, values)
            again = [run[name] for run in nudged if name in run and run[name].shape == got.shape]
            # A layer that amplifies an ulp in its input, as a normalisation of near-equal values does, is not at fault.
            result = compare(name, got, want, standard, Noise(own=again, trusted=True))
            # One op is as steady as its runtime makes it. Several may be a formula that loses digits needlessly.
            ops = self._computing_ops(name)
            # A comparison of the same values does not round at all.
            is_one_op = (len(ops) <= 1 and COMPARISONS.isdisjoint(ops)) or not _RECURRENT.isdisjoint(ops)
            is_steady = not compare(name, got, want, standard, Noise(own=again, trusted=is_one_op)).differs
            if not is_steady and not _RECURRENT.isdisjoint(ops):
                is_steady = self._is_right_with_exact_gates(name, values, standard)
            yield Measurement(name, layers.layer(name), errors[name], result.problem, result.severity, is_steady)

    def _is_right_with_exact_gates(self, name: str, values: Mapping[str, Array], standard: Standard) -> bool:
        """A recurrence amplifies its runtime's approximations at each step, where no nudge from outside reaches."""
        try:
            exact = Part(self._layers.model, [name], self._layers.matched).run(ReferenceEvaluator(), values)[name]
        except Exception:  # It lacks an op.
            return False
        return not compare(name, exact, values[name], standard).differs

    def _nudged(self, names: Sequence[str], values: Mapping[str, Array]) -> list[dict[str, Array]]:
        if not names:
            return []
        part = Part(self._layers.model, names, self._layers.matched)
        needed = {source: values[source] for source in part.sources.values()}
        is_smooth = not any(map(decides, part.model.graph))
        return [self._run(part, values, nudge(needed, 2 * seed, round_too=is_smooth)) for seed in range(_NOISE_RUNS)]
