"""Several graphs that work together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.capture import Capture
from onnxport._model.contracts import Pass

Call = Callable[[str, Mapping[str, Array]], dict[str, Array]]
"""Runs the graph of that name on inputs by name, and gives its outputs by name."""
Sample = Callable[[Call], Mapping[str, Array]]
"""Runs the graphs on one input of the task, and gives the results that the task cares for."""
Derived = Callable[[Path, Mapping[str, ir.Model]], Mapping[str, bytes]]
"""From a folder that holds the finished graphs, and those graphs by their paths, to further side files."""

_HUB_SUFFIXES = {None: "", "int8": "_quantized", "int4": "_q4"}


@dataclass(frozen=True)
class Bundle:
    """Graphs that share weights and feed each other. They are verified, and then written as one folder."""

    graphs: Mapping[str, Capture]
    """By their paths in the folder, such as `onnx/encoder.onnx`."""
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    """Side files by their paths in the folder: the contents, or a file to copy."""
    scenario: Callable[[Call], Mapping[str, Array]] | None = None
    """A short run of the whole, which links the graphs. It runs on the originals and on the files."""
    expected: Callable[[], Mapping[str, Array]] | None = None
    """The scenario's results as the model's own library gives them. Only this can show a fault in the links."""
    samples: Callable[[], Sequence[Sample]] | None = None
    """What lossy passes calibrate on, and what their cost is measured on. None may feed its own choices back."""
    samples_are_real: bool = True
    """False if they were drawn at random."""
    budget: Mapping[str, float] | None = None
    """The task's own measure, at the limit past which a quantised model is ruined. The user's budget replaces it."""
    expected_calls: Callable[[], Mapping[str, Sequence[Mapping[str, Array]]]] | None = None
    """For each graph, what the model's own library gives that part on each call, as far as it is known. It is asked
    for only to name a wrong link."""
    derived: Derived | None = None
    """Side files that describe the graphs as the passes left them."""
    passes: Sequence[Pass] = ()
    """Further passes, for these graphs only."""
    for_hub: bool = False
    """Whether to name files as a model hub's clients expect. Graphs then share no file, weights above 2 GB are in
    `NAME.onnx_data`, and quantised graphs are `NAME_quantized.onnx` or `NAME_q4.onnx`, beside the float ones."""
    sources: Sequence[Path] = ()
    """The files that the model was read from. The folder may not replace one."""
    notes: Sequence[str] = ()
    """Lines for the report."""
    unseen: Sequence[str] = ()
    """What the scenario does not reach."""

    @property
    def variants(self) -> list[str | None]:
        """The ways to quantise that have files of their own, the most precise first."""
        return list(_HUB_SUFFIXES) if self.for_hub else [None]

    def path_of(self, name: str, quantize: str | None) -> str:
        if not self.for_hub:
            return name
        path = PurePosixPath(name)
        return name.removesuffix(path.suffix) + _HUB_SUFFIXES[quantize] + path.suffix


@dataclass(frozen=True)
class Request:
    """What a `Library` gets beside the model."""

    options: Any
    """An instance of `Library.options`."""
    data: Sequence[Any]
    """The user's own inputs, as they were given: paths, or objects from Python."""
    capture: Callable[..., Capture]
    """`onnxport.plugin.capture`, with the user's plugins."""
