"""Values that follow from the weights alone. Python may read them, since they are the same on every run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from onnxport_torch._base import private
from onnxport_torch._flow.places.refusal import RefusalError
from onnxport_torch._flow.recording.lists import SYMBOLIC

# A value that Python reads is a flag or a count, and not a whole layer's work.
_LONGEST_CHAIN = 16


def tensors_of(model: nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(model.named_parameters(remove_duplicate=False)), **dict(model.named_buffers(remove_duplicate=False))}


class Derived:
    """How to compute the real tensor behind a stand-in."""

    def __init__(self, fake: torch.Tensor, compute: Callable[[], Any], sources: list[Derived], name: str = "") -> None:
        self.fake, self.compute, self.sources, self.name = fake, compute, sources, name
        self.depth: int = 1 + max((each.depth for each in sources), default=0)
        self._writes = private.writes_so_far(fake)
        self._aliases: list[Derived] = []
        """Those that share its memory. One from `.data` counts its writes apart."""
        for earlier in self.lineage():
            earlier._aliases += [self] * (earlier.fake.untyped_storage() is fake.untyped_storage())

    def lineage(self) -> list[Derived]:
        return [self, *dict.fromkeys(each for source in self.sources for each in source.lineage())]

    def is_unchanged(self) -> bool:
        sharing = (alias for each in self.lineage() for alias in each._aliases)
        return all(private.writes_so_far(each.fake) == each._writes for each in sharing)


class Weights:
    def __init__(self, real: dict[str, torch.Tensor], fake: dict[str, torch.Tensor]) -> None:
        self._known = {
            id(fake[name]): Derived(fake[name], real[name].detach, [], name)
            for name in real.keys() & fake
            if real[name].layout == torch.strided
        }
        self._read: list[Derived] = []

    def follow(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        if (
            not isinstance(result, torch.Tensor)
            or id(result) in self._known
            or not args
            or id(args[0]) not in self._known
        ):
            return
        given, layout = private.tree_flatten((args, kwargs))
        sources = [self._known.get(id(each)) for each in given if isinstance(each, (torch.Tensor, *SYMBOLIC))]
        known = [each for each in sources if each is not None and each.depth < _LONGEST_CHAIN]
        if len(known) == len(sources) and result.layout == torch.strided:
            self._known[id(result)] = Derived(result, functools.partial(self._compute, function, given, layout), known)

    def _compute(self, function: Any, given: list[Any], layout: Any) -> Any:
        real = [self._known[id(each)].compute() if isinstance(each, torch.Tensor) else each for each in given]
        args, kwargs = layout.unflatten(real)
        return function(*args, **kwargs)

    def value_of(self, tensor: torch.Tensor, read: Callable[[torch.Tensor], Any]) -> Any:
        """`read(tensor)`, or `NotImplemented` if that depends on more than the weights."""
        if (derived := self._known.get(id(tensor))) is None or not derived.is_unchanged():
            return NotImplemented
        with private.outside_the_capture(), torch.random.fork_rng(devices=[]):
            state = torch.get_rng_state()
            value = read(derived.compute())
            if not torch.equal(state, torch.get_rng_state()):
                return NotImplemented
        self._read.append(derived)
        return value

    def refuse_changes(self) -> None:
        """What was read must not be written afterwards, or the next pass or call would read another value."""
        for derived in (each for each in self._read if not each.is_unchanged()):
            name = next(each.name for each in derived.lineage() if each.name).partition(".")[2]
            raise RefusalError(
                f"a model that reads '{name}' in Python and then changes it",
                "if that only happens in the first call, run the model once before exporting it",
            )
