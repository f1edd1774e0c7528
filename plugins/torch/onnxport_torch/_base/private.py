"""Every private name of torch's that the plugin uses. Any release may drop one, so no other file has any."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import torch

from onnxport import PluginError

_TESTED_WITH = "2.13"


def _lacking(name: str) -> PluginError:
    return PluginError(
        f"torch {torch.__version__} has no '{name}', which onnxport needs; upgrade onnxport, "
        f"or use the torch that it was tested with: pip install 'torch=={_TESTED_WITH}.*'"
    )


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise _lacking(name) from None


def _attribute(name: str) -> Callable[[Any], Any]:
    """Reads the attribute that `name` gives as `Class.attribute`."""
    attribute = name.rpartition(".")[2]

    def read(owner: Any) -> Any:
        try:
            return getattr(owner, attribute)
        except AttributeError:
            raise _lacking(name) from None

    return read


# Nested containers.
PYTREE_CLASSES = _find("torch.utils._pytree.SUPPORTED_NODES")
tree_flatten: Callable[..., tuple[list[Any], Any]] = _find("torch.utils._pytree.tree_flatten")
tree_leaves: Callable[..., list[Any]] = _find("torch.utils._pytree.tree_leaves")

# Ops.
DECOMPOSITIONS = _find("torch._decomp.decomposition_table")
DisableTorchFunction = _find("torch._C.DisableTorchFunction")
HigherOrderOperator = _find("torch._ops.HigherOrderOperator")
OpOverload = _find("torch._ops.OpOverload")
TorchDispatchMode = _find("torch.utils._python_dispatch.TorchDispatchMode")
SET_GRAD_ENABLED = _find("torch._C._set_grad_enabled")
TO_COPY = _find("torch.ops.aten._to_copy.default")
overload_name = _attribute("OpOverload._overloadname")
schema_of = _attribute("OpOverload._schema")


def can_decompose(op: Any) -> bool:
    return bool(_attribute("OpOverload._can_decompose")(op)())


# Sizes.
SHAPE_CONFIG = _find("torch.fx.experimental._config")
first_formula = _attribute("SymNode._expr")
"""The formula that a size had before torch found it equal to another."""
SourceLocation = _find("torch._guards.SLoc")
writes_so_far = _attribute("Tensor._version")
COMPILER_CONFIG = _find("torch._dynamo.config")
active_fake_mode: Callable[[], Any] = _find("torch._guards.detect_fake_mode")
_SHAPE_ENV_METHODS = {"evaluate": "evaluate_expr", "replace": "_set_replacement"}


@contextlib.contextmanager
def overriding(env: Any, **stand_ins: Callable[..., Any]) -> Iterator[None]:
    """Changes how one `ShapeEnv` answers a question, or replaces a symbol. Each stand-in gets torch's method first."""
    names = [_SHAPE_ENV_METHODS[name] for name in stand_ins]
    for name, stand_in in zip(names, stand_ins.values(), strict=True):
        setattr(env, name, functools.partial(stand_in, _attribute(f"ShapeEnv.{name}")(env)))
    # Or torch would name the stand-ins as the place of each condition.
    skipped = _find("torch.fx.experimental.symbolic_shapes.uninteresting_files")()
    files = {each.__code__.co_filename for each in stand_ins.values()} - skipped
    skipped |= files
    try:
        yield
    finally:
        skipped -= files
        for name in names:
            delattr(env, name)


def decided(env: Any, formula: Any) -> Any:
    """The value of `formula` if it follows from what a `ShapeEnv` knows, else None."""
    return _attribute("ShapeEnv._maybe_evaluate_static")(env)(formula) if formula.free_symbols else formula


def learn(env: Any, fact: Any) -> None:
    _attribute("ShapeEnv._maybe_guard_rel")(env)(fact)
    env.axioms.update(env.get_implications(env.simplify(fact)))
    env._version_counter += 1


def forget_constant(tensor: Any) -> None:
    """Stops a capture from computing with the value that a tensor made from a literal started with."""
    if getattr(tensor, "constant", None) is not None:
        tensor.fake_mode.fake_tensor_converter.invalidate_constant_aliases(tensor.constant)
    tracer = _find("torch.fx.experimental.proxy_tensor.get_proxy_mode")().tracer
    if (tracked := tracer.tensor_tracker.get(tensor)) is not None:
        tracked.constant = None


@contextlib.contextmanager
def outside_the_capture() -> Iterator[None]:
    with DisableTorchFunction(), _find("torch.utils._python_dispatch._disable_current_modes")():
        yield


def forget_conclusions(env: Any) -> None:
    """Empties the caches of a `ShapeEnv` that has been made to forget facts."""
    for name in ("_maybe_guard_rel", "_inner_evaluate_expr", "guard_or_defer_runtime_assert"):
        _attribute(f"ShapeEnv.{name}")(env).cache_clear()
    env._version_counter += 1


# Modules.
MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
"""The attributes that every module has."""
RECURRENT_FUNCTIONS = _find("torch._VF")
"""Where `nn.LSTM` and its kin look up their kernels."""
RECURRENT_WEIGHTS = ("_flat_weights", "_flat_weight_refs")
"""The attributes in which they list their parameters once more."""
buffer_table = _attribute("Module._buffers")
parameter_table = _attribute("Module._parameters")


def uncompiled(model: Any) -> Any:
    """What `torch.compile` wraps, or else `model` itself."""
    return getattr(model, "_orig_mod", model)


# TorchScript.
_script_members = _find("torch._C._jit_debug_module_iterators")


def script_attributes(module: torch.jit.ScriptModule) -> dict[str, Any]:
    """The weights and other attributes of a compiled module, which Python does not hold."""
    members = _script_members(_attribute("ScriptModule._c")(module))
    children = dict(members["named_children"])
    return {name: value for name, value in members["named_attributes"] if name not in children}
