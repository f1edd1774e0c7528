"""Captures a model that sets itself up in its first call, in Python that cannot be captured, as it is after that."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch.export import ExportedProgram

from onnxport import InputError, UnsupportedError
from onnxport_torch._base.call import FlatModel, left_as_it_was
from onnxport_torch._base.running import results_of
from onnxport_torch._base.watching import writes_undone
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.tracing import RejectedExampleError


def after_a_call_if_needed(
    model: FlatModel, inputs: Sequence[Input], capture: Callable[[], ExportedProgram]
) -> ExportedProgram:
    """What `capture` gives. The model is left as it was; the reference puts it back in the state of the capture."""
    try:
        return capture()
    except RejectedExampleError:
        raise
    except (InputError, UnsupportedError) as error:
        failure = error
    with left_as_it_was(model):
        if not (changed := _set_up(model, inputs)):
            raise failure
        set_up = [(place, place.read()) for place in model.memory().places if not place.is_shared]
        program = capture()
    model.findings().set_up = set_up
    # So it is still asked whether what the first call stores alters the results of a later one.
    model.findings().changed = changed
    return program


def _set_up(model: FlatModel, inputs: Sequence[Input]) -> list[str]:
    """Calls the model, and names the attributes that this set. None count if it also wrote into a weight."""
    memory = model.memory()
    before = memory.read()
    try:
        with writes_undone(memory.tensors) as written:
            results_of(model, [each.example for each in inputs])
    except Exception:
        return []
    return [] if written else memory.changes(before)
