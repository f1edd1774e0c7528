"""The networks of a pipeline, each as a function from tensors by name to tensors by name. The names are optimum's."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution

from onnxport import UnsupportedError

Tensors = dict[str, torch.Tensor]
_OF_THE_VAE = {"decode": ("vae_decoder", "latent_sample"), "encode": ("vae_encoder", "sample")}
_ENCODED = {"latent_dist": "latent_parameters", "latents": "latent_sample", "latent": "latent_sample"}


@dataclass(frozen=True)
class Part:
    component: str
    """The pipeline's name for the module."""
    module: torch.nn.Module
    method: str

    @property
    def folder(self) -> str:
        return _OF_THE_VAE[self.method][0] if self.method in _OF_THE_VAE else self.component

    @property
    def path(self) -> str:
        return f"{self.folder}/model.onnx"

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments by name, without those that do not change what is computed."""
        names = inspect.signature(getattr(self.module, self.method)).parameters
        given = dict(zip(names, args, strict=False)) | dict(kwargs)
        return {
            name: each for name, each in given.items() if name not in ("generator", "return_dict") and each is not None
        }

    def inputs(self, arguments: Mapping[str, Any]) -> Tensors:
        """The tensors among the arguments, also those in a dict, in the dtypes that the file takes."""
        found: Tensors = {}
        for name, each in arguments.items():
            for key, leaf in each.items() if isinstance(each, dict) else [(name, each)]:
                if key == "timestep":  # Schedulers differ in whether it is whole.
                    found[key] = torch.as_tensor(leaf).to(self._dtype if _is_half(leaf) else torch.float32)
                elif isinstance(leaf, torch.Tensor):
                    found[self._input_name(key)] = leaf.to(self._dtype) if self.method in _OF_THE_VAE else leaf
                elif isinstance(leaf, list | tuple) and any(map(torch.is_tensor, leaf)):
                    raise UnsupportedError(
                        f"the pipeline gives '{self.component}' a list as '{key}', which optimum cannot pass"
                    )
        return found

    def settings(self, arguments: Mapping[str, Any]) -> str:
        """All of a call but the values of its tensors. One graph serves only calls that agree in this."""
        return repr(self.with_inputs(arguments, dict.fromkeys(self.inputs(arguments), ...)))

    def with_inputs(self, arguments: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self.with_inputs(each, inputs) if isinstance(each, dict) else inputs.get(self._input_name(name), each)
            for name, each in arguments.items()
        }

    def run(self, arguments: Mapping[str, Any]) -> Any:
        method = self.module if self.method == "forward" else getattr(self.module, self.method)
        return method(**arguments)

    def outputs(self, returned: Any, first_input: str) -> Tensors:
        found: Tensors = {}
        for field, value in self._fields(returned).items():
            name = self._output_name(field, first_input)
            if isinstance(value, tuple | list):
                found |= {f"{name}.{index}": each for index, each in enumerate(value)}
            else:
                found[name] = value.parameters if isinstance(value, DiagonalGaussianDistribution) else value
        return found

    def like(self, returned: Any, first_input: str, outputs: Tensors) -> Any:
        """The reverse of `outputs`."""
        fields: dict[str, Any] = {}
        for field, value in self._fields(returned).items():
            name = self._output_name(field, first_input)
            if isinstance(value, tuple | list):
                fields[field] = tuple(outputs[f"{name}.{index}"] for index in range(len(value)))
            else:
                is_distribution = isinstance(value, DiagonalGaussianDistribution)
                fields[field] = DiagonalGaussianDistribution(outputs[name]) if is_distribution else outputs[name]
        return type(returned)(**fields)

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.module.parameters()).dtype

    def _fields(self, returned: Any) -> dict[str, Any]:
        if not dataclasses.is_dataclass(returned):
            raise UnsupportedError(
                f"'{self.component}' returns a {type(returned).__name__}, whose results have no names"
            )
        values = {field.name: getattr(returned, field.name) for field in dataclasses.fields(returned)}
        return {name: each for name, each in values.items() if each is not None}

    def _input_name(self, argument: str) -> str:
        is_first = self.method in _OF_THE_VAE and argument in ("z", "x")
        return _OF_THE_VAE[self.method][1] if is_first else argument

    def _output_name(self, field: str, first_input: str) -> str:
        if self.method == "forward":
            return f"out_{first_input}" if field == "sample" else field
        return _ENCODED.get(field, field)


def _is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def parts_of(pipeline: Any) -> list[Part]:
    parts = []
    for name in pipeline.components:
        if isinstance(module := getattr(pipeline, name), torch.nn.Module):
            parts += [Part(name, module, method) for method in (_OF_THE_VAE if name == "vae" else ["forward"])]
    return parts


class Graph(torch.nn.Module):
    """A part as it is captured."""

    def __init__(self, part: Part, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self._part = part.module, part
        self._names = list(part.inputs(arguments))
        self._arguments = part.with_inputs(arguments, dict.fromkeys(self._names))
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        part = dataclasses.replace(self._part, module=self.model)
        returned = part.run(part.with_inputs(self._arguments, dict(zip(self._names, tensors, strict=True))))
        return tuple(part.outputs(returned, self._names[0]).values())
