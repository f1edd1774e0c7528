"""The gradients that torch itself gives for the eager model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import nn

from onnxport import NotVerifiedError
from onnxport.plugin import Array
from onnxport_torch._base.call import FlatModel
from onnxport_torch._base.tensors import from_array, identity_of
from onnxport_torch._reference.eager import EagerReference, Original


class _Backward(nn.Module):
    """Gives gradients where `model` gives outputs. `wrt` holds the position of an input, or a weight in `model`."""

    def __init__(self, model: nn.Module, wrt: Sequence[int | torch.Tensor], seeds: Sequence[Array | None]) -> None:
        super().__init__()
        self.model, self.wrt, self.seeds = model, wrt, seeds

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        leaves = [(inputs[each] if isinstance(each, int) else each).requires_grad_() for each in self.wrt]
        with torch.enable_grad():
            outputs = self.model(*(each.clone() for each in inputs))
            pairs = [
                (output, from_array(seed, is_complex=output.is_complex()).to(output.device))
                for output, seed in zip(outputs, self.seeds, strict=True)
                if seed is not None and getattr(output, "requires_grad", False)
            ]
            if not pairs:
                return [torch.zeros_like(leaf) for leaf in leaves]
            ends, seeds = zip(*pairs, strict=True)
            return [each.to_dense() for each in torch.autograd.grad(ends, leaves, seeds, materialize_grads=True)]


class EagerAutograd:
    def __init__(self, original: Original, wrt: Sequence[str]) -> None:
        self._original, self._wrt, self._reference = original, wrt, EagerReference(original)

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

        positions = {each.name: index for index, each in enumerate(original.inputs)}
        backward = _Backward(original.model, [(positions | weights)[name] for name in self._wrt], output_gradients)
        reference = EagerReference(dataclasses.replace(original, model=cast("FlatModel", backward)))
        gradients = reference.run_changed(reference.tensors(inputs), replaced)
        if unplaced:
            raise NotVerifiedError(f"'{min(unplaced)}' belongs to no module, so autograd cannot be run on it")
        return gradients

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        given = {identity_of(self._original.weights[name]): data for name, data in self._given_weights(inputs).items()}
        return self._reference.trace(inputs, names, given)
