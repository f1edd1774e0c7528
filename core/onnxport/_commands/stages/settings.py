"""Reads and checks the options that the commands share."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxport._io.files import StrPath, check_target
from onnxport._io.recordings import load_recording
from onnxport._model.arrays import Inputs
from onnxport._model.contracts import YIELDING_OPTIONS, Framework, Runtime, Target
from onnxport._model.errors import InputError
from onnxport._model.options import as_list, check_types, several
from onnxport._model.recording import Recording
from onnxport._plugins.manager import Plugins
from onnxport._targets.choice import chosen_runtimes, chosen_target, combined
from onnxport._verify.diagnosis.reproducer import check_reproducer
from onnxport._verify.judging.budget import parse_budget
from onnxport._verify.probes.data import read_data


@dataclass(frozen=True)
class VerifyOptions:
    data: Any = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    runtimes: Sequence[str] | None = None
    expected: StrPath | None = None
    reproducer: StrPath | None = None
    per_layer: bool = False
    strict: bool = False
    target: Sequence[str] | None = None
    target_python: Sequence[StrPath] | None = None
    budget: Any = None

    def __post_init__(self) -> None:
        check_types(VerifyOptions, vars(self))
        for name, number in (("rtol", self.rtol), ("atol", self.atol), ("seed", self.seed)):
            if number is not None and not 0 <= number < math.inf:
                raise InputError(f"{name} is {number}; give a finite number that is not negative")
        if self.data is not None and self.expected is not None:
            raise InputError("a recording brings its own inputs; give --data or --expected, not both")


@dataclass(frozen=True)
class ExportOptions:
    """Those that only an export takes."""

    gradient: bool = False
    wrt: Collection[str] | None = None
    lossy: Collection[str] = ()
    quantize: str | None = None

    def __post_init__(self) -> None:
        check_types(ExportOptions, vars(self))


def split_options(
    options: Mapping[str, Any], kind: type[Any], framework: Framework | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that are fields of the dataclass `kind`, and the rest."""
    names = {field.name for field in dataclasses.fields(kind)}
    if framework is not None:
        names -= {field.name for field in dataclasses.fields(framework.options)} & YIELDING_OPTIONS
    taken = {name: value for name, value in options.items() if name in names}
    rest = {name: value for name, value in options.items() if name not in names}
    return taken, rest


def read_settings(
    plugins: Plugins, options: Mapping[str, Any], framework: Framework | None
) -> tuple[Settings, dict[str, Any]]:
    """The settings of verification among `options`, and the other options."""
    taken, rest = split_options(options, VerifyOptions, framework)
    return Settings.of(plugins, VerifyOptions(**taken)), rest


@dataclass(frozen=True)
class Settings:
    """The options of verification, with their files read and their names looked up."""

    options: VerifyOptions
    data: Sequence[Inputs]
    recording: Recording | None
    target: Target
    runtimes: Sequence[Runtime]
    budget: Mapping[str, float] | None

    @classmethod
    def of(cls, plugins: Plugins, options: VerifyOptions) -> Settings:
        pythons = list(map(os.fspath, several(options.target_python or ())))
        names = () if options.target is None else dict.fromkeys(several(options.target))
        if pythons and not names:
            raise InputError("--target-python says where a target's runtime is; name the target too, with --target")
        targets = [chosen_target(plugins, name, pythons) for name in names]
        runtimes = [] if options.runtimes is None else chosen_runtimes(plugins, several(options.runtimes))
        runtimes = [*(each.runtime for each in targets), *runtimes]
        runtimes = [each for index, each in enumerate(runtimes) if each not in runtimes[:index]]
        runtimes = runtimes or chosen_runtimes(plugins, ["onnxruntime"])
        recording = None if options.expected is None else load_recording(Path(options.expected))
        if recording:
            recording = dataclasses.replace(recording, reference=f"a recording of {recording.reference}")
        budget = None if options.budget is None else parse_budget(options.budget) or None
        return cls(options, read_data(options.data), recording, combined(targets), runtimes, budget)

    def files_read(self, *others: Iterable[StrPath]) -> list[StrPath]:
        given = (*as_list(self.options.data), self.options.expected)
        return [
            *(each for each in given if isinstance(each, str | os.PathLike)),
            *(each for files in others for each in files),
        ]

    def check_outputs(self, target: StrPath | None, *read: Iterable[StrPath]) -> None:
        """Raises if `target` or the reproducer would replace a file that is read, or each other."""
        files = self.files_read(*read)
        if target is not None:
            check_target(Path(target), files)
        if self.options.reproducer is not None:
            check_reproducer(Path(self.options.reproducer), [*files, *as_list(target)])
