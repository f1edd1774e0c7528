"""From a capture to a finished ONNX model: the translation, the exact passes, and then the lossy ones."""

from __future__ import annotations

import contextlib
import inspect
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnxport._model.arrays import Inputs
from onnxport._model.capture import Capture
from onnxport._model.contracts import Pass, PassContext, Target
from onnxport._model.errors import InputError, OnnxportError, PluginError
from onnxport._model.facts import Facts
from onnxport._model.memory import paused_garbage_collection
from onnxport._model.sizes import UNKNOWN_PREFIX
from onnxport._model.version import VERSION
from onnxport._optimise import PASSES
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.legalise import narrows_float64, needs_float32
from onnxport._plugins.manager import Plugins
from onnxport._targets.choice import DEFAULT_TARGET
from onnxport._translate.building.schemas import DEFAULT_OPSET, NEWEST_OPSET, OLDEST_OPSET
from onnxport._translate.driver import Translation, translate
from onnxport._verify.diagnosis.detective import Origin

logger = logging.getLogger("onnxport")

METADATA_VERSION = "1"


@dataclass(frozen=True)
class BuildOptions:
    opset: int = DEFAULT_OPSET
    optimize: bool = True
    lossy: Collection[str] = ()
    """The names of the lossy passes to run."""
    allow_domains: Collection[str] = ()
    target: Target = DEFAULT_TARGET
    data: Sequence[Inputs] = ()

    def __post_init__(self) -> None:
        newest = min(self.target.opset or NEWEST_OPSET, NEWEST_OPSET)
        if self.opset == DEFAULT_OPSET > newest:
            object.__setattr__(self, "opset", newest)
        if not OLDEST_OPSET <= self.opset <= newest:
            raise InputError(f"opset {self.opset} is not supported; choose one from {OLDEST_OPSET} to {newest}")


@dataclass(frozen=True)
class Built:
    translation: Translation
    """Its model is the exact one."""
    notes: Sequence[str]
    precision: str | None
    """The float type that the exact model must compute in, where the target lacks the original's."""
    origin: Origin
    lossy: ir.Model | None = None
    lossy_origin: Origin | None = None

    @property
    def exact(self) -> ir.Model:
        return self.translation.model

    @property
    def model(self) -> ir.Model:
        return self.exact if self.lossy is None else self.lossy


def chosen_passes(plugins: Plugins, options: BuildOptions) -> tuple[list[Pass], list[Pass]]:
    """The exact passes and the lossy ones, each in order."""
    passes: list[Pass] = sorted([*plugins.all("onnxport_passes"), *options.target.passes], key=lambda each: each.order)
    lossy = [each for each in passes if each.lossy]
    if unknown := set(options.lossy).difference(each.name for each in lossy):
        raise InputError(
            f"there is no lossy pass '{min(unknown)}'; choose from: {', '.join(each.name for each in lossy)}"
        )
    exact = [each for each in passes if not each.lossy and (each.required or options.optimize)]
    return exact, [each for each in lossy if each.name in options.lossy]


def build(capture: Capture, plugins: Plugins, options: BuildOptions) -> Built:
    logger.info("Translating")
    registry = plugins.registry(capture.framework)
    return optimise(
        lambda: translate(capture, registry, options.opset, options.allow_domains), capture.framework, plugins, options
    )


@paused_garbage_collection()
def optimise(translated: Callable[[], Translation], framework: str, plugins: Plugins, options: BuildOptions) -> Built:
    """`translated` makes a new translation each time, since the search for a faulty pass starts again from one."""
    (exact, lossy), translation = chosen_passes(plugins, options), translated()
    context, model = PassContext(options.target, options.data), translation.model

    def finished(model: ir.Model, passes: Sequence[Pass], context: PassContext) -> ir.Model:
        return _stamped(run_passes(model, passes, context), framework, options.target)

    def with_optional(some: Sequence[Pass]) -> ir.Model:
        passes = [each for each in exact if each.required or any(each is other for other in some)]
        return finished(translated().model, passes, replace(context, notes=[]))

    def with_lossy(some: Sequence[Pass], context: PassContext) -> ir.Model:
        return finished(model.clone(), [*some, Pass("remove dead code", remove_dead_code)], context)

    # The core finds this before any pass runs, so that no pass chooses the tolerance that it is judged by.
    lacks_float64 = needs_float32(model, options.target)
    finished(model, exact, context)
    precision = "float32" if lacks_float64 and narrows_float64(model) else None
    origin = Origin([each for each in exact if not each.required], with_optional, translation.plugins)
    lossy_model = with_lossy(lossy, context) if lossy else None
    lossy_origin = Origin(lossy, lambda some: with_lossy(some, replace(context, notes=[])), translation.plugins)
    notes = list(dict.fromkeys([*translation.facts.notes, *context.notes]))
    return Built(translation, notes, precision, origin, lossy_model, lossy_origin)


def reading_of(capture: Capture, plugins: Plugins) -> tuple[ir.Model | None, Facts]:
    """What our own translation knows of a model that is only compared: all of it, or its valid sizes and indices."""
    if not capture.graph and not all(value.is_graph_input() for value in capture.graph.outputs):
        return None, Facts()  # It is an outline.
    with contextlib.suppress(OnnxportError), paused_garbage_collection():
        translation = translate(capture, plugins.registry(capture.framework), DEFAULT_OPSET, partial=True)
        if translation.unsupported or len(translation.model.graph.outputs) != len(capture.graph.outputs):
            return None, translation.facts
        with contextlib.suppress(OnnxportError):
            context = PassContext(DEFAULT_TARGET)
            required = [each for each in PASSES if each.required]
            return _stamped(
                run_passes(translation.model, required, context), capture.framework, DEFAULT_TARGET
            ), translation.facts
        return None, translation.facts
    return None, Facts()


def run_passes(model: ir.Model, passes: Sequence[Pass], context: PassContext) -> ir.Model:
    for each in passes:
        try:
            context.notes.extend((each.run(model, context) if _takes_context(each) else each.run(model)) or ())
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            remedy = "leave it out" if each.lossy else "try --no-optimize"
            raise PluginError(f"the pass '{each.name}' failed: {error!r}; {remedy}") from error
    return model


def _takes_context(each: Pass) -> bool:
    try:
        inspect.signature(each.run).bind(None)
    except TypeError:
        return True
    except ValueError:  # It is not written in Python.
        return False
    return False


def _stamped(model: ir.Model, framework: str, target: Target) -> ir.Model:
    NameFixPass()(model)
    _renumber_unknown_sizes(model.graph)
    model.ir_version = min(model.ir_version, target.ir_version or model.ir_version)
    model.producer_name, model.producer_version = "onnxport", VERSION
    model.metadata_props.update({"onnxport.format": METADATA_VERSION, "onnxport.framework": framework})
    return model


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
