"""GELU that a model spells out. ONNX Runtime fuses SiLU, and a bias in front of GELU, when it loads a file."""

from __future__ import annotations

import contextlib
import math

import onnx_ir as ir
from onnx_ir import DataType

from onnxport._fuse.arithmetic import factors
from onnxport._fuse.base.dialect import Dialect
from onnxport._fuse.base.reading import NoMatch, expect, made_by, scalar, with_scalar
from onnxport._model.contracts import PassContext
from onnxport._optimise.editing import only_user, operand, same_shape, source_of, standard_nodes, substitute

_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)
# Constants count as equal if they differ by no more than their rounding to float32.
_ROUNDING = 2e-7
_MOST_PRODUCTS = 3


def fuse_activations(model: ir.Model, context: PassContext) -> None:
    if not Dialect.of(model, context.target).has_standard("Gelu"):
        return
    for node in list(standard_nodes(model.graph)):
        if node.op_type in ("Erf", "Tanh") and node.graph is not None and node.outputs[0].dtype == DataType.FLOAT:
            with contextlib.suppress(NoMatch):
                _fuse_gelu(node)


def _is(number: float, wanted: float) -> bool:
    return math.isclose(number, wanted, rel_tol=_ROUNDING)


def _fuse_gelu(curve: ir.Node) -> None:
    """x * (1 + curve) / 2, multiplied in any order."""
    shifted = only_user(curve.outputs[0])
    if shifted is None or shifted.op_type != "Add" or with_scalar(shifted) != (curve.outputs[0], 1):
        raise NoMatch
    x = _argument(curve)
    last = shifted
    for _ in range(_MOST_PRODUCTS):
        user = only_user(last.outputs[0])
        if user is None:
            raise NoMatch
        last = user
        number, others = factors(last.outputs[0], x)
        if _is(number, 0.5) and len(others) == 2 and set(others) == {x, shifted.outputs[0]}:
            expect(same_shape(x, last.outputs[0]))
            substitute(last, "Gelu", [x], {"approximate": "tanh" if curve.op_type == "Tanh" else "none"})
            return


def _argument(curve: ir.Node) -> ir.Value:
    """The x of erf(x / sqrt 2), or of tanh(sqrt(2 / pi) * (x + 0.044715 x^3))."""
    if curve.op_type == "Erf":
        scaled = made_by(curve.inputs[0], "Div", "Mul")
        candidates = [each for each in scaled.inputs if each is not None and each.const_value is None]
    else:
        sums = [node for each in factors(operand(curve))[1] if (node := source_of(each, "Add"))]
        candidates = [
            each for node in sums for side in (0, 1) for each in (operand(node, side), *factors(operand(node, side))[1])
        ]
    for x in dict.fromkeys(candidates):
        found = _polynomial(operand(curve), x)
        wanted = {1: math.sqrt(0.5)} if curve.op_type == "Erf" else {1: _SLOPE, 3: _SLOPE * _CUBIC}
        if (
            found is not None
            and found.keys() == wanted.keys()
            and all(_is(found[power], wanted[power]) for power in wanted)
        ):
            return x
    raise NoMatch


def _polynomial(value: ir.Value, x: ir.Value) -> dict[int, float] | None:
    """The coefficient of each power, for a product of powers of `x` and at most one sum of two such products."""
    number, others = factors(value, x)
    power, rest = sum(each is x for each in others), [each for each in others if each is not x]
    if not rest:
        return {power: number}
    add = source_of(rest[0], "Add")
    if len(rest) > 1 or add is None:
        return None
    found: dict[int, float] = {}
    for side in (0, 1):
        constant = scalar(add.inputs[side])
        coefficient, parts = factors(operand(add, side), x) if constant is None else (constant, [])
        if any(each is not x for each in parts):
            return None
        found[power + len(parts)] = found.get(power + len(parts), 0) + number * coefficient
    return found
