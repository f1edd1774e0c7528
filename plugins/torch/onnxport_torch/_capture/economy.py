"""Spares torch.export the work that has no bearing on the captured graph. With dynamic sizes that is half of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from onnxport_torch._base import private
from onnxport_torch._stand_ins.tools.swapping import replaced

# Their results depend on the operands alone. That of a remainder also depends on what is known of their signs.
_ARITHMETIC = ("add", "sub", "mul", "int_floordiv", "sym_max", "sym_min", "eq", "ne", "lt", "le", "gt", "ge")


@contextlib.contextmanager
def sparing_work() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Two descriptions that nothing reads: of each condition for a log, and of each tensor's memory format.
        for name in (private.LOG_GUARD, private.DESCRIBE_TENSOR):
            stack.enter_context(replaced(*private.place_of(name), lambda *_, **__: None))
        for name in _ARITHMETIC:
            stack.enter_context(replaced(SymNode, name, _remembering(getattr(SymNode, name))))
        owner, name = private.place_of(private.CACHE_OUTPUT)
        stack.enter_context(replaced(owner, name, _rehearsing_once(getattr(owner, name))))
        yield


def _remembering(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Each op works out the same few sizes and strides again."""
    results: dict[tuple[Any, ...], dict[str, Any]] = {}

    def remembered(first: Any, second: Any) -> Any:
        is_plain = type(second) is SymNode and first.pytype is second.pytype is int and first.shape_env is not None
        if not is_plain or second.shape_env is None or get_proxy_mode():
            return compute(first, second)
        key = private.identity_of_size(first), private.identity_of_size(second)
        if (attributes := results.get(key)) is None:
            attributes = results[key] = vars(_simplified(compute(first, second)))
        # A new object each time, since the tracer tells sizes apart by identity.
        result = object.__new__(SymNode)
        vars(result).update(attributes)
        return result

    return remembered


def _simplified(node: Any) -> Any:
    """A size that is padded to a multiple of `step` becomes `step * count`, which torch can then divide by `step`."""
    total = node.expr
    for padding in total.args if total.is_Add else ():
        if _is_remainder(padding) and (step := padding.args[1]).is_Integer and step > 0:
            size, dividend = total - padding, padding.args[0]
            terms = (term.as_coeff_Mul()[1] for term in sympy.Add.make_args(dividend))
            inner = {each: each.args[0] for each in terms if _is_remainder(each, step)}
            if (left := sympy.expand(size + dividend.xreplace(inner))).is_Integer and not left % step:
                private.restate(node, step * private.floor_divide(size + step - 1, step))
                break
    return node


def _is_remainder(formula: Any, divisor: Any = None) -> bool:
    return type(formula).__name__ in ("Mod", "PythonMod") and divisor in (None, formula.args[1])


def _rehearsing_once(describe: Callable[..., Any]) -> Callable[..., Any]:
    """torch rebuilds each result that it caches, to see that it gets the same kind of tensor. Once a kind will do."""
    rehearsed: list[Any] = []
    _, rebuild = private.place_of(private.REBUILD_OUTPUT)

    def described(mode: Any, *args: Any) -> Any:
        output = args[-1]
        if not isinstance(output, torch.Tensor) or has_free_unbacked_symbols(output):
            return describe(mode, *args)
        if (kind := private.dispatch_keys(output)) in rehearsed:
            with replaced(mode, rebuild, lambda *_: output):
                return describe(mode, *args)
        description = describe(mode, *args)
        rehearsed.extend([kind] * (description.metadata is not None))
        return description

    return described
