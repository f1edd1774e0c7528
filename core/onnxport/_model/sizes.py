"""Arithmetic on sizes that are only known at run time.

A size is kept as a canonical polynomial, so equal sizes compare equal and `(h + 2) - 2` is `h` again.
`onnx_ir.SymbolicDim` alone does neither, has no minimum or maximum, and pays for sympy on each operation.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NoReturn, TypeAlias

import onnx_ir as ir

from onnxport._model.errors import UnsupportedError

UNKNOWN_PREFIX = "unknown_"
_unknown_numbers = itertools.count()


@dataclass(frozen=True, order=True)
class Atom:
    """A factor that cannot be expanded. A `size` is never negative; an `integer` may be."""

    text: str
    kind: Literal["size", "integer", "//", "max", "min"] = field(compare=False)
    operands: tuple[Dim, ...] = field(compare=False, default=())


Terms: TypeAlias = dict[tuple[Atom, ...], int]


class Size(ir.SymbolicDim):
    """An integer that depends on the inputs. It supports `+ - * // %`; results that are constant are plain ints."""

    def __init__(self, terms: Terms) -> None:
        super().__init__(_format(terms))
        self.terms = terms

    @staticmethod
    def named(name: str, *, signed: bool = False) -> Size:
        """The dynamic dimension called `name`."""
        return _of_atom(Atom(name, "integer" if signed else "size"))

    @staticmethod
    def unknown(*, signed: bool = False) -> Size:
        """A new size that equals no other."""
        return Size.named(f"{UNKNOWN_PREFIX}{next(_unknown_numbers)}", signed=signed)

    def __add__(self, other: Dim) -> Dim:  # type: ignore[override]
        if not isinstance(other, int | Size):
            return NotImplemented
        total = dict(self.terms)
        for factors, coefficient in terms_of(other).items():
            total[factors] = total.get(factors, 0) + coefficient
        return _of_terms(total)

    def __mul__(self, other: Dim) -> Dim:  # type: ignore[override]
        if not isinstance(other, int | Size):
            return NotImplemented
        total: Terms = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            factors = tuple(sorted(left + right))
            total[factors] = total.get(factors, 0) + a * b
        return _of_terms(total)

    def __radd__(self, other: int) -> Dim:  # type: ignore[override]
        return self.__add__(other)

    def __rmul__(self, other: int) -> Dim:  # type: ignore[override]
        return self.__mul__(other)

    def __neg__(self) -> Size:
        return Size({factors: -coefficient for factors, coefficient in self.terms.items()})

    def __sub__(self, other: Dim) -> Dim:  # type: ignore[override]
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: int) -> Dim:  # type: ignore[override]
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:  # type: ignore[override]
        return _floor_divide(self, other) if isinstance(other, int | Size) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:  # type: ignore[override]
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self

    def _refuse(self, *_: object) -> NoReturn:
        raise UnsupportedError(
            f"it needs a fixed size where the size is dynamic ({self}); give that dimension a fixed size"
        )

    # Deciding anything by a dynamic size while translating would bake one size into the file.
    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __truediv__ = __rtruediv__ = _refuse


Dim: TypeAlias = int | Size


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Size) else {(): dim}


def _of_terms(terms: Terms) -> Dim:
    terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    return Size(terms) if any(terms) else terms.get((), 0)


def _of_atom(atom: Atom) -> Size:
    return Size({(atom,): 1})


def atom_of(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, if it is just one."""
    match list(terms_of(dim).items()):
        case [((atom,), 1)]:
            return atom
    return None


def _format(terms: Terms) -> str:
    text = ""
    for factors, coefficient in sorted(terms.items(), key=lambda term: (not term[0], term[1] < 0, term[0])):
        parts = [] if abs(coefficient) == 1 and factors else [str(abs(coefficient))]
        bare = len(parts) + len(factors) == 1 and (bool(text) or coefficient > 0)
        parts += [f"({atom.text})" if atom.kind == "//" and not bare else atom.text for atom in factors]
        sign = (" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)
        text += sign + "*".join(parts)
    return text


def _quotient(numerator: Dim, divisor: Dim) -> Size:
    def operand(dim: Dim) -> str:
        atom = atom_of(dim)
        return str(dim) if isinstance(dim, int) or (atom and atom.kind != "//") else f"({dim})"

    return _of_atom(Atom(f"{operand(numerator)}//{operand(divisor)}", "//", (numerator, divisor)))


def _floor_divide(numerator: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Size):
        exact = _divide_exactly(numerator, divisor)
        return _quotient(numerator, divisor) if exact is None else exact
    if divisor < 0:
        return _floor_divide(-numerator, -divisor)
    whole: Terms = {}
    rest: Terms = {}
    for factors, coefficient in terms_of(numerator).items():
        if not factors:
            whole[()], rest[()] = divmod(coefficient, divisor)
        elif coefficient % divisor:
            rest[factors] = coefficient
        else:
            whole[factors] = coefficient // divisor
    offset = rest.pop((), 0)
    if not rest:
        return _of_terms(whole)
    common = math.gcd(divisor, *rest.values())
    variable = _of_terms({factors: coefficient // common for factors, coefficient in rest.items()})
    offset, divisor = offset // common, divisor // common
    inner = atom_of(variable)
    if inner and inner.kind == "//" and isinstance(inner_divisor := inner.operands[1], int):
        # Strided layers nest divisions; one division says the same.
        return _of_terms(whole) + (inner.operands[0] + offset * inner_divisor) // (inner_divisor * divisor)
    return _of_terms(whole) + _quotient(variable + offset, divisor)


def _divide_exactly(numerator: Dim, divisor: Size) -> Dim | None:
    """Polynomial long division, or None if something remains."""

    def leading(dim: Dim) -> tuple[tuple[Atom, ...], int]:
        return max(terms_of(dim).items(), key=lambda term: (len(term[0]), term[0]))

    divisor_factors, divisor_coefficient = leading(divisor)
    quotient: Dim = 0
    while numerator != 0:
        factors, coefficient = leading(numerator)
        if coefficient % divisor_coefficient or Counter(divisor_factors) - Counter(factors):
            return None
        left = tuple(sorted((Counter(factors) - Counter(divisor_factors)).elements()))
        step = _of_terms({left: coefficient // divisor_coefficient})
        quotient, numerator = quotient + step, numerator - step * divisor
    return quotient


def never_negative(dim: Dim) -> bool:
    """Whether `dim` is provably at least 0."""

    def atom_never_negative(atom: Atom) -> bool:
        combine = any if atom.kind == "max" else all
        return atom.kind != "integer" and combine(map(never_negative, atom.operands))

    return all(
        coefficient >= 0 and all(map(atom_never_negative, factors)) for factors, coefficient in terms_of(dim).items()
    )


def may_be_zero(dim: Dim | str) -> bool:
    """Whether the data, or clamping, can make `dim` zero. The inputs' own sizes are taken to be positive."""
    return dim == 0 or UNKNOWN_PREFIX in str(dim) or "max(" in str(dim)


def _extreme(kind: Literal["max", "min"], first: Dim, second: Dim) -> Dim:
    for larger, smaller in ((first, second), (second, first)):
        if never_negative(larger - smaller):
            return larger if kind == "max" else smaller
    operands = tuple(sorted((first, second), key=str))
    return _of_atom(Atom(f"{kind}({operands[0]}, {operands[1]})", kind, operands))


def maximum(first: Dim, second: Dim) -> Dim:
    """`max` for sizes that may be dynamic."""
    return _extreme("max", first, second)


def minimum(first: Dim, second: Dim) -> Dim:
    """`min` for sizes that may be dynamic."""
    return _extreme("min", first, second)


def product(dims: Iterable[Dim]) -> Dim:
    """`math.prod` for sizes that may be dynamic."""
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def ceil_divide(numerator: Dim, divisor: Dim) -> Dim:
    """Division by a positive size, rounded up."""
    return (numerator + divisor - 1) // divisor


def static(dim: Dim, what: str) -> int:
    """`dim` as an int; refuses the node if it is dynamic."""
    if isinstance(dim, Size):
        raise UnsupportedError(f"{what} must be a fixed size, but it is dynamic ({dim})")
    return dim


def symbols(dim: Dim) -> set[str]:
    """The names of the dimensions that `dim` depends on."""
    return {
        name
        for factors in terms_of(dim)
        for atom in factors
        for name in (set().union(*map(symbols, atom.operands)) if atom.operands else {atom.text})
    }


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `dim` at these sizes. Raises KeyError if one is missing."""

    def evaluate_atom(atom: Atom) -> int:
        if not atom.operands:
            return sizes[atom.text]
        first, second = (evaluate(operand, sizes) for operand in atom.operands)
        if atom.kind == "//":
            return first // second if second else 0
        return max(first, second) if atom.kind == "max" else min(first, second)

    return sum(coefficient * math.prod(map(evaluate_atom, factors)) for factors, coefficient in terms_of(dim).items())


def dims_of(shape: ir.Shape) -> tuple[Dim, ...]:
    """The dimensions of any shape, as ints and sizes."""
    return tuple(
        dim if isinstance(dim, int | Size) else Size.unknown() if dim.value is None else Size.named(dim.value)
        for dim in shape
    )
