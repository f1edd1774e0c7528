"""Division, powers and divisors that are exact on integers. Two operands have one dtype, and broadcast."""

from __future__ import annotations

from onnx_ir import DataType

from onnxport._translate.building.builder import Builder, Step
from onnxport._translate.building.value import Value
from onnxport.functions._elementwise import broadcast
from onnxport.functions._precision import at_least
from onnxport.functions._reductions import reduce_any


def fmod(op: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of `x`, as in C."""
    # ONNX Runtime takes integers through float64 for Mod's `fmod`, which rounds large ones.
    return op.Mod(x, y, fmod=1) if x.dtype.is_floating_point() else x - x / y * y


def _has_other_sign(op: Builder, rest: Value, divisor: Value) -> Value:
    return op.Sign(rest) * op.Sign(divisor) < 0


def remainder(op: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of `y`, as in Python."""
    if not x.dtype.is_floating_point():
        return op.Mod(x, y)
    rest = fmod(op, x, y)
    return op.Where(_has_other_sign(op, rest, y), rest + y, rest)


@at_least(DataType.FLOAT)
def floor_divide(op: Builder, x: Value, y: Value) -> Value:
    """`x // y` as in Python, where 1 // 0.1 is 9. A float divided by zero is `x / y`."""
    if not x.dtype.is_floating_point():
        truncated = x / y
        if not x.dtype.is_signed():
            return truncated
        # Subtracting the remainder before dividing would overflow near the ends of the range.
        return truncated - op.cast(~op.Equal(op.Mod(x, y), x - truncated * y), x.dtype)
    rest = fmod(op, x, y)
    quotient = op.Round((x - rest) / y) - op.cast(_has_other_sign(op, rest, y), x.dtype)
    return op.Where(op.Equal(y, 0), x / y, quotient)


def gcd(op: Builder, x: Value, y: Value) -> Value:
    """The greatest common divisor of integers, never negative."""

    def euclid(_index: Value, state: list[Value]) -> Step:
        larger, smaller = state
        done = op.Equal(smaller, 0)
        rest = op.Mod(larger, op.Where(done, 1, smaller))
        return Step([op.Where(done, larger, smaller), rest], keep_going=reduce_any(op, rest))

    return op.loop(euclid, broadcast(op, op.Abs(x), op.Abs(y)), condition=op.tensor(True))[0]


def lcm(op: Builder, x: Value, y: Value) -> Value:
    """The least common multiple of integers, never negative."""
    divisor = gcd(op, x, y)
    return op.Abs(x / op.Where(op.Equal(divisor, 0), 1, divisor) * y)


def integer_power(op: Builder, base: Value, exponent: Value | int) -> Value:
    """`base ** exponent` on integers, by squaring: it wraps on overflow, where Pow would round.

    A negative exponent gives 0, unless the base is 1 or -1.
    """
    if isinstance(exponent, int) and exponent >= 0:
        result = base if exponent else op.full(base.dims, 1, base.dtype)
        for bit in f"{exponent:b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result

    def square(_index: Value, state: list[Value]) -> Step:
        result, factor, bits = state
        left = bits / 2
        result = op.Where(op.Equal(left * 2, bits), result, result * factor)
        return Step([result, factor * factor, left], keep_going=reduce_any(op, left))

    base, exponent = broadcast(op, base, op.tensor(exponent, base.dtype))
    result = op.loop(square, [base * 0 + 1, base, exponent], condition=op.tensor(True))[0]
    return op.Where((exponent < 0) & ~op.Equal(op.Abs(base), 1), 0, result)
