"""Leaves out the values that the original itself does not define on a drawn probe. The user's own inputs are exempt."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array, is_float
from onnxport._model.errors import RejectedInputError
from onnxport._verify.judging.case import Case, Open
from onnxport._verify.judging.comparison import Comparison
from onnxport._verify.judging.layers import windows
from onnxport._verify.judging.scales import magnitudes, widened
from onnxport._verify.sides.layers import Layers
from onnxport._verify.sides.surgery import Part
from onnxport._verify.sides.traits import constant_of, downstream

_NAN = "the original makes NaN there"
_OVERFLOW = "the original overflows on an extreme probe"
_NARROW = "an extreme probe is beyond the range of the file's narrower floats"
_MAKING_NAN = frozenset(
    {"Acos", "Acosh", "Asin", "Atanh", "Div", "Exp", "Log", "LogSoftmax", "Mod", "Pow", "Reciprocal", "Softmax", "Sqrt"}
)
# Whether these pass a NaN on, drop it or rank it first is up to each kernel.
_ORDERING = frozenset(
    {"ArgMax", "ArgMin", "Clip", "GlobalMaxPool", "Hardmax", "Max", "MaxPool", "Min", "NonMaxSuppression", "PRelu"}
    | {"QuantizeLinear", "ReduceMax", "ReduceMin", "Relu", "Sign", "TopK", "Unique", "GridSample"}
)


def without_undefined_outputs(case: Case, comparison: Comparison) -> Comparison:
    expected = comparison.expected
    if case.observation.kind == "given" or comparison.misfit or not is_float(expected.dtype):
        return comparison
    values, largest = widened(expected), float(ml_dtypes.finfo(expected.dtype).max)
    nearly_infinite = largest / 4 if expected.dtype == np.float16 else largest**0.8
    if np.abs(values).max(initial=0) < nearly_infinite:
        return comparison
    if case.standard.extreme:
        # Values this large have likely overflowed on their way. The very largest are the fill values of masks.
        is_exploding = np.any((np.abs(values) >= nearly_infinite) & (np.abs(values) < largest / 2))
        overflowed = (np.isinf(values) | is_exploding) & comparison.wrong
        return comparison.leaving_out(_NAN, np.isnan(values)).leaving_out(_OVERFLOW, overflowed)
    return comparison if _writes_nan(_guide(case)) else comparison.leaving_out(_NAN, np.isnan(values))


def _guide(case: Case) -> ir.Model | None:
    """The original's own translation where there is one, since a wrong file must not excuse itself."""
    if case.original and case.original.translation:
        return case.original.translation
    return case.candidate.file.model if case.candidate.file else None


def _writes_nan(model: ir.Model | None) -> bool:
    """A NaN that stands in the model is meant, as a mark for a missing value."""
    operands = (value for node in (model.graph.all_nodes() if model else ()) for value in node.inputs)
    scalars = (tensor for tensor in map(constant_of, operands) if tensor is not None and tensor.size == 1)
    return any(tensor.dtype.is_floating_point() and np.isnan(tensor.numpy()).all() for tensor in scalars)


def undefined_steps(case: Case, differing: Open) -> Open:
    """Leaves out the outputs that follow from a step whose result is open."""
    reasons = undefined_outputs(case)
    return {index: each.leaving_out(reasons[index]) for index, each in differing.items() if index in reasons}


def undefined_outputs(case: Case) -> dict[int, str]:
    """For the position of each output that depends on an undefined step, what that step does."""
    model = _guide(case)
    if case.observation.kind == "given" or model is None or not (hazards := list(_hazards(model.graph))):
        return {}
    reasons: dict[int, str] = {}
    with contextlib.suppress(Exception):  # Without the evidence there is no excuse.
        values = _operands(case, model, [value for _, operands, _, _ in hazards for value in operands])
        for node, operands, occurs, reason in hazards:
            if occurs(node, *(values[value] for value in operands)):
                affected = downstream(model.graph, node.outputs)
                reasons |= {index: reason for index, value in enumerate(model.graph.outputs) if value in affected}
    return reasons


def _operands(case: Case, model: ir.Model, wanted: Sequence[ir.Value]) -> dict[ir.Value, Array]:
    """As the original has them, or as they follow from the nearest values that it has."""
    computed = {str(value.name): node for value in wanted if (node := value.producer())}
    values, cuts = dict(case.observation.inputs), []
    if case.original is not None:
        layers = Layers(model, case.original, case.observation.inputs)
        unmatched = [node for name, node in computed.items() if name not in layers.matched]
        values = layers.trace([*computed, *layers.upstream(unmatched)[1]])
        cuts = [name for name in values if name in layers.matched]
    if missing := [name for name in computed if name not in values]:
        values |= Part(model, missing, cuts).run(case.runtime, values)
    return {
        value: values[str(value.name)] if value.const_value is None else value.const_value.numpy() for value in wanted
    }


Hazard = tuple[ir.Node, Sequence[ir.Value], Callable[..., bool], str]


def _hazards(graph: ir.Graph) -> Iterator[Hazard]:
    makers = [value for node in graph if node.op_type in _MAKING_NAN for value in node.outputs]
    may_be_nan = downstream(graph, makers)
    for node in graph:
        operands = [value for value in node.inputs if value is not None]
        floats = [value for value in operands if value.dtype and value.dtype.is_floating_point()]
        if node.op_type in _ORDERING and not may_be_nan.isdisjoint(floats):
            yield node, floats, _has_nan, "the original ranks or clips a NaN of its own making"
        elif node.op_type == "Cast" and floats and ir.DataType(node.attributes["to"].as_int()).is_integer():
            yield node, floats, _overflows, "the original casts a float to an integer that cannot hold it"
        elif node.op_type in ("Div", "Mod") and not floats and constant_of(operands[1]) is None:
            yield node, operands[1:], _has_zero, "the original divides an integer by zero"
        elif node.op_type.startswith("Scatter") and node.attributes.get_string("reduction", "none") == "none":
            yield node, operands, _repeats, "the original writes different values to one place"


def _has_nan(_: ir.Node, *arrays: Array) -> bool:
    return any(np.isnan(array).any() for array in arrays)


def _has_zero(_: ir.Node, divisor: Array) -> bool:
    return not divisor.all()


def _overflows(node: ir.Node, array: Array) -> bool:
    limits, values = ml_dtypes.iinfo(ir.DataType(node.attributes["to"].as_int()).numpy()), array.astype(np.float64)
    return not np.all((values > limits.min - 1) & (values < limits.max + 1))


def _repeats(node: ir.Node, data: Array, indices: Array, updates: Array) -> bool:
    if node.op_type == "ScatterND":
        coordinates = list(np.moveaxis(indices, -1, 0))
    else:
        coordinates = list(np.indices(indices.shape))
        coordinates[node.attributes.get_int("axis", 0)] = indices
    places = np.ravel_multi_index(coordinates, data.shape[: len(coordinates)], mode="wrap").reshape(-1)
    if places.size < 2:
        return False
    order = np.argsort(places)
    rows, is_repeat = updates.reshape(places.size, -1)[order], np.diff(places[order]) == 0
    return bool((rows[1:] != rows[:-1])[is_repeat].any())


def narrow_range(case: Case, differing: Open) -> Open:
    """A file that is narrower on purpose cannot hold all that the original can."""
    if not case.standard.precision or not case.standard.extreme:
        return {}
    if case.layers is None:
        overflowed = {index: each for index, each in differing.items() if not np.isfinite(widened(each.actual)).all()}
        return {index: each.leaving_out(_NARROW) for index, each in overflowed.items()}
    limit = float(ml_dtypes.finfo(np.dtype(case.standard.precision)).max)
    with contextlib.suppress(RejectedInputError):
        for window in windows(case.layers, case.observation.sizes):
            for array in case.layers.trace(window).values():
                # Far beyond the limit lie the fill values of masks, which every probe has.
                if is_float(array.dtype) and limit < magnitudes(array).max(initial=0) < limit * 1e4:
                    return {index: each.leaving_out(_NARROW) for index, each in differing.items()}
    return {}
