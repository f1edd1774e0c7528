"""Every private name of torch's that the plugin uses. Any release may drop one, so no other file has any."""

from __future__ import annotations

import contextlib
import copy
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
allow_tf32_in_cudnn = _find("torch._C._set_cudnn_allow_tf32")
"""The public switch raises once `torch.backends.disable_global_flags` has been called, as torch's test tools do."""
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
    try:
        return _attribute("ShapeEnv._maybe_evaluate_static")(env)(formula) if formula.free_symbols else formula
    except AssertionError:  # torch stumbles over an `and` or an `or` of which a part turns out to be constant.
        if not formula.is_Boolean or formula.is_Relational:
            raise
    whole = formula.func(*(each if (known := decided(env, each)) is None else known for each in formula.args))
    return None if whole.free_symbols else whole


def learn(env: Any, fact: Any) -> None:
    _attribute("ShapeEnv._maybe_guard_rel")(env)(fact)
    with contextlib.suppress(AssertionError):  # As in `decided`.
        env.axioms.update(env.get_implications(env.simplify(fact)))
    env._version_counter += 1


def ends_a_vmap(target: object) -> bool:
    return target is _find("torch._functorch.predispatch._remove_batch_dim")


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
    answers = "_cached_evaluate_expr" if hasattr(env, "_cached_evaluate_expr") else "_inner_evaluate_expr"
    for name in ("_maybe_guard_rel", answers, "guard_or_defer_runtime_assert"):
        _attribute(f"ShapeEnv.{name}")(env).cache_clear()
    env._version_counter += 1
    if hasattr(env, "_var_to_range_version_counter"):  # Newer releases put in a number for a symbol with one value.
        env._var_to_range_version_counter += 1
        env._replacements_version_counter += 1


# Work of torch's that a capture can do without.
LOG_GUARD = "torch.fx.experimental.symbolic_shapes.ShapeEnv._log_guard"
DESCRIBE_TENSOR = "torch.fx.experimental.proxy_tensor._extract_tensor_metadata"
CACHE_OUTPUT = "torch._subclasses.fake_tensor.FakeTensorMode._get_output_info_for_cache_entry"
REBUILD_OUTPUT = "torch._subclasses.fake_tensor.FakeTensorMode._output_from_cache_entry"
dispatch_keys = _find("torch._C._dispatch_key_set")


def restate(node: Any, formula: Any) -> None:
    """Gives a new `SymNode` another formula for the same number."""
    node._expr, node._expr_cache, node._optimized_summation = formula, None, False


floor_divide = _find("torch.utils._sympy.functions.FloorDiv")


def identity_of_size(node: Any) -> tuple[Any, ...]:
    """Equal for two `SymNode`s on which arithmetic gives the same."""
    return node._expr, node._hint, node.shape_env, node.shape_env._replacements_version_counter


FakeTensor = _find("torch._subclasses.fake_tensor.FakeTensor")
take_for_granted = _find("torch._check")
_as_meta = _find("torch._subclasses.fake_tensor.in_kernel_invocation_manager")


def state_of_knowledge(fake: Any) -> tuple[Any, int]:
    """It changes whenever the capture learns something of the sizes."""
    env = fake.fake_mode.shape_env
    return env, 0 if env is None else env._version_counter


def new_fake(mode: Any, shape: Any, strides: Any, offset: Any, dtype: Any, device: Any, base: Any) -> Any:
    """A stand-in tensor, in the memory of `base` if there is one."""

    def own(size: Any) -> Any:  # The tracer tells sizes apart by identity.
        return torch.SymInt(copy.copy(size.node)) if isinstance(size, torch.SymInt) else size  # type: ignore[no-untyped-call]

    shape, strides = list(map(own, shape)), list(map(own, strides))
    storage = None if base is None else base.untyped_storage()
    unguarded = contextlib.nullcontext() if mode.shape_env is None else mode.shape_env.suppress_guards()
    with _as_meta(mode), unguarded:
        if storage is None:
            empty = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        else:
            empty = torch.empty(0, dtype=dtype, device="meta").set_(storage, own(offset), shape, strides)
    return FakeTensor(mode, empty, device)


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


# What the stand-ins need. Few models do, so these are looked up on first use.
def _late(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _find(name)(*args, **kwargs)


def place_of(name: str) -> tuple[Any, str]:
    """The owner and the attribute that one of the names below stands for."""
    _find(name)
    owner, _, attribute = name.rpartition(".")
    return _find(owner), attribute


DETECT_CAUSAL_MASK = "torch.nn.modules.transformer._detect_is_causal_mask"
VALIDATE_SAMPLE = "torch.distributions.Distribution._validate_sample"
EXPORT_FLAG = "torch.onnx._internal.torchscript_exporter._globals._InternalGlobals.in_onnx_export"
CALL_SCRIPT_METHOD = "torch._C.ScriptMethod.__call__"
PACK, UNPACK = "_pack_padded_sequence", "_pad_packed_sequence"

check_size = _late("torch._check")
is_batched = _late("torch._C._functorch.is_batchedtensor")
is_fake = _late("torch._subclasses.fake_tensor.is_fake")
SPARSE_PARTS = ("indices", "values", "_indices", "_values")
kernel_for = _late("torch.library.get_kernel")
key_set = _late("torch._C.DispatchKeySet")
load_script = _late("torch.jit._serialization.load")  # The newest releases have no `torch.jit.load`.
new_script_graph = _late("torch._C.Graph")
new_symbolic_context = _late("torch.onnx._internal.torchscript_exporter.jit_utils.GraphContext")
inline_calls = _late("torch._C._jit_pass_inline")
parse_schema = _late("torch._C.parse_schema")


@contextlib.contextmanager
def without_tracing_of_functions() -> Iterator[None]:
    """Takes away the mode that records `torch.func`'s transforms and autograd's switches as nodes."""
    overrides, tracing = (
        _find("torch.overrides"),
        _find("torch.fx.experimental.proxy_tensor.PreDispatchTorchFunctionMode"),
    )
    modes = _attribute("overrides._get_current_function_mode_stack")(overrides)()
    with contextlib.ExitStack() as stack:
        for _ in modes:
            stack.enter_context(_attribute("overrides._pop_mode_temporarily")(overrides)())
        for mode in modes:
            if not isinstance(mode, tracing):
                stack.enter_context(mode)
        yield


def torch_numpy() -> Any:
    """numpy's interface, written with torch's ops."""
    return _find("torch._numpy")


def python_kernel_keys(op: Any) -> list[str]:
    """The dispatch keys for which `op` has a kernel in Python."""
    prefix = f"{op.name().replace('::', '/')}/"
    return [each.removeprefix(prefix) for each in _find("torch.library._impls") if each.startswith(prefix)]


def custom_op_body(op: Any) -> Callable[..., Any] | None:
    """The function that `torch.library.custom_op` runs on the CPU."""
    definition = _find("torch._library.custom_ops.OPDEFS").get(op.name())
    bodies = _attribute("CustomOpDef._backend_fns")(definition) if definition else {}
    return bodies.get("cpu") or (_attribute("CustomOpDef._init_fn")(definition) if None in bodies else None)


def has_shapes(op: Any) -> bool:
    """Whether torch can work out the shapes of the op's results without data."""
    return bool(_find("torch._library.utils.has_fake_kernel")(op))


def dispatch_key(name: str) -> Any:
    return _find(f"torch._C.DispatchKey.{name}")


def is_script_module(item: object) -> bool:
    """Whether it is the object in C++ behind a scripted module."""
    return isinstance(item, _find("torch._C.ScriptModule"))


def packed_cell_parts(cell: Any) -> tuple[str, list[Any], list[float], list[int], list[Any]]:
    """What a quantised recurrent layer saves: its kind, tensors, floats, integers and packed linear layers."""
    state: tuple[str, list[Any], list[float], list[int], list[Any]] = cell.__getstate__()[0]
    return state


per_tensor_quantised = _late("torch._make_per_tensor_quantized_tensor")
scan = _late("torch.ops.higher_order.scan")


def script_method(owner: Any, name: str) -> Any:
    return _attribute("ScriptObject._get_method")(owner)(name)
