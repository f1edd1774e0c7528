"""From whatever the user gave to the graph that the core translates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnxport.plugin import Capture, InputSpec, Training, dynamic_dimensions, input_specs
from onnxport_mxnet._capture.graph import DOMAIN, SourceGraph, build_graph
from onnxport_mxnet._capture.inputs import adopt_given_names, resolve_inputs
from onnxport_mxnet._capture.live import to_numpy
from onnxport_mxnet._capture.options import Options
from onnxport_mxnet._capture.precision import choose_precision
from onnxport_mxnet._capture.source import Source, load_source
from onnxport_mxnet._capture.weight_shapes import weight_shape
from onnxport_mxnet._capture.weights import adopt_structural_names, check_widths, do_without_weights, weight_names
from onnxport_mxnet._symbols.attributes import parse_attribute
from onnxport_mxnet._symbols.names import find_outputs
from onnxport_mxnet._symbols.symbol import Entry
from onnxport_mxnet._symbols.training import inference_heads, inference_inputs, variables_needed
from onnxport_mxnet._symbols.wording import listed


@dataclass(frozen=True)
class Original:
    """What it takes to run the captured model in MXNet."""

    heads: Sequence[Entry]
    captured: SourceGraph
    options: Options
    source: Source


def capture(model: Any, inputs: Any, options: Options, *, structure_only: bool = False) -> Capture:
    specs = input_specs(to_numpy(inputs))
    source = load_source(model, specs, options)
    symbol = source.symbol
    weights = weight_names(symbol, symbol.walk(symbol.heads))
    adopt_structural_names(source, weights)
    if structure_only and source.weights_origin is None:
        do_without_weights(source, weights)
    choose_precision(source, options.float32)
    adopt_given_names(source, specs)
    heads = _heads(source, specs, options, weights)
    resolved = resolve_inputs(source, heads, specs, weights)
    check_widths(source, symbol.walk(heads, inference_inputs))
    captured = build_graph(symbol, heads, resolved, source.weights)

    def training() -> Training:
        from onnxport_mxnet._capture import gradient

        return gradient.training(source, heads)

    return Capture(
        DOMAIN,
        captured.graph,
        source=Original(heads, captured, options, source),
        output_names=captured.output_names,
        dynamic=dynamic_dimensions(list(resolved.values())),
        example={name: spec.example for name, spec in resolved.items() if spec.example is not None},
        files=source.files,
        convert_attribute=_convert_attribute,
        weight_shape=weight_shape if source.absent_weights else None,
        notes=source.notes,
        training=training,
    )


def _heads(source: Source, specs: Sequence[InputSpec], options: Options, weights: set[str]) -> list[Entry]:
    symbol = source.symbol
    if options.outputs:
        names = [options.outputs] if isinstance(options.outputs, str) else options.outputs
        return list(dict.fromkeys(entry for name in names for entry in find_outputs(symbol, name)))
    known = weights.union(source.weights)
    if len(specs) >= len(set(variables_needed(symbol, symbol.heads)) - known) and not any(spec.name for spec in specs):
        return symbol.heads  # The user feeds every label that a loss reads.
    heads = inference_heads(symbol, known.union(spec.name for spec in specs if spec.name))
    kept = set(heads)
    if dropped := [symbol.nodes[head.node].name for head in symbol.heads if head not in kept]:
        source.notes.append(f"Outputs that need training labels were left out: {listed(dropped)}.")
    return heads


def _convert_attribute(value: Any, annotation: Any) -> Any:
    return parse_attribute(value, annotation) if isinstance(value, str) else value
