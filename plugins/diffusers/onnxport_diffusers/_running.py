"""Runs a pipeline on prompts, with something else in the place of each of its networks."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxport import InputError
from onnxport.plugin import Array
from onnxport_diffusers._loading import explaining
from onnxport_diffusers._parts import Part, parts_of

Runner = Callable[[Part, Mapping[str, Any]], Any]
"""Gives what a part returns for these arguments."""

# The sides of an image are multiples of this many latents, which every kind of patch divides.
_LATENTS = 4
_TOKENS = 24


@dataclass(frozen=True)
class Picture:
    """What to ask the pipeline for. It is small, since the graphs take any size."""

    prompts: Sequence[str]
    height: int = 2
    width: int = 3
    steps: int = 2


def by_itself(part: Part, arguments: Mapping[str, Any]) -> Any:
    return part.run(part.with_inputs(arguments, part.inputs(arguments)))


def paint(pipeline: Any, picture: Picture, runner: Runner = by_itself) -> dict[str, Array]:
    """The image, and what the VAE makes of it again, as it does for image-to-image."""
    pipeline = _with_runner(pipeline, runner)
    takes = inspect.signature(pipeline.__call__).parameters
    if "prompt" not in takes or any(name in takes for name in ("image", "control_image", "num_frames")):
        raise InputError(
            f"{type(pipeline).__name__} does not make an image from a prompt alone; export the text-to-image pipeline "
            "of the same weights, whose folder also serves image-to-image and inpainting"
        )
    unit = _LATENTS * getattr(pipeline, "vae_scale_factor", 1)
    wanted = {
        "prompt": list(picture.prompts),
        "height": picture.height * unit,
        "width": picture.width * unit,
        "num_inference_steps": picture.steps,
        "max_sequence_length": _TOKENS,
        "use_resolution_binning": False,
        "generator": torch.Generator().manual_seed(0),
        "output_type": "pt",
    }
    with explaining(f"{type(pipeline).__name__} fails on the prompt {picture.prompts[0]!r}"), torch.no_grad():
        image = pipeline(**{name: each for name, each in wanted.items() if name in takes})[0]
        results = {"image": image}
        if (vae := getattr(pipeline, "vae", None)) is not None:
            encoded = vae.encode(image * 2 - 1)[0]
            results["latents"] = encoded if torch.is_tensor(encoded) else encoded.mode()
    return {name: each.float().numpy(force=True) for name, each in results.items()}


def _with_runner(pipeline: Any, runner: Runner) -> Any:
    """A copy, so that the user's modules are never patched."""

    def stand_in(part: Part, *args: Any, **kwargs: Any) -> Any:
        returned = runner(part, part.arguments(args, kwargs))
        return returned if kwargs.get("return_dict", True) else returned.to_tuple()

    twin = copy.copy(pipeline)
    modules = {part.component: copy.copy(part.module) for part in parts_of(pipeline)}
    for part in parts_of(pipeline):
        setattr(modules[part.component], part.method, functools.partial(stand_in, part))
    vars(twin).update(modules, scheduler=copy.deepcopy(pipeline.scheduler))
    # Clients take these two from elsewhere.
    vars(twin).update(dict.fromkeys(vars(twin).keys() & {"safety_checker", "watermark"}))
    return twin
