"""Puts the stand-ins in place for one trace."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnxport_torch._base.call import FlatModel
from onnxport_torch._stand_ins import export_flag, symbolic
from onnxport_torch._stand_ins.arrays import Arrays
from onnxport_torch._stand_ins.checks import without_checks
from onnxport_torch._stand_ins.gradients import Gradients
from onnxport_torch._stand_ins.library import Bodies
from onnxport_torch._stand_ins.needs import Feature, Needs
from onnxport_torch._stand_ins.packed import PackedSequences
from onnxport_torch._stand_ins.quantised.converted import QuantisedTensors, hidden_packed_weights
from onnxport_torch._stand_ins.quantised.fake import frozen_observers
from onnxport_torch._stand_ins.scripts import interpreted_functions, interpreted_methods, with_parameters
from onnxport_torch._stand_ins.sparse import SparseMatrices
from onnxport_torch._stand_ins.tools.intercepting import Interceptor
from onnxport_torch._stand_ins.tools.known import Known
from onnxport_torch._stand_ins.tools.swapping import swapped

_NEEDS: contextvars.ContextVar[Needs | None] = contextvars.ContextVar("needs", default=None)


@contextlib.contextmanager
def meeting(needs: Needs) -> Iterator[None]:
    """Traces in here also get the stand-ins that cost time, or that would change the path of other models."""
    token = _NEEDS.set(needs)
    try:
        yield
    finally:
        _NEEDS.reset(token)


@contextlib.contextmanager
def stand_ins(model: FlatModel) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in (without_checks(), frozen_observers(model), interpreted_methods(), with_parameters(model)):
            stack.enter_context(each)
        if needs := _NEEDS.get():
            stack.enter_context(swapped(model, "call", functools.partial(_call, needs, Known(model))))
            if Feature.QUANTISED in needs.features:
                stack.enter_context(hidden_packed_weights(model))
        yield


def _call(needs: Needs, known: Known, call: Callable[..., Sequence[Any]], *args: Any) -> Sequence[Any]:
    known.begin()
    contexts: dict[Feature, Callable[[], contextlib.AbstractContextManager[None]]] = {
        Feature.SCRIPT_FUNCTION: interpreted_functions,
        Feature.EXPORT_FLAG: lambda: export_flag.answering(lambda: True),
    }
    every_interceptor: dict[Feature, Interceptor[Any]] = {
        Feature.GRADIENT: Gradients(),
        Feature.NUMPY: Arrays(known),
        Feature.OP_BODY: Bodies(),
        Feature.PACKED: PackedSequences(),
        Feature.SPARSE: SparseMatrices(known),
        Feature.QUANTISED: QuantisedTensors(known),
    }
    interceptors = [each for feature, each in every_interceptor.items() if feature in needs.features]
    with contextlib.ExitStack() as stack:
        for feature, context in contexts.items():
            if feature in needs.features:
                stack.enter_context(context())
        for interceptor in interceptors:
            stack.enter_context(interceptor.active())
        if needs.symbolics:
            stack.enter_context(symbolic.applying(functools.partial(symbolic.as_onnx, needs.symbolics)))
        outputs = call(*args)
    for interceptor in interceptors:
        interceptor.check_outputs(outputs)
    return outputs
