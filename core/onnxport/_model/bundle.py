"""Several graphs that work together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnxport._model.arrays import Array
from onnxport._model.capture import Capture

Call = Callable[[str, Mapping[str, Array]], dict[str, Array]]
"""Runs the graph of that name on inputs by name, and gives its outputs by name."""
Sample = Callable[[Call], Mapping[str, Array]]
"""Runs the graphs on one input of the task, and gives the results that the task cares for."""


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
