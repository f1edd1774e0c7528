"""From a capture to a finished ONNX model: the translation, and then the exact passes."""

from __future__ import annotations

import contextlib
import functools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnxport._commands.stages.passes import all_passes, exact_passes, lossy_passes, run_passes
from onnxport._model.arrays import Inputs
from onnxport._model.capture import Capture
from onnxport._model.contracts import Pass, PassContext, Target
from onnxport._model.edits import inputs_of, starts_inside
from onnxport._model.errors import InputError, OnnxportError, UnsupportedError
from onnxport._model.facts import Facts
from onnxport._model.memory import paused_garbage_collection
from onnxport._model.sizes import UNKNOWN_PREFIX
from onnxport._model.version import VERSION
from onnxport._optimise import PASSES
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.editing import is_used
from onnxport._optimise.half_precision import FLOAT16_PASS
from onnxport._optimise.legalise import legalise, narrows_float64, needs_float32
from onnxport._optimise.quantisation.forms import BLOCKS_OPSET, WAYS
from onnxport._plugins.manager import Plugins
from onnxport._targets.choice import DEFAULT_TARGET
from onnxport._translate.building.schemas import DEFAULT_OPSET, NEWEST_OPSET, OLDEST_OPSET, Unchosen
from onnxport._translate.driver import Translation, translate
from onnxport._verify.diagnosis.detective import Origin
from onnxport._verify.probes.data import fit_data

logger = logging.getLogger("onnxport")

METADATA_VERSION = "1"
TIDY_UP = Pass("remove dead code", remove_dead_code, order=900, required=True)


@dataclass(frozen=True)
class BuildOptions:
    opset: int = DEFAULT_OPSET
    optimize: bool = True
    lossy: Collection[str] = ()
    """The names of the lossy passes to run."""
    allow_domains: Collection[str] = ()
    target: Target = DEFAULT_TARGET
    data: Sequence[Inputs] = ()
    quantize: str | None = None

    def __post_init__(self) -> None:
        if self.quantize not in (None, *WAYS):
            raise InputError(f"'{self.quantize}' is not a way to quantise; choose {' or '.join(WAYS)}")
        if self.quantize and FLOAT16_PASS.name in self.lossy:
            raise InputError("give --quantize or --fp16, not both; the quantised layers compute in float32")
        newest = min(self.target.opset or NEWEST_OPSET, NEWEST_OPSET)
        if isinstance(self.opset, Unchosen):
            object.__setattr__(self, "opset", min(BLOCKS_OPSET if self.quantize else int(self.opset), newest))
        if newest < self.opset <= NEWEST_OPSET:
            raise InputError(
                f"opset {self.opset} is too new for the target '{self.target.name}', which reads up to {newest}; "
                "choose an older one, or leave the opset out"
            )
        if not OLDEST_OPSET <= self.opset <= newest:
            raise InputError(f"opset {self.opset} is not supported; choose one from {OLDEST_OPSET} to {newest}")

    @property
    def is_lossy(self) -> bool:
        return bool(self.quantize or self.lossy)


@dataclass(frozen=True)
class Built:
    translation: Translation
    """Its model is the exact one."""
    notes: Sequence[str]
    precision: str | None
    """The float type that the exact model must compute in, where the target lacks the original's."""
    origin: Origin
    lossy_passes: Sequence[Pass] = ()
    """Those that the user named, which are still to run."""

    @property
    def exact(self) -> ir.Model:
        return self.translation.model


class Reading(NamedTuple):
    """What our own translation knows of a model that is only compared."""

    model: ir.Model | None
    """None unless all of it could be translated."""
    facts: Facts
    """Its valid sizes and indices, as far as the translation got."""


def build(capture: Capture, plugins: Plugins, options: BuildOptions) -> Built:
    logger.info("Translating")
    registry = plugins.registry(capture.framework)
    translated = functools.partial(translate, capture, registry, options.opset, options.allow_domains)
    # Passes get copies, so that none can change the inputs that it is judged on.
    data = [] if starts_inside(capture) else [fit_data(each, inputs_of(capture)) for each in options.data]
    return optimise(translated, capture.framework, plugins, replace(options, data=data))


@paused_garbage_collection()
def optimise(translated: Callable[[], Translation], framework: str, plugins: Plugins, options: BuildOptions) -> Built:
    """`translated` makes a new translation each time, since the search for a faulty pass starts again from one."""
    passes = all_passes(plugins, options.target)
    exact, lossy = exact_passes(passes, optimize=options.optimize), lossy_passes(passes, options.lossy)
    finished = functools.partial(finish, framework=framework, options=options)

    translation = translated()
    model = translation.model
    must_narrow = _must_narrow_float64(model, options.target)
    notes = [*translation.facts.notes, *finished(model, exact)]
    precision = "float32" if must_narrow and narrows_float64(model) else None

    # After a mismatch, this builds the model again with fewer passes.
    def exact_with(optional: Sequence[Pass]) -> ir.Model:
        again = translated().model
        finished(again, [each for each in exact if each.required or each in optional])
        return again

    origin = Origin([each for each in exact if not each.required], exact_with, translation.plugins)
    return Built(translation, list(dict.fromkeys(notes)), precision, origin, lossy)


def _must_narrow_float64(model: ir.Model, target: Target) -> bool:
    """The core tries this on a copy before any pass runs, so that no pass chooses the tolerance it is judged by."""
    if not needs_float32(model, target):
        return False
    copy = model.clone()
    with contextlib.suppress(UnsupportedError):  # A pass may yet replace what the target lacks.
        legalise(copy, PassContext(target))
    return narrows_float64(copy)


@paused_garbage_collection()
def reading_of(capture: Capture, plugins: Plugins) -> Reading:
    """A translation that fails is no error here, since it only guides the probes."""
    is_outline = not capture.graph and not all(value.is_graph_input() for value in capture.graph.outputs)
    if is_outline:
        return Reading(None, Facts())
    try:
        translation = translate(capture, plugins.registry(capture.framework), DEFAULT_OPSET, partial=True)
    except OnnxportError:
        return Reading(None, Facts())
    if translation.unsupported or len(translation.model.graph.outputs) != len(capture.graph.outputs):
        return Reading(None, translation.facts)
    try:
        finish(translation.model, exact_passes(PASSES, optimize=False), capture.framework, BuildOptions())
    except OnnxportError:
        return Reading(None, translation.facts)
    return Reading(translation.model, translation.facts)


def finish(model: ir.Model, passes: Sequence[Pass], framework: str, options: BuildOptions) -> list[str]:
    """Runs the passes on `model`, and makes it ready to be saved. Returns their notes."""
    context = PassContext(options.target, options.data, is_lossy=options.is_lossy)
    run_passes(model, passes, context)
    _stamp(model, framework, options.target)
    return context.notes


def _stamp(model: ir.Model, framework: str, target: Target) -> None:
    # An empty name says that an optional result is not wanted. With a name, a runtime would compute it.
    unwanted = [
        value for node in model.graph.all_nodes() for value in node.outputs if value.name == "" and not is_used(value)
    ]
    NameFixPass()(model)
    for value in unwanted:
        value.name = ""
    _renumber_unknown_sizes(model.graph)
    model.ir_version = min(model.ir_version, target.ir_version or model.ir_version)
    model.producer_name, model.producer_version = "onnxport", VERSION
    model.metadata_props.update({"onnxport.format": METADATA_VERSION, "onnxport.framework": framework})


def _renumber_unknown_sizes(graph: ir.Graph) -> None:
    """Makes the file independent of what the process exported before."""
    pattern = re.compile(rf"\b{UNKNOWN_PREFIX}\d+")
    names: dict[str, str] = defaultdict(lambda: f"{UNKNOWN_PREFIX}{len(names)}")
    values = [*graph.outputs, *(value for body in (graph, *graph.subgraphs()) for value in body.inputs)]
    for value in dict.fromkeys([*values, *(value for node in graph.all_nodes() for value in node.outputs)]):
        if value.shape is not None and pattern.search(str(value.shape)):
            value.shape = ir.Shape(
                dim if isinstance(dim, int) or dim.value is None else pattern.sub(lambda m: names[m[0]], dim.value)
                for dim in value.shape
            )
