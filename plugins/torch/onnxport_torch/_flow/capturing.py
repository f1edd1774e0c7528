"""Captures a model with its Python control flow."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from onnxport import OnnxportError, UnsupportedError
from onnxport_torch._base import private
from onnxport_torch._base.call import FlatModel
from onnxport_torch._base.trees import leaves
from onnxport_torch._capture.assumptions import ASSUMED, NOTES
from onnxport_torch._capture.axes import Input
from onnxport_torch._capture.tracing import RejectedExampleError, Tracer, first_line, trace, users_line
from onnxport_torch._flow.graphs.nesting import nest
from onnxport_torch._flow.kernels import Kernels
from onnxport_torch._flow.places.refusal import RefusalError
from onnxport_torch._flow.python.interpreter import Interpreter
from onnxport_torch._flow.recording import markers
from onnxport_torch._flow.recording.facts import Facts, formula_of
from onnxport_torch._flow.recording.lists import Run, Series, refuse_list
from onnxport_torch._flow.recording.optional import Maybe
from onnxport_torch._flow.recording.regions import Plan, Recorder
from onnxport_torch._flow.recording.weights import Weights, tensors_of
from onnxport_torch._flow.scripts import ScriptRegions
from onnxport_torch._flow.watching import FrozenBranch, watching_branches
from onnxport_torch._stand_ins.scripts.regions import recorded_by

_MOST_ATTEMPTS = 12


def with_flow_if_needed(
    model: FlatModel, inputs: Sequence[Input], capture: Callable[[Tracer], ExportedProgram]
) -> ExportedProgram:
    """`capture(trace)`, unless that fails or follows one side of a branch."""
    frozen = None
    try:
        with watching_branches(model, inputs, stop=True):
            return capture(trace)
    except RejectedExampleError:
        raise
    except FrozenBranch as stop:
        frozen = stop.site
    except OnnxportError:
        pass
    try:
        return capture(functools.partial(_trace_with_flow, inputs=inputs))
    except OnnxportError as error:
        if frozen is None or isinstance(error, RejectedExampleError):
            raise
        failure = error
    try:
        with watching_branches(model, inputs, stop=False):
            plain = capture(trace)
    except OnnxportError:
        raise failure from failure.__cause__
    reason = first_line(failure).partition(": ")[2]
    plain.graph_module.meta[NOTES] = [
        f"the file holds only for sizes that act like the example's ({frozen.brief}): {reason}"
    ]
    return plain


def trace_body(model: FlatModel, tensors: Sequence[torch.Tensor], free: Sequence[Collection[int]]) -> ExportedProgram:
    """For the body of a custom op, of whose sizes nothing is known."""
    return _trace_with_flow(model, tensors, free, [Input("", each) for each in tensors])


def _trace_with_flow(
    model: FlatModel, tensors: Sequence[torch.Tensor], free: Sequence[Collection[int]], inputs: Sequence[Input]
) -> ExportedProgram:
    """Like `trace`. An attempt that fails may show how the next can do better."""
    plan, attempts = Plan(), 0
    while True:
        recorder = Recorder(Facts(generalises=plan.generalises), plan, model.memory())
        try:
            return _attempt(model, tensors, free, inputs, recorder)
        except MemoryError:
            raise
        except Exception as error:
            attempts += 1
            if attempts < _MOST_ATTEMPTS and _improve(plan, recorder, error):
                continue
            if not isinstance(error, RefusalError):
                raise
            where = f"\n  at {error.place}" if error.place else users_line(error)
            raise UnsupportedError(f"cannot export {error.feature}{where}\n  try: {error.advice}") from None


def _attempt(
    model: FlatModel,
    tensors: Sequence[torch.Tensor],
    free: Sequence[Collection[int]],
    inputs: Sequence[Input],
    recorder: Recorder,
) -> ExportedProgram:
    interpreter, facts, real = Interpreter(recorder), recorder.facts, tensors_of(model)

    def run(function: Any, fakes: Sequence[torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
        weights = Weights(real, tensors_of(model))
        with facts.in_charge(private.active_fake_mode()), Kernels(facts, weights):
            _state_ranges(facts, fakes, inputs)
            result = interpreter.adapted(function)(*args, **kwargs)
        weights.refuse_changes()
        if leaves(result, (Maybe,)):
            raise RefusalError("a result that is None on some paths", "return a tensor on each")
        if not all(torch.is_tensor(leaf) for _, leaf in leaves(result, (torch.Tensor, Run, Series))):
            refuse_list("returning", recorder.last_site)
        return result

    with contextlib.ExitStack() as stack:
        stack.enter_context(interpreter.in_place_of_forward(model))
        stack.enter_context(model.called_through(run))
        stack.enter_context(recorded_by(ScriptRegions(recorder)))
        # ONNX has no assertions, and torch would merge those of different regions.
        stack.enter_context(private.COMPILER_CONFIG.patch(do_not_emit_runtime_asserts=True))
        program = trace(model, tensors, free, oblivious=True)
    if any(node.target is markers.mark for module in _graph_modules(program) for node in module.graph.nodes):
        nest(program)
    program.graph_module.meta.update({ASSUMED: facts.assumed, NOTES: recorder.notes})
    return program


def _graph_modules(program: ExportedProgram) -> list[torch.fx.GraphModule]:
    return [each for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]


def _state_ranges(facts: Facts, fakes: Sequence[torch.Tensor], inputs: Sequence[Input]) -> None:
    """What the user has said of the sizes spares the branches that they rule out."""
    sizes = [
        (fake.shape[index], axis) for fake, each in zip(fakes, inputs, strict=True) for index, axis in each.axes.items()
    ]
    named = {axis.plain.name: size for size, axis in reversed(sizes) if axis.plain}
    for size, axis in sizes:
        if axis.is_special_at_one:
            facts.special_at_one |= formula_of(size).free_symbols
        if dimension := axis.plain:
            facts.limit(size, 0 if dimension.may_be_empty else dimension.minimum, dimension.maximum)
        if all(term.name in named for term, _ in axis.terms):
            facts.take(size == sum((named[term.name] * scale for term, scale in axis.terms), axis.offset))


def _improve(plan: Plan, recorder: Recorder, error: Exception) -> bool:
    """Changes how one branch that may have caused `error` is recorded, if any is left."""
    if plan.joins_none or (plan.joins_none is None and getattr(error, "is_about_none", False)):
        plan.joins_none = not plan.joins_none
        return True
    symbols = getattr(getattr(error, "cond", None), "free_symbols", ())
    causes = [*getattr(error, "sites", ()), *(recorder.sites[each] for each in symbols if each in recorder.sites)]
    for sites, able, done in (
        (causes, recorder.splittable, plan.split),
        ([*causes, *recorder.failed_in], recorder.for_size_one, plan.ignored),
    ):
        if site := next((each for each in sites if each in able - done), None):
            done.add(site)
            return True
    if recorder.facts.has_generalised and not isinstance(error, RefusalError):
        plan.generalises = False
        return True
    return False
