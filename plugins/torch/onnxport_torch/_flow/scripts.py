"""Records the branches and loops of TorchScript as those of Python are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from onnxport_torch._flow.places.refusal import Site
from onnxport_torch._flow.recording import lists
from onnxport_torch._flow.recording.joining import Variables
from onnxport_torch._flow.recording.regions import RaisedError, Recorder
from onnxport_torch._stand_ins.scripts.regions import UNINITIALISED, Place
from onnxport_torch._stand_ins.tools.swapping import NoStandInError

_GROWING = ("append", "extend", "add_", "add")


class _Results:
    """The values that leave a block, as variables that the recorder joins."""

    def __init__(self) -> None:
        self.variables, self._count = Variables({}), 0

    def store(self, values: Sequence[Any]) -> None:
        self._count = len(values)
        self.variables.update({str(index): each for index, each in enumerate(values) if each is not UNINITIALISED})

    def read(self) -> list[Any]:
        present = {name: self.variables[name] for name in self.variables}  # Reading one that is at odds raises.
        return [present.get(str(index), UNINITIALISED) for index in range(self._count)]


class ScriptRegions:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def branch(self, condition: Any, sides: Sequence[Callable[[], list[Any]]], roots: Any, place: Place) -> list[Any]:
        results = _Results()
        actions = [lambda: results.store(sides[0]()), lambda: results.store(sides[1]())]
        self._recorder.branch(condition, actions, [roots, results.variables], Site(*place))
        return results.read()

    def loop(
        self, count: Any, state: list[Any], body: Callable[[Any, list[Any]], list[Any]], roots: Any, place: Place
    ) -> list[Any]:
        results = _Results()
        results.store(state[1:])

        def one_pass(index: Any) -> Any:
            going, *after = body(index, results.read())
            results.store(after)
            return going

        self._recorder.loop(count, state[0], one_pass, [roots, results.variables], Site(*place))
        return results.read()

    def leave(self) -> None:
        if self._recorder.depth:
            raise RaisedError

    def on_lists(self, name: str, args: Sequence[Any]) -> Any:
        if name == "unbind" and isinstance(args[0].shape[args[1]], torch.SymInt):
            return lists.rows_of(*args)
        if not any(lists.has_run(each) or isinstance(each, lists.Series) for each in args):
            return NotImplemented
        if name in _GROWING and all(isinstance(each, list | torch.Tensor) for each in args):
            return NotImplemented
        items = [lists.Run(args[0].stacked())] if isinstance(args[0], lists.Series) else args[0]
        if name == "stack":
            return lists.stacked(items).movedim(0, args[1])
        if name == "cat":
            return lists.concatenated(items, args[1])
        if name not in ("len", "__getitem__") or (series := lists.series_of(args[0])) is None:
            raise NoStandInError(
                f"its TorchScript uses {name} on a list whose length is only known at run time",
                "append to the list, and turn it into one tensor with torch.stack or torch.cat",
            )
        return series.count if name == "len" else series[args[1]]
