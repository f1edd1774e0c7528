"""Every private name of torch's that the plugin uses. Any release may drop one, so no other file has any."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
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

# Modules.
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
