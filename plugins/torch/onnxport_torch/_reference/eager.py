"""Runs the eager model: as it is, more precisely, nudged, or on given draws."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from onnxport import PluginError, RejectedInputError
from onnxport.plugin import Array, Autograd
from onnxport_torch._base.call import left_as_it_was
from onnxport_torch._base.process import LOCK
from onnxport_torch._base.running import Change, exchange_weights, results_of, weight_slots
from onnxport_torch._base.tensors import from_array, identity_of
from onnxport_torch._base.watching import Handler, Watching, writes_undone
from onnxport_torch._capture.preconditions import check_preconditions, has_preconditions
from onnxport_torch._capture.programs import arguments_for
from onnxport_torch._capture.tracing import first_line
from onnxport_torch._reference import noise
from onnxport_torch._reference.autograd import EagerAutograd
from onnxport_torch._reference.draws import Draw, GivenDraws
from onnxport_torch._reference.original import Original
from onnxport_torch._reference.recorder import Recorder, wanted_from

_LARGEST_COPIED_BUFFER = 2**16


def _spare_buffer(tensor: torch.Tensor) -> torch.Tensor:
    """On a path that the capture did not take, the model may write to a buffer after all."""
    is_kept = isinstance(tensor, torch.nn.Parameter) or tensor.numel() > _LARGEST_COPIED_BUFFER
    return tensor if is_kept else tensor.clone()


class EagerReference:
    def __init__(self, original: Original) -> None:
        self._original, self._seeds = original, itertools.count()
        # Watching each op takes time, so it is left out where the capture shows that there is nothing to see.
        self._checks = original.program is None or has_preconditions(original.program.graph_module)
        self._writes = original.program is None or bool(original.written)

    @property
    def description(self) -> str:
        return f"PyTorch {torch.__version__}"

    def tensors(self, inputs: Mapping[str, Array]) -> list[torch.Tensor]:
        return [
            from_array(inputs[each.name], is_complex=each.example.is_complex()).to(each.example.device)
            for each in self._original.inputs
        ]

    @contextlib.contextmanager
    def running(self, change: Change | None = None, handler: Handler | None = None) -> Iterator[None]:
        """For a call to the model, with `change` made to each weight and `handler` in front of each op."""
        model = self._original.model
        try:
            with contextlib.ExitStack() as stack:
                # A plain call may count in the user's globals, but no cache there may keep what a changed one made.
                stack.enter_context(left_as_it_was(model, shared=bool(change or handler)))
                for place, contents in model.findings().set_up:
                    place.write(contents)
                torch.default_generator.manual_seed(next(self._seeds))  # A random model draws anew on each run.
                exchange_weights(model, lambda weight: _spare_buffer(weight) if change is None else change(weight))
                if self._writes:
                    stack.enter_context(writes_undone([*model.memory().tensors, *self._written()]))
                for each in filter(None, (check_preconditions if self._checks else None, handler)):
                    stack.enter_context(Watching(each))
                yield
        except (MemoryError, PluginError, RejectedInputError):
            raise
        except Exception as error:
            raise RejectedInputError(first_line(error)) from error

    def _written(self) -> list[tuple[str, torch.Tensor]]:
        return [("", weight) for weight in self._original.written]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        tensors = self.tensors(inputs)
        with self.running():
            return results_of(self._original.model, tensors)

    def _copying(self, change: Change, budget: int) -> tuple[Change, list[torch.Tensor]]:
        """`change` for the smallest weights only, and the weights that it leaves."""
        with LOCK:
            slots = [weight for _, _, weight in weight_slots(self._original.model)]
        small = noise.smallest(slots, budget)
        others = [weight for _, weight in self._original.model.memory().tensors if id(weight) not in small]
        return lambda weight: change(weight.clone()) if id(weight) in small else weight, others

    def run_precise(self, inputs: Mapping[str, Array]) -> list[Array] | None:
        change, _ = self._copying(noise.widened, noise.MOST_WIDENED)
        try:
            tensors = list(map(noise.widened, self.tensors(inputs)))
            with self.running(change, noise.in_float64):
                return results_of(self._original.model, tensors)
        except RejectedInputError:  # The model insists on a dtype somewhere.
            return None

    def run_nudged(self, inputs: Mapping[str, Array], seed: int) -> list[Array]:
        change, large = self._copying(lambda weight: nudger.nudged(weight), noise.MOST_NUDGED)
        nudger: noise.Nudger = noise.Nudger(seed, large)
        tensors = self.tensors(inputs)
        with self.running(change, nudger if nudger.large else None):
            return results_of(self._original.model, tensors)

    def run_with_draws(self, inputs: Mapping[str, Array], draw: Draw) -> list[Array] | None:
        """None if the model also draws in a way that `draw` cannot stand in for."""
        draws, tensors = GivenDraws(draw), self.tensors(inputs)
        try:
            with self.running(handler=draws):
                state = torch.get_rng_state()
                results = results_of(self._original.model, tensors)
                return None if draws.missed or not torch.equal(state, torch.get_rng_state()) else results
        finally:
            if draws.failure is not None:
                raise draws.failure

    def autograd(self, wrt: Sequence[str]) -> Autograd:
        return EagerAutograd(self._original, wrt, self)

    def trace(
        self, inputs: Mapping[str, Array], names: Sequence[str], replaced: Mapping[object, torch.Tensor] = {}
    ) -> dict[str, Array]:
        """Runs the captured ops one by one in torch, so a fault of the capture is told from one of a translation."""
        original = self._original
        if original.program is None:
            return {}
        found: dict[str, Array] = {}
        recorder = Recorder(original.program.graph_module, wanted_from(original.origins, names), found)
        written = set(map(id, original.written))

        def weight(_: str, data: torch.Tensor) -> torch.Tensor:
            return replaced.get(identity_of(data), data.clone() if id(data) in written else data)

        checks: Any = Watching(check_preconditions) if self._checks else contextlib.nullcontext()
        # The captured ops may fail at sizes that the capture froze; what came before still helps.
        failures = contextlib.suppress(RuntimeError, AssertionError, IndexError, RejectedInputError)
        with left_as_it_was(original.model, shared=False):
            arguments = arguments_for(original.program, self.tensors(inputs), weight)
            with failures, checks:
                recorder.run(*arguments, enable_io_processing=False)
        return found

    def close(self) -> None:
        pass
