"""A model and one call to it, as a function from a flat list of tensors to another."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from onnxport import InputError, UnsupportedError
from onnxport.plugin import Array
from onnxport_torch._base.devices import full_precision
from onnxport_torch._base.memory import Contents, Memory, Place
from onnxport_torch._base.process import LOCK
from onnxport_torch._base.tensors import to_array
from onnxport_torch._base.trees import NUMBERS, Path, leaves, map_tree, name_of

# The attribute of `FlatModel` that holds the user's modules, and so starts their paths.
WRAPPED = "_wrapped"


@dataclass(frozen=True)
class Arguments:
    """The arguments of a call. Its tensors are the graph's inputs, and all else is fixed."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def tensors(self) -> list[torch.Tensor]:
        return [tensor for _, tensor in leaves((self.args, self.kwargs))]

    def holding(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        remaining = iter(tensors)
        return Arguments(*map_tree(lambda _, __: next(remaining), (self.args, self.kwargs)))


def _signature_from(schema: Any, *, is_method: bool) -> inspect.Signature:
    def parameter(argument: Any) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY if argument.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        return inspect.Parameter(re.sub(r"\W|^(?=\d)", "_", argument.name), kind, default=default)

    return inspect.Signature(list(map(parameter, schema.arguments[is_method:])))


def signature_of(model: Any) -> inspect.Signature:
    function = getattr(model, "forward", model) if isinstance(model, nn.Module) else model
    try:
        if isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):
            return _signature_from(function.schema, is_method=isinstance(function, torch.ScriptMethod))
        return inspect.signature(function)
    except ValueError:  # torch's built-in functions have none.
        return inspect.signature(lambda *input, **kwargs: None)


def by_parameter(model: Any, arguments: Arguments) -> dict[str, Any]:
    """The arguments by the model's names for them, positional ones first."""
    signature = signature_of(model)
    try:
        signature.bind(*arguments.args, **arguments.kwargs)
    except TypeError as error:
        parameters = ", ".join(signature.parameters)
        raise InputError(f"the inputs do not fit the model, which takes ({parameters}): {error}") from None
    return {**signature.bind_partial(*arguments.args).arguments, **arguments.kwargs}


def _modules_of(function: Any) -> dict[str, nn.Module]:
    """The modules that a function is seen to use."""
    found: dict[str, Any] = {"self": getattr(function, "__self__", None)}
    if isinstance(function, functools.partial):
        found |= _modules_of(function.func) | function.keywords
        found |= {f"argument{index}": item for index, item in enumerate(function.args)}
    elif inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # A variable of the closure is not set yet.
            variables = inspect.getclosurevars(function)
            found |= {**variables.globals, **variables.nonlocals}
    usable = {name: item for name, item in found.items() if isinstance(item, nn.Module)}
    return {name + "_" * hasattr(nn.ModuleDict, name): item for name, item in usable.items()}


@dataclass
class Findings:
    """What the last call showed."""

    output_paths: Sequence[Path] = ()
    changed: Sequence[str] = ()
    """What it changed in the model's memory, if it was being captured."""
    set_up: Sequence[tuple[Place, Contents]] = ()
    """What a first call stored, if the model was captured after one."""
    caller: Callable[..., Any] | None = None
    needs_autograd: bool = False
    """Whether it takes a gradient, and relies on its caller to leave autograd on."""


class _DataAsDetach(torch.overrides.TorchFunctionMode):
    """torch.export loses track of a tensor that goes through `.data`, and ignores an assignment to it."""

    def __torch_function__(self, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__self__", None) is torch.Tensor.data:
            tensor, *assigned = args
            if not assigned:
                return tensor.detach()
            if (tensor.shape, tensor.dtype) != (assigned[0].shape, assigned[0].dtype):
                raise UnsupportedError("the model sets .data to another shape or dtype; make a new tensor instead")
            return tensor.detach().copy_(assigned[0])
        return function(*args, **kwargs or {})


class FlatModel(nn.Module):
    """Spares torch the containers that it cannot flatten, and gives a function's modules their names."""

    def __init__(self, model: Callable[..., Any], arguments: Arguments) -> None:
        super().__init__()
        wrapped = model if isinstance(model, nn.Module) else nn.ModuleDict(_modules_of(model))
        self.add_module(WRAPPED, wrapped)
        self.training = False
        findings = Findings()

        # A closure, because torch.export inspects and restores the attributes of a module.
        def call(tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
            given = arguments.holding(tensors)
            run = functools.partial(findings.caller, model, tensors) if findings.caller else model
            with torch.enable_grad() if findings.needs_autograd else contextlib.nullcontext():
                results = leaves(run(*given.args, **given.kwargs), (torch.Tensor, *NUMBERS))
            findings.output_paths = [path for path, _ in results]
            return tuple(result for _, result in results)

        self.call = call
        constants = map_tree(lambda *_: torch.empty(0, 0), (arguments.args, arguments.kwargs))
        self.findings: Callable[[], Findings] = lambda: findings
        self.search_memory: Callable[[], Memory] = lambda: Memory(model, wrapped, constants)
        self.memory = functools.cache(self.search_memory)

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        if not torch.compiler.is_exporting():
            return self.call(tensors)
        before = self.memory().read()
        with _DataAsDetach():
            results = self.call(tensors)
        self.findings().changed = self.memory().changes(before)
        return results

    @contextlib.contextmanager
    def called_through(self, caller: Callable[..., Any]) -> Iterator[None]:
        """For the time, `caller(model, tensors, *args, **kwargs)` runs in place of the model."""
        self.findings().caller = caller
        try:
            yield
        finally:
            self.findings().caller = None

    def is_training(self) -> bool:
        return any(getattr(each, "training", False) for each in self.modules() if not isinstance(each, nn.ModuleDict))


def flatten_inputs(model: Any, example: Arguments) -> Callable[..., list[Array]]:
    """A function from a call like the model's, or from one array per input, to those arrays."""
    paths = [path for path, _ in leaves(by_parameter(model, example))]
    signature = signature_of(model)

    def flatten(*args: Any, **kwargs: Any) -> list[Array]:
        kinds = (torch.Tensor, type(to_array(torch.empty(0))))
        found = leaves(args, kinds)
        if kwargs:
            with contextlib.suppress(TypeError):
                by_path = dict(leaves({**signature.bind_partial(*args).arguments, **kwargs}, kinds))
                found = [(path, by_path[path]) for path in paths if path in by_path]
        if len(found) != len(paths):
            raise InputError(
                f"the model takes {len(paths)} tensors: {', '.join(map(name_of, paths))}; give one for each"
            )
        return [to_array(leaf) if torch.is_tensor(leaf) else leaf for _, leaf in found]

    return flatten


@contextlib.contextmanager
def left_as_it_was(model: nn.Module, *, shared: bool = True) -> Iterator[None]:
    """Runs a model for inference, and then restores its memory and the random generator.

    Without `shared`, globals, classes and closures keep their changes.
    """
    with LOCK:
        memory = model.memory() if isinstance(model, FlatModel) else Memory(model)
        random_state, fused = torch.get_rng_state(), torch.backends.mha.get_fastpath_enabled()
        # The fused path of nn.Transformer zeroes padded positions, but only under no_grad.
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            # TorchScript would change its kernels after the first calls.
            with (
                memory.restored(shared=shared),
                torch.no_grad(),
                full_precision(),
                torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
            ):
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fused)
            torch.set_rng_state(random_state)
