"""The builder of an import, in which each ONNX op that a translator writes is translated in turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from onnxport._commands.importing.calls import NEWEST_FORM, Call
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.sizes import Dim
from onnxport._optimise.evaluation import RANDOM, evaluator
from onnxport._translate.building import schemas
from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.emitter import plain_attribute
from onnxport._translate.building.value import SMALL_CONSTANT, Operand, Value

MOST_STEPS = 10_000
MOST_FOLDED_BYTES = 8 << 30


class ImportBuilder(Builder):
    """`given` holds values of the model's inputs on which shapes may depend."""

    translate: Callable[[Call], list[Any]]

    def __init__(self, domain: str, given: Mapping[str, Array]) -> None:
        # The oldest opset makes the core's rewrites go all the way down to simple ops.
        super().__init__(schemas.OLDEST_OPSET, [domain])
        self._given = given
        self._relied_on: dict[str, Array] = {}
        self._origins: dict[Value, tuple[Call, Sequence[ir.Value], int]] = {}
        self._folded_bytes = 0

    def emit(self, op_type: str, /, *inputs: Operand | None, outputs: int = 0, **attributes: Any) -> list[Value]:
        signature = schemas.signature(op_type, NEWEST_FORM)
        if signature is None:
            raise ValueError(f"ONNX has no operator {op_type}")
        values = self._as_values(signature, inputs)
        narrow = self._widen(signature, values)
        attributes = {name: plain_attribute(value) for name, value in attributes.items() if value is not None}
        results = self.translate(Call(op_type, values, attributes, [True] * (outputs or signature.schema.min_output)))
        return [
            self.cast(result, narrow.get(signature.output(index).variable, result.dtype))
            for index, result in enumerate(results)
        ]

    def loop(
        self,
        body: Callable[[Value, list[Value]], Step],
        state: Sequence[Value],
        *,
        count: Dim | Value | None = None,
        condition: Value | None = None,
        reshapes_state: bool = False,
    ) -> list[Value]:
        """Unrolled, so the number of passes must follow from constants."""
        limit = math.inf if count is None else self._known(self.tensor(count), "its number of passes").item()
        passes: list[Sequence[Value]] = []
        while len(passes) < limit and (condition is None or self._known(condition, "its condition").item()):
            if (limit if condition is None else len(passes) + 1) > MOST_STEPS:
                raise UnsupportedError(f"it runs more than {MOST_STEPS:,} times, the limit for unrolling a loop")
            step = body(self.tensor(len(passes)), list(state))
            state, condition = step.state, step.keep_going
            passes.append(step.collected)
        stacks = ([self.Unsqueeze(item, [0]) for item in items] for items in zip(*passes, strict=True))
        return [*state, *(self.Concat(*items, axis=0) for items in stacks)]

    def _expected(self, call: Call) -> list[ir.Value]:
        """The dtype of each output, and its shape if ONNX's inference fixes that."""
        signature = schemas.signature(call.op_type, NEWEST_FORM)
        assert signature is not None
        try:
            inferred = self._infer(signature, call.inputs, _attributes(call), len(call.outputs))
        except (onnx.checker.ValidationError, ValueError, TypeError) as error:
            raise InputError(str(error).splitlines()[0]) from None
        shapes = [None if dims is None or None in dims else ir.Shape(dims) for _, dims in inferred]
        if any(dim < 0 for shape in shapes if shape is not None for dim in shape.numpy()):
            raise InputError(f"its input is too small, since its result would have the shape {shapes[0]}")
        return [ir.Value(type=type_, shape=shape) for (type_, _), shape in zip(inferred, shapes, strict=True)]

    def _computed(self, call: Call, arrays: Sequence[Array | None], expected: Sequence[ir.Value]) -> list[Array] | None:
        """The results on constants, or None if they cannot be had here."""
        if call.op_type in RANDOM:
            return None
        shapes = [None if value.shape is None else value.shape.numpy() for value in expected]
        for value, shape in zip(expected, shapes, strict=True):
            self._folded_bytes += math.prod(shape or ()) * (value.dtype or ir.DataType.FLOAT).numpy().itemsize
        if self._folded_bytes > MOST_FOLDED_BYTES:
            raise InputError(
                f"the model computes more than {MOST_FOLDED_BYTES >> 30} GiB of constants, "
                "which is the limit for an import"
            )
        inputs = [value and ir.Value(type=value.type, shape=value.shape) for value in call.inputs]
        outputs = [ir.Value(type=value.type) for value in expected]
        node = ir.Node("", call.op_type, inputs, _attributes(call), outputs=outputs)
        try:
            results = evaluator(node, schemas.NEWEST_OPSET, shapes)(arrays)
        except MemoryError:
            raise
        except Exception:  # ONNX Runtime lacks the op or its dtype. A translator may still have it.
            return None
        pairs = zip(results, expected, strict=True)
        return results if all(value.dtype and result.dtype == value.dtype.numpy() for result, value in pairs) else None

    def _remember(self, call: Call, expected: Sequence[ir.Value], results: Sequence[Any], first_node: int) -> None:
        """The op that made a value is noted last, over the steps that a translator took, some in its own ops."""
        made = set(self._scope.nodes[first_node:]) if self._given else ()
        for index, result in enumerate(results if self._given else ()):
            producer = result and result.producer()
            if producer in made or (producer and result not in self._origins and result not in call.inputs):
                self._origins[result] = call, expected, index

    def _known(self, value: Value, what: str) -> Array:
        """The elements of a value that decides a shape. Where it is also data, it stays a run-time value."""
        arrays: dict[Value, Array] = {}
        pending = [value]
        while pending:
            last = pending[-1]
            array = last.array
            if last in self._origins:
                call, expected, index = self._origins[last]
                if missing := [each for each in call.inputs if each is not None and each not in arrays]:
                    pending += missing
                    continue
                results = self._computed(call, [arrays.get(each) for each in call.inputs], expected)
                array = None if results is None else results[index]
            elif array is None and last.producer() is None:
                array = self._given.get(str(last.name))
                if array is not None and (array.ndim > 1 or array.size > SMALL_CONSTANT):
                    array = None
                if array is not None:
                    self._relied_on[str(last.name)] = array
            if array is None:
                raise UnsupportedError(f"{what} is only known at run time, and an import needs fixed shapes")
            arrays[pending.pop()] = array
        return arrays[value]


def _attributes(call: Call) -> list[ir.Attr]:
    signature = schemas.signature(call.op_type, NEWEST_FORM)
    types = signature.attribute_types if signature else {}
    if unknown := call.attributes.keys() - types.keys():
        raise UnsupportedError(f"its attribute '{min(unknown)}' is not supported")
    return [ir.convenience.convert_attribute(name, value, types[name]) for name, value in call.attributes.items()]
