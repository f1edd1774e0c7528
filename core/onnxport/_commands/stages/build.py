"""From a capture to a finished ONNX model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnxport._model.capture import Capture
from onnxport._model.contracts import Pass
from onnxport._model.errors import InputError, OnnxportError, PluginError
from onnxport._model.memory import paused_garbage_collection
from onnxport._model.sizes import UNKNOWN_PREFIX
from onnxport._model.version import VERSION
from onnxport._plugins.manager import Plugins
from onnxport._translate.building.schemas import DEFAULT_OPSET, NEWEST_OPSET, OLDEST_OPSET
from onnxport._translate.driver import Translation, translate

METADATA_VERSION = "1"


@dataclass(frozen=True)
class BuildOptions:
    opset: int = DEFAULT_OPSET
    optimize: bool = True
    fp16: bool = False
    allow_domains: Collection[str] = ()

    def __post_init__(self) -> None:
        if not OLDEST_OPSET <= self.opset <= NEWEST_OPSET:
            raise InputError(f"opset {self.opset} is not supported; choose one from {OLDEST_OPSET} to {NEWEST_OPSET}")


def chosen_passes(plugins: Plugins, options: BuildOptions) -> list[Pass]:
    passes = [each for _, each in plugins.provided("onnxport_passes") if each.required or options.optimize]
    if options.fp16:
        from onnxport._optimise.half_precision import HALF_PRECISION

        passes.append(HALF_PRECISION)
    return sorted(passes, key=lambda each: each.order)


@paused_garbage_collection()
def build(capture: Capture, plugins: Plugins, options: BuildOptions, passes: Sequence[Pass]) -> Translation:
    translation = translate(capture, plugins.registry(capture.framework), options.opset, options.allow_domains)
    return finish(translation, capture.framework, passes)


def finish(translation: Translation, framework: str, passes: Sequence[Pass]) -> Translation:
    model = translation.model
    for each in passes:
        try:
            translation.facts.notes += each.run(model) or ()
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            raise PluginError(f"the pass '{each.name}' failed: {error!r}; try --no-optimize") from error
    NameFixPass()(model)
    _renumber_unknown_sizes(model.graph)
    model.producer_name, model.producer_version = "onnxport", VERSION
    model.metadata_props.update({"onnxport.format": METADATA_VERSION, "onnxport.framework": framework})
    return translation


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
