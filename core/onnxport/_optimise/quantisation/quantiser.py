"""Calibrates a model once, and then writes it with any choice of a form for each layer."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxport._model.arrays import Array
from onnxport._model.contracts import Target
from onnxport._optimise.editing import operand
from onnxport._optimise.quantisation import static
from onnxport._optimise.quantisation.forms import Abilities, Form, carries_state, forms_of
from onnxport._optimise.quantisation.layers import Layer, Use, find_layers
from onnxport._optimise.quantisation.nodes import Inserter
from onnxport._optimise.quantisation.rounding import Rounded, round_matrix
from onnxport._optimise.quantisation.smoothing import input_noise, smoothing_factors
from onnxport._optimise.quantisation.statistics import Histogram, Moments, patches
from onnxport._optimise.quantisation.weights import LayerWriter, QuantisedInputs
from onnxport._optimise.switches import behind_switches

# The moments of a large model are kept in smaller squares, to stay within this memory.
_MOMENTS_BYTES, _SIDES = 1 << 30, (2048, 1024, 512, 256, 128, 32)
_ROWS_FOR_ERROR = 256


class Quantiser:
    """A level is a place in a layer's list of forms. The level past its end leaves the layer as it is."""

    def __init__(self, model: ir.Model, way: str, target: Target, *, data_is_real: bool) -> None:
        self.model, self.way, self.data_is_real = model, way, data_is_real
        self.can = Abilities.of(target, model.opset_imports[""])
        self._not_finite = {each.weight.name for each in find_layers(model) if not np.isfinite(each.matrix()).all()}
        self.layers = self._layers_in(model)
        total, steps = sum(layer.size for layer in self.layers), carries_state(model.graph)
        self.forms = [
            forms_of(
                layer,
                way,
                self._abilities_at(layer),
                share=layer.size / total,
                steps=steps,
                has_ranges=self._has_ranges(layer),
            )
            for layer in self.layers
        ]
        region = static.Region(model.graph, self._static(self.layers, [0] * len(self.layers)))
        self._histograms = {str(value.name): Histogram() for value in region.measured}
        self._readers: dict[Hashable, list[Layer]] = defaultdict(list)
        """The layers that have the same inputs, by those."""
        for layer in self.layers:
            if key := self._inputs_of(layer):
                self._readers[key].append(layer)
        widths = {key: layers[0].width for key, layers in self._readers.items()}
        sizes = {side: 4 * sum(width * min(width, side) for width in widths.values()) for side in _SIDES}
        side = next((side for side in _SIDES if sizes[side] <= _MOMENTS_BYTES), _SIDES[-1])
        self._moments = {key: Moments(width, side) for key, width in widths.items()}
        self._rng = np.random.default_rng(0)
        self._rounded, self._factors = functools.cache(self._round), functools.cache(self._smooth)

    def _layers_in(self, model: ir.Model) -> list[Layer]:
        return [layer for layer in find_layers(model) if layer.weight.name not in self._not_finite]

    def _abilities_at(self, layer: Layer) -> Abilities:
        """ONNX Runtime fails to load a branch or a loop whose MatMul takes blocks from outside by DequantizeLinear."""
        is_nested = any(use.node.graph is not self.model.graph for use in layer.uses if use.role == "product")
        return replace(self.can, block_bits=()) if is_nested and not self.can.has_own_op else self.can

    def _has_ranges(self, layer: Layer) -> bool:
        """Ranges from drawn inputs would clip real ones, and no check on drawn inputs would show it."""
        are_static = (
            use.role == "convolution" and static.can_be_static(use.node, self.model.graph) for use in layer.uses
        )
        return self.data_is_real and all(are_static)

    def notes(self) -> list[str]:
        is_convolution = (layer.main_use.role == "convolution" for layer in self.layers)
        if self.way != "int8" or self.data_is_real or not self.can.static or not any(is_convolution):
            return []
        return [
            "the convolutions are smaller but no faster: to compute in int8 they need the ranges of real inputs; "
            "give a few dozen with --data"
        ]

    def _observed(self, layer: Layer) -> list[Use]:
        """The uses whose inputs can be watched, and meet all of the layer's rows."""
        uses = [use for use in layer.uses if use.role in ("product", "convolution")]
        return [
            use for use in uses if use.node.graph is self.model.graph and use.node.attributes.get_int("group", 1) == 1
        ]

    def _inputs_of(self, layer: Layer) -> tuple[Hashable, ...]:
        return tuple(use.data if use.role == "product" else use.node for use in self._observed(layer))

    @property
    def watched(self) -> list[str]:
        """The values that `observe` needs."""
        inputs = (str(use.data.name) for layer in self.layers for use in self._observed(layer))
        return list(dict.fromkeys([*inputs, *self._histograms]))

    def observe(self, values: Mapping[str, Array]) -> None:
        for name, histogram in self._histograms.items():
            histogram.add(values[name])
        for key, (layer, *_) in self._readers.items():
            for use in self._observed(layer):
                x, shape = values[str(use.data.name)].astype(np.float32, copy=False), operand(use.node, 1).shape
                if x.size and use.role == "convolution" and shape is not None:
                    self._moments[key].add(patches(x, use.node, shape.numpy()[2:], self._rng))
                elif x.size:
                    self._moments[key].add(x.reshape(-1, layer.width))

    def _moments_of(self, layer: Layer) -> Moments | None:
        moments = self._moments.get(self._inputs_of(layer))
        return moments if moments is not None and moments.are_usable else None

    def _factors_of(self, layer: Layer, form: Form) -> Array | None:
        if form.arithmetic != "dynamic" or len(layer.uses) > 1 or self._moments_of(layer) is None:
            return None
        return self._factors(self._inputs_of(layer), form.grid.highest)

    def _smooth(self, key: Hashable, levels: int) -> Array | None:
        return smoothing_factors(self._moments[key], [layer.matrix() for layer in self._readers[key]], levels)

    def _round(self, index: int, level: int) -> Rounded:
        layer, form = self.layers[index], self.forms[index][level]
        moments, factors = self._moments_of(layer), self._factors_of(layer, form)
        is_fine_enough = form.arithmetic == "blocks" and not form.grid.is_4_bit
        squares = () if moments is None or is_fine_enough else moments.damped(factors, are_real=self.data_is_real)
        return round_matrix(layer.matrix() if factors is None else layer.matrix() * factors, form.grid, squares)

    def error(self, index: int, level: int) -> float:
        """An estimate of the error that the layer makes by itself, relative to the size of its output."""
        layer, form = self.layers[index], self.forms[index][level]
        rows = slice(None, None, max(1, layer.rows // _ROWS_FOR_ERROR))
        moments, factors = self._moments_of(layer), self._factors_of(layer, form)
        matrix, divisors = layer.matrix()[rows], 1.0 if factors is None else factors
        change = self._rounded(index, level).restored(rows) / divisors - matrix
        if moments is None:
            noise, signal = float(np.vdot(change, change)), float(np.vdot(matrix, matrix))
        else:
            noise, signal = moments.power_of(change), moments.power_of(matrix)
            noise += input_noise(moments, matrix, divisors) if form.arithmetic in ("dynamic", "static") else 0
        return math.sqrt(max(noise, 0) / signal) if signal > 0 else 0

    @functools.cached_property
    def _ranges(self) -> dict[str, static.Range]:
        return {name: static.Range.of(each, symmetric=self.can.symmetric) for name, each in self._histograms.items()}

    def _static(self, layers: Sequence[Layer], levels: Sequence[int]) -> list[ir.Node]:
        chosen = zip(layers, self.forms, levels, strict=True)
        are_static = (layer for layer, forms, level in chosen if level == 0 and forms[0].arithmetic == "static")
        return [use.node for layer in are_static for use in layer.uses]

    def write(self, levels: Sequence[int]) -> ir.Model:
        """A new model. Weights that nothing reads any more are still in it."""
        model = self.model.clone()
        layers = self._layers_in(model)
        region = static.Region(model.graph, self._static(layers, levels))
        scales = {node: self._ranges[region.range_name(operand(node))].scale for node in region.convolutions}
        region.write(model, self._ranges)
        inputs: QuantisedInputs = {}
        for index, (layer, level) in enumerate(zip(layers, levels, strict=True)):
            if level < len(self.forms[index]):
                self._write_layer(model, layer, index, level, scales, inputs, self.can)
        model.graph.sort()  # A rounded input stands before the first layer that was written, and others may share it.
        return model

    def with_switches(self, groups: Sequence[Sequence[int]]) -> ir.Model:
        """The float model, in which the layers of a group take their first form when its switch is set."""
        model = self.model.clone()
        layers = self._layers_in(model)
        limits = {
            node: [self._ranges[str(value.name)] for value in (operand(node), static.result_of(node))]
            for node in self._static(layers, [0] * len(layers))
        }
        copies = behind_switches(model, [[use.node for at in group for use in layers[at].uses] for group in groups])
        for node, (before, after) in limits.items():
            copy = copies[node]
            copy.replace_input_with(0, static.through_integers(Inserter(model, copy), operand(copy), before))
            static.round_result(model, copy.outputs[0], after)
        scales = {copies[node]: before.scale for node, (before, _) in limits.items()}
        in_a_branch = replace(self.can, has_own_op=True)  # Only ONNX Runtime will load this model.
        for index in (index for group in groups for index in group):
            uses = [use._replace(node=copies[use.node]) for use in layers[index].uses]
            self._write_layer(model, replace(layers[index], uses=uses), index, 0, scales, {}, in_a_branch)
        return model

    def _write_layer(
        self,
        model: ir.Model,
        layer: Layer,
        index: int,
        level: int,
        input_scales: Mapping[ir.Node, float],
        inputs: QuantisedInputs,
        can: Abilities,
    ) -> None:
        form, rounded = self.forms[index][level], self._rounded(index, level)
        if form.arithmetic == "static":
            for use in layer.uses:
                static.write_convolution(model, use.node, rounded, input_scales[use.node])
        else:
            factors = self._factors_of(self.layers[index], form)
            LayerWriter(model, layer, form, rounded, can).write(factors, inputs)
