"""A pipeline as a bundle. What each network takes and gives is learnt by watching the pipeline run."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch

from onnxport import InputError, UnsupportedError
from onnxport.plugin import Array, Bundle, Capture, Request
from onnxport_diffusers._files import side_files
from onnxport_diffusers._loading import explaining, load
from onnxport_diffusers._parts import Graph, Part, Tensors, parts_of
from onnxport_diffusers._running import Picture, by_itself, paint
from onnxport_torch.libraries import from_array, to_array

Call = Callable[[str, Mapping[str, Array]], dict[str, Array]]

_PROMPTS = (
    "a red fox asleep in the snow",
    "an oil painting of a harbour at dawn, with three fishing boats and gulls",
    "a bowl of noodles on a wooden table, seen from above",
    "portrait of an old woman laughing, black and white photograph",
    "a city of glass towers under two moons, digital art",
    "a child's crayon drawing of a train",
    "mountains mirrored in a lake, early autumn, wide angle",
    "a blueprint of a bicycle",
)
# A second run has one prompt for two, and other sides. How an axis changes then shows what it counts.
_OTHER_SIDES = {"height": 3, "width": 4}
_AXES = {Fraction(1, 2): "batch", Fraction(3, 2): "height", Fraction(4, 3): "width", Fraction(2): "patches"}
# A pipeline pads every prompt to one length, but clients also pass longer embeddings.
_TOKEN_AXES = {
    "input_ids": 1,
    "attention_mask": 1,
    "encoder_hidden_states": 1,
    "encoder_attention_mask": 1,
    "txt_ids": 0,
}
_RUINED_BELOW = {"cosine": 0.95}


@dataclass(frozen=True)
class _Seen:
    """One call to a part."""

    part: Part
    arguments: Mapping[str, Any]
    returned: Any

    @property
    def inputs(self) -> Tensors:
        return self.part.inputs(self.arguments)

    @property
    def outputs(self) -> Tensors:
        return self.part.outputs(self.returned, next(iter(self.inputs)))


def bundle_of(source: Any, request: Request) -> Bundle:
    prompts = _prompts(request.data) or list(_PROMPTS)
    pipeline, folder = load(source, request.options)
    picture = Picture([*prompts, _PROMPTS[0]][:2])
    calls, expected = _watched(pipeline, picture)
    other_calls, _ = _watched(pipeline, Picture(prompts[:1], steps=1, **_OTHER_SIDES))
    first = {path: each[0] for path, each in calls.items()}
    graphs = {path: _captured(seen, other_calls[path][0], request) for path, seen in first.items()}

    def play(wanted: Picture, call: Call) -> dict[str, Array]:
        def through_the_graph(part: Part, arguments: Mapping[str, Any]) -> Any:
            seen = first[part.path]
            results = call(part.path, _as_arrays(part.inputs(arguments)))
            outputs = {name: from_array(results[name]).to(like) for name, like in seen.outputs.items()}
            return part.like(seen.returned, next(iter(seen.inputs)), outputs)

        return paint(pipeline, wanted, through_the_graph)

    left_out = sorted({part.component for part in parts_of(pipeline) if part.path not in calls})
    return Bundle(
        graphs,
        side_files(pipeline, folder, [seen.part for seen in first.values()], left_out),
        scenario=functools.partial(play, picture),
        expected=lambda: expected,
        expected_calls=lambda: {path: [_as_arrays(seen.inputs) for seen in each] for path, each in calls.items()},
        samples=lambda: [functools.partial(play, Picture([prompt])) for prompt in prompts],
        budget=_RUINED_BELOW,
        sources=[folder] if folder else [],
        notes=[f"'{name}' is not in the folder; if you need it, give the client its torch model" for name in left_out],
    )


def _prompts(data: Sequence[Any]) -> list[str]:
    """A path is a file with a prompt on each line."""
    prompts = []
    for each in data:
        if isinstance(each, os.PathLike) or (isinstance(each, str) and each.endswith(".txt")):
            with explaining(f"cannot read the prompts in '{each}', which must be text in UTF-8"):
                each = Path(each).read_text(encoding="utf-8-sig")
        if not isinstance(each, str) or not each.strip():
            raise InputError("the data of a pipeline are prompts; give texts, or a file with one on each line")
        prompts += [line.strip() for line in each.splitlines() if line.strip()]
    return prompts


def _watched(pipeline: Any, picture: Picture) -> tuple[dict[str, list[_Seen]], dict[str, Array]]:
    calls: dict[str, list[_Seen]] = defaultdict(list)

    def watch(part: Part, arguments: Mapping[str, Any]) -> Any:
        earlier = calls[part.path]
        if earlier and part.settings(earlier[0].arguments) != part.settings(arguments):
            raise UnsupportedError(
                f"the pipeline calls '{part.component}' in two ways, and one file can serve only one"
            )
        earlier.append(_Seen(part, arguments, by_itself(part, arguments)))
        return earlier[-1].returned

    results = paint(pipeline, picture, watch)
    return dict(calls), results


def _captured(seen: _Seen, other: _Seen, request: Request) -> Capture:
    axes: dict[str, dict[int, str]] = {}
    for name, tensor in seen.inputs.items():
        changes = (
            Fraction(after, before) for before, after in zip(tensor.shape, other.inputs[name].shape, strict=True)
        )
        axes[name] = {axis: _AXES.get(change, f"{name}_{axis}") for axis, change in enumerate(changes) if change != 1}
        if name in _TOKEN_AXES:
            axes[name][_TOKEN_AXES[name]] = "sequence"
    example = seen.inputs
    if seen.part.component == "unet":  # On odd sides it takes the path that is right for all sizes.
        example["sample"] = example["sample"][..., 1:, 1:]
    return request.capture(
        Graph(seen.part, seen.arguments),
        tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in example.values()),
        framework="torch",
        input_names=list(seen.inputs),
        output_names=list(seen.outputs),
        dynamic_axes=axes,
    )


def _as_arrays(tensors: Tensors) -> dict[str, Array]:
    return {name: to_array(each) for name, each in tensors.items()}
