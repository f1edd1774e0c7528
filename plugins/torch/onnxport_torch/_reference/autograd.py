"""The gradients that torch itself gives for the eager model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch

from onnxport import NotVerifiedError
from onnxport.plugin import Array
from onnxport_torch._base.running import Change, as_array
from onnxport_torch._base.tensors import from_array, identity_of
from onnxport_torch._reference.original import Original


class _Runner(Protocol):
    def tensors(self, inputs: Mapping[str, Array]) -> list[torch.Tensor]: ...

    def running(self, change: Change) -> AbstractContextManager[None]: ...

    def trace(
        self, inputs: Mapping[str, Array], names: Sequence[str], replaced: Mapping[object, torch.Tensor]
    ) -> dict[str, Array]: ...


def _gradients(
    outputs: Sequence[torch.Tensor], leaves: Sequence[torch.Tensor], seeds: Sequence[Array | None]
) -> list[torch.Tensor]:
    pairs = [
        (output, from_array(seed, is_complex=output.is_complex()).to(output.device))
        for output, seed in zip(outputs, seeds, strict=True)
        if seed is not None and getattr(output, "requires_grad", False)
    ]
    if not pairs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    ends, given = zip(*pairs, strict=True)
    return [each.to_dense() for each in torch.autograd.grad(ends, leaves, given, materialize_grads=True)]


class EagerAutograd:
    def __init__(self, original: Original, wrt: Sequence[str], runner: _Runner) -> None:
        self._original, self._wrt, self._runner = original, wrt, runner

    def _given_weights(self, inputs: Mapping[str, Array]) -> dict[str, torch.Tensor]:
        own = self._original.weights
        return {
            name: from_array(inputs[name], is_complex=own[name].is_complex()).to(own[name].device)
            for name in self._wrt
            if name in own
        }

    def run(self, inputs: Mapping[str, Array], output_gradients: Sequence[Array | None]) -> list[Array]:
        original, weights = self._original, self._given_weights(inputs)
        names = {identity_of(original.weights[name]): name for name in weights}
        unplaced = set(weights)

        def replaced(tensor: torch.Tensor) -> torch.Tensor:
            if (name := names.get(identity_of(tensor))) is None:
                return tensor.clone()
            unplaced.discard(name)
            return weights[name]

        tensors = {
            each.name: tensor for each, tensor in zip(original.inputs, self._runner.tensors(inputs), strict=True)
        }
        leaves = [(tensors | weights)[name].requires_grad_() for name in self._wrt]
        with self._runner.running(replaced), torch.enable_grad():
            outputs = original.model(*(each.clone() for each in tensors.values()))
            gradients = list(map(as_array, _gradients(outputs, leaves, output_gradients)))
        if unplaced:
            raise NotVerifiedError(f"'{min(unplaced)}' belongs to no module, so autograd cannot be run on it")
        return gradients

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        given = {identity_of(self._original.weights[name]): data for name, data in self._given_weights(inputs).items()}
        return self._runner.trace(inputs, names, given)
