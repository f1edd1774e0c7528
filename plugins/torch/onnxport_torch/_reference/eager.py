"""Runs the eager model: as it is, more precisely, or nudged."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from onnxport import RejectedInputError
from onnxport.plugin import Array, Autograd
from onnxport_torch._base.call import FlatModel, left_as_it_was
from onnxport_torch._base.private import tree_leaves
from onnxport_torch._base.running import Change, as_array, run_eagerly
from onnxport_torch._base.tensors import from_array, identity_of
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.programs import arguments_for
from onnxport_torch._capture.tracing import first_line

# A second copy of more weights than this, in float64, could exhaust the memory.
_MOST_PRECISE_WEIGHTS = 500_000_000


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


def _in_float64(tensor: torch.Tensor) -> torch.Tensor:
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64) if is_inexact else tensor.dtype, copy=True)


class EagerReference:
    def __init__(self, original: Original) -> None:
        self._original, self._seeds = original, itertools.count()

    @property
    def description(self) -> str:
        return f"PyTorch {torch.__version__}"

    def tensors(self, inputs: Mapping[str, Array]) -> list[torch.Tensor]:
        return [
            from_array(inputs[each.name], is_complex=each.example.is_complex()).to(each.example.device)
            for each in self._original.inputs
        ]

    def run_changed(self, tensors: Sequence[torch.Tensor], change: Change | None = None) -> list[Array]:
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
        return self.run_changed(self.tensors(inputs))

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        if sum(weight.numel() for weight in self._original.model.parameters()) > _MOST_PRECISE_WEIGHTS:
            return None
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return self.run_changed(list(map(_in_float64, self.tensors(inputs))), _in_float64)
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

        return self.run_changed(self.tensors(inputs), nudge)

    def autograd(self, wrt: Sequence[str]) -> Autograd:
        from onnxport_torch._reference.autograd import EagerAutograd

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

        arguments = arguments_for(original.program, self.tensors(inputs), weight)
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
                self.found[name] = as_array(leaf)
        return result
