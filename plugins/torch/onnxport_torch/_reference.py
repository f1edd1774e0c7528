"""The eager model as the reference. What the capture froze therefore shows as a mismatch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from onnxport import RejectedInputError
from onnxport.plugin import Array, Autograd
from onnxport_torch._call import FlatModel, left_as_it_was
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.programs import arguments_for
from onnxport_torch._capture.tracing import first_line
from onnxport_torch._tensors import from_array, identity_of, to_array

# A second copy of more weights than this, in float64, could exhaust the memory.
_MOST_PRECISE_WEIGHTS = 500_000_000
Change = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Original:
    model: FlatModel
    inputs: Sequence[Input]
    program: ExportedProgram
    origins: Mapping[str, tuple[fx.Node, int]]
    """For each captured value, its node in `program` and its position among that node's results."""
    written: Sequence[torch.Tensor]
    """The weights that the model writes to."""
    weights: Mapping[str, torch.Tensor]
    """By their names in the captured graph."""


def run_eagerly(
    model: nn.Module, tensors: Sequence[torch.Tensor], change: Change | None = None, *, calls: int = 1
) -> list[Array]:
    """The results of the last of `calls` calls, on copies of inputs and buffers, with `change` made to each weight."""
    changed: dict[int, torch.Tensor] = {}
    with left_as_it_was(model):
        for module in model.modules():
            tables: list[dict[str, Any]] = [module._buffers, vars(module), *[module._parameters] * bool(change)]
            for table in tables:
                for name, tensor in table.items():
                    if isinstance(tensor, torch.Tensor):
                        if id(tensor) not in changed:
                            changed[id(tensor)] = (change or torch.clone)(tensor)
                        table[name] = changed[id(tensor)]
        for _ in range(calls):
            with torch.random.fork_rng(devices=[]):
                results = model(*(tensor.clone() for tensor in tensors))
        return list(map(_as_array, results))


def _as_array(result: Any) -> Array:
    dtype = torch.float64 if isinstance(result, float) else None
    return to_array(torch.as_tensor(result, dtype=dtype)).copy()


def _in_float64(tensor: torch.Tensor) -> torch.Tensor:
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64) if is_inexact else tensor.dtype, copy=True)


class EagerReference:
    def __init__(self, original: Original) -> None:
        self._original, self._seeds = original, itertools.count()

    @property
    def description(self) -> str:
        return f"PyTorch {torch.__version__}"

    def _tensors(self, inputs: Mapping[str, Array]) -> list[torch.Tensor]:
        return [
            from_array(inputs[each.name], is_complex=each.example.is_complex()).to(each.example.device)
            for each in self._original.inputs
        ]

    def _run(self, tensors: Sequence[torch.Tensor], change: Change | None = None) -> list[Array]:
        saved = [weight.detach().clone() for weight in self._original.written]
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(next(self._seeds))  # A random model draws anew on each run.
                return run_eagerly(self._original.model, tensors, change)
        except MemoryError:
            raise
        except Exception as error:
            raise RejectedInputError(first_line(error)) from error
        finally:
            for weight, data in zip(self._original.written, saved, strict=True):
                weight.detach().copy_(data)

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return self._run(self._tensors(inputs))

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        if sum(weight.numel() for weight in self._original.model.parameters()) > _MOST_PRECISE_WEIGHTS:
            return None
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return self._run(list(map(_in_float64, self._tensors(inputs))), _in_float64)
        except RejectedInputError:  # The model names a dtype somewhere.
            return None
        finally:
            torch.set_default_dtype(default)

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        generator = torch.Generator().manual_seed(seed)

        def nudge(weight: torch.Tensor) -> torch.Tensor:
            if not weight.is_floating_point() or weight.dtype.itemsize < 2:
                return weight.clone()
            up = torch.empty(weight.shape, dtype=torch.bool).random_(generator=generator).to(weight.device)
            moved = weight.nextafter(torch.where(up, torch.inf, -torch.inf).to(weight.dtype))
            # Whole numbers were never rounded, and may be masks or counts.
            return torch.where(weight == weight.round(), weight, moved)

        return self._run(self._tensors(inputs), nudge)

    def autograd(self, wrt: Sequence[str]) -> Autograd:
        from onnxport_torch._autograd import EagerAutograd

        return EagerAutograd(self._original, wrt)

    def trace(
        self, inputs: Mapping[str, Array], names: Sequence[str], replaced: Mapping[object, torch.Tensor] = {}
    ) -> dict[str, Array]:
        """Runs the captured ops one by one in torch, so a fault of the capture is told from one of a translation."""
        original = self._original
        recorder = _Recorder(original, names)
        written = set(map(id, original.written))

        def weight(_: str, data: torch.Tensor) -> torch.Tensor:
            return replaced.get(identity_of(data), data.clone() if id(data) in written else data)

        arguments = arguments_for(original.program, self._tensors(inputs), weight)
        # The captured ops may fail at sizes that the capture froze; what came before still helps.
        with left_as_it_was(original.model), contextlib.suppress(RuntimeError, AssertionError, IndexError):
            recorder.run(*arguments, enable_io_processing=False)
        return recorder.found

    def close(self) -> None:
        pass


class _Recorder(fx.Interpreter):
    def __init__(self, original: Original, names: Sequence[str]) -> None:
        super().__init__(original.program.graph_module)
        self.found: dict[str, Array] = {}
        self._wanted: dict[fx.Node, list[tuple[str, int]]] = {}
        for name in names:
            if name in original.origins:
                node, position = original.origins[name]
                self._wanted.setdefault(node, []).append((name, position))

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        for name, position in self._wanted.get(n, ()):
            if (leaf := tree_leaves(result)[position]) is not None:
                self.found[name] = _as_array(leaf)
        return result
