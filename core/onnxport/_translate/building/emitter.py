"""Adds one ONNX node at a time, with its literals converted and its outputs typed."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.errors import InputError, UnsupportedError
from onnxport._model.facts import Facts, IndexRange, Requirement, origins
from onnxport._model.sizes import Dim, Size, never_negative
from onnxport._translate.building import schemas
from onnxport._translate.building.inference import Inference, small_constant
from onnxport._translate.building.rewrites import LOWERINGS
from onnxport._translate.building.scope import Scope
from onnxport._translate.building.shape_rules import RULES
from onnxport._translate.building.value import SMALL_CONSTANT, Operand, Value

if TYPE_CHECKING:
    from onnxport._translate.building.builder import Builder

# A longer formula helps no reader, and formulas of formulas grow without bound.
_LONGEST_FORMULA = 120
_INDEX_DTYPES = (DataType.INT32, DataType.INT64)


class Emitter:
    """The part of `Builder` that knows ONNX's schemas."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._scope = Scope()
        self._facts = Facts()
        self._initializers: list[ir.Value] = []
        self._layer = ""
        self._provenance: dict[str, str] = {}
        self._opset_shortfalls: list[str] = []
        self._constants: dict[object, Value] = {}
        self._name_counts: Counter[str] = Counter()
        self._source_names: set[str | None] = set()
        self._infer = Inference()

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        """`op.Conv(x, weight, strides=[2, 2])` adds that node and returns its first output."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.emit(op_type, *inputs, **attributes)[0]

    def emit(self, op_type: str, /, *inputs: Operand | None, outputs: int = 0, **attributes: Any) -> list[Value]:
        """Adds a node and returns all its outputs; `outputs` asks for optional or variadic ones.

        Write each op in the form of the newest opset: it is rewritten for older ones. A literal input takes the dtype
        that the schema ties it to, and a list of ints or sizes is an int64 tensor. An attribute of None is left out.
        A dtype that the schema lacks is computed in a wider one and cast back.
        """
        newest = schemas.signature(op_type, schemas.NEWEST_OPSET)
        if newest is None:
            raise ValueError(f"ONNX has no operator {op_type}")
        values = self._as_values(newest, inputs)
        attributes = {name: value for name, value in attributes.items() if value is not None}
        outputs = outputs or newest.schema.min_output
        if (lowering := LOWERINGS.get(op_type)) and self.opset < lowering.below:
            lowered = lowering(self, op_type, values, attributes, outputs)
            if lowered is not None:
                self._restore_shapes(lowered, op_type, values, attributes)
                return lowered
        return self._emit_as_written(op_type, values, attributes, outputs)

    def _restore_shapes(
        self, results: Sequence[Value], op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> None:
        """Gives the results of a lowering the shapes that the op has in the newest opset."""
        if op_type not in RULES or any(value is not None and value.shape is None for value in inputs):
            return
        for result, dims in zip(results, RULES[op_type](self, *inputs, **attributes), strict=False):
            if result.producer() is not None and result not in inputs:
                own = dims if result.shape is None else result.dims
                pairs = zip(own, dims, strict=True)
                self.declare(result, [old if isinstance(old, int) or new is None else new for old, new in pairs])

    def _emit_as_written(
        self, op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int = 1
    ) -> list[Value]:
        """Adds a node that is already in the form of the target opset."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        signature, attributes = self._fitting_signature(op_type, len(inputs), attributes)
        narrow = self._widen(signature, inputs)
        converted = [
            ir.convenience.convert_attribute(name, plain_attribute(value), signature.attribute_types[name])
            for name, value in attributes.items()
        ]
        ruled: Sequence[Sequence[Dim | None]] = ()
        if op_type in RULES and all(value is None or value.shape is not None for value in inputs):
            ruled = RULES[op_type](self, *inputs, **attributes)
        inferred = self._infer(signature, inputs, converted, outputs)
        results = self._append(op_type, inputs, converted, outputs)
        for result, (type_, dims), rule_dims in itertools.zip_longest(results, inferred, ruled[: len(results)]):
            result.type = type_
            if dims is not None and rule_dims is not None:
                pairs = zip(dims, rule_dims, strict=True)
                dims = [own if isinstance(own, int) or rule is None else rule for own, rule in pairs]
            if (known := rule_dims if dims is None else dims) is not None:
                self.declare(result, known)
        if op_type == "Shape" and inputs[0] is not None and inputs[0].shape is not None:
            results[0].contents = inputs[0].dims[attributes.get("start") : attributes.get("end")]
        return [
            self.cast(result, narrow.get(signature.output(index).variable, result.dtype))
            for index, result in enumerate(results)
        ]

    def _fitting_signature(
        self, op_type: str, input_count: int, attributes: dict[str, Any]
    ) -> tuple[schemas.Signature, dict[str, Any]]:
        """The oldest form, from the target opset on, that takes this call. A later one is noted as a shortfall."""
        newest = schemas.signature(op_type, schemas.NEWEST_OPSET)
        assert newest is not None
        for opset in range(self.opset, schemas.NEWEST_OPSET + 1):
            signature = schemas.signature(op_type, opset)
            if signature is None or input_count > signature.schema.max_input:
                continue
            absent = attributes.keys() - signature.attribute_types.keys()
            if all(name in newest.attribute_types and attributes[name] == newest.default(name) for name in absent):
                self._need_opset(opset, op_type)
                return signature, {name: value for name, value in attributes.items() if name not in absent}
        raise ValueError(f"{op_type} does not take {input_count} inputs and the attributes {sorted(attributes)}")

    def _need_opset(self, opset: int, feature: str) -> None:
        """Fails the export if the target is older, but only at the end, so that every such op gets named."""
        if self.opset < opset:
            self._opset_shortfalls.append(f"ONNX has {feature} only from opset {opset}, and the target is {self.opset}")

    def _as_values(self, signature: schemas.Signature, inputs: Sequence[Operand | None]) -> list[Value | None]:
        bound: dict[str, DataType] = {}
        for index, operand in enumerate(inputs):
            if isinstance(operand, Value):
                bound.setdefault(signature.input(index).variable, operand.dtype)
        values: list[Value | None] = []
        for index, operand in enumerate(inputs):
            if operand is not None and not isinstance(operand, Value):
                slot = signature.input(index)
                only = next(iter(slot.dtypes)) if len(slot.dtypes) == 1 else None
                operand = self._literal(operand, bound.get(slot.variable, only), signature.schema.name)
                bound.setdefault(slot.variable, operand.dtype)
            values.append(operand)
        return values

    def _literal(self, literal: Operand, dtype: DataType | None, op_type: str) -> Value:
        if dtype is not None and not dtype.is_floating_point() and not _has_sizes(literal):
            given = np.asarray(literal)
            if given.dtype.kind == "f" and not np.all(np.isfinite(given) & (given == np.trunc(given))):
                raise TypeError(f"{op_type} would round the literal {literal} to {dtype}")
        return self.tensor(literal, dtype)

    def _widen(self, signature: schemas.Signature, inputs: list[Value | None]) -> dict[str, DataType]:
        """Casts the inputs whose dtype the schema lacks, and returns their old dtypes by type variable."""
        narrow = {}
        for index, value in enumerate(inputs):
            slot = signature.input(index)
            if value is None or not isinstance(value.type, ir.TensorType) or value.dtype in slot.dtypes:
                continue
            wider = schemas.wider_dtype(value.dtype, slot.dtypes)
            if wider is None:
                raise UnsupportedError(f"ONNX's {signature.schema.name} takes no {value.dtype} in opset {self.opset}")
            narrow[slot.variable] = value.dtype
            inputs[index] = self.cast(value, wider)
        return narrow

    def _append(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
        domain: str = "",
    ) -> list[Value]:
        name = self._new_name(op_type)
        results = [self._new_value(f"{name}:{index}") for index in range(outputs)]
        node = ir.Node(domain, op_type, inputs, attributes, outputs=results, name=name)
        node.metadata_props.update(self._provenance)
        self._scope.nodes.append(node)
        return results

    def _new_name(self, kind: str) -> str:
        stem = f"{self._layer}/{kind}"
        while True:
            self._name_counts[stem] += 1
            name = stem if self._name_counts[stem] == 1 else f"{stem}_{self._name_counts[stem]}"
            if name not in self._source_names:
                return name

    def _new_value(self, name: str | None) -> Value:
        return Value(cast("Builder", self), name)

    def declare(self, value: Value, dims: Sequence[Dim | None]) -> Value:
        """States the shape of `value` where the translator knows more than inference; None is an unknown size."""
        sizes = [Size.unknown() if dim is None or len(str(dim)) > _LONGEST_FORMULA else dim for dim in dims]
        value.shape = ir.Shape(sizes)
        for axis, size in enumerate(sizes):
            if isinstance(size, Size):
                self._scope.measurable.setdefault(size, (value, axis))
        return value

    def tensor(self, data: Operand | ir.TensorProtocol, dtype: DataType | None = None) -> Value:
        """`data` as a tensor. Without `dtype`, Python floats become float32, and ints and sizes int64."""
        if isinstance(data, Value):
            return self.cast(data, data.dtype if dtype is None else dtype)
        if isinstance(data, Size):
            scalar = self.Squeeze(self._scope.sizes_tensor(self, (data,)), [0])
            scalar.contents = (data,)
            return self.tensor(scalar, dtype)
        if isinstance(data, list | tuple) and _has_sizes(data):
            return self.tensor(self._scope.sizes_tensor(self, tuple(data)), dtype)
        if not isinstance(data, int | float | list | tuple | range | np.ndarray | np.generic):
            return self.tensor(self._initializer(cast("ir.TensorProtocol", data), self._new_name("constant")), dtype)
        array = np.asarray(data)
        if dtype is None and not isinstance(data, np.ndarray | np.generic) and array.dtype.kind == "f":
            dtype = DataType.FLOAT if array.size else DataType.INT64
        if dtype is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                array = array.astype(dtype.numpy(), copy=False)
        if array.size > SMALL_CONSTANT:
            large = self._initializer(ir.Tensor(array), self._new_name("constant"))
            if isinstance(data, list | tuple) and array.ndim == 1 and large.dtype in _INDEX_DTYPES:
                large.contents = tuple(array.tolist())  # Such as the sizes of a split's parts, however many.
            return large
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self._initializer(ir.Tensor(array), self._new_name("constant"))
        return self._constants[key]

    def _initializer(self, tensor: ir.TensorProtocol, name: str | None) -> Value:
        value = self._new_value(name)
        value.const_value, value.dtype, value.shape = tensor, tensor.dtype, ir.Shape(tensor.shape.numpy())
        if tensor.dtype in _INDEX_DTYPES and len(tensor.shape) <= 1 and small_constant(value) is not None:
            value.contents = tuple(tensor.numpy().ravel().tolist())
        self._initializers.append(value)
        return value

    def cast(self, x: Value, dtype: DataType) -> Value:
        """`x` in `dtype`, with no node if it has it."""
        if x.dtype == dtype:
            return x
        constant = small_constant(x)
        return self.Cast(x, to=dtype) if constant is None else self.tensor(constant.numpy(), dtype)

    def require_equal(self, first: Dim, second: Dim, what: str) -> None:
        """Fails on fixed sizes that differ; for dynamic ones, records that this layer restricts them."""
        self._require(first - second, True, f"{what} must be equal, but are {first} and {second}")

    def require_at_least(self, size: Dim, least: Dim, what: str) -> None:
        """Like `require_equal`, for a lower bound."""
        self._require(size - least, False, f"{what} must be at least {least}, but is {size}")

    def _require(self, excess: Dim, exact: bool, text: str) -> None:
        if excess == 0 or (not exact and never_negative(excess)):
            return
        if isinstance(excess, int):
            raise InputError(text)
        requirement = Requirement(excess, exact, self._layer, text)
        # A branch or a loop's body may never run, and a lowered op states its requirements twice.
        if self._scope.parent is None and requirement not in self._facts.requirements[-8:]:
            self._facts.requirements.append(requirement)

    def expect_range(self, value: Value, low: Dim, high: Dim) -> None:
        """Says that `value` holds whole numbers from `low` to `high`, so that verification draws valid inputs."""
        self._facts.index_ranges += [IndexRange(origin.name, low, high) for origin in origins(value) if origin.name]

    def note(self, text: str) -> None:
        """Adds a line to the report, such as a known loss of precision."""
        self._facts.notes.append(text)


def _has_sizes(data: object) -> bool:
    return isinstance(data, Size) or (isinstance(data, list | tuple) and any(isinstance(item, Size) for item in data))


def plain_attribute(attribute: Any) -> Any:
    if isinstance(attribute, np.ndarray):
        return ir.Tensor(attribute)
    if isinstance(attribute, list | tuple | range):
        return [item.__index__() if isinstance(item, Size | np.integer | int) else item for item in attribute]
    return attribute.__index__() if isinstance(attribute, Size | np.integer | int) else attribute
