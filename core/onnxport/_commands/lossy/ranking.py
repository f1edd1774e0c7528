"""Measures what each layer costs when it alone is narrowed."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx_ir.passes.common import NameFixPass

from onnxport._commands.lossy.graphs import Graph, Runner, calling, loaded
from onnxport._commands.lossy.schemes import Scheme
from onnxport._model.arrays import Array, Inputs
from onnxport._model.bundle import Call, Sample
from onnxport._model.findings import Measured
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.switches import switch_name
from onnxport._targets.runtimes import OnnxRuntime
from onnxport._verify.judging.budget import Limits, Meter, loss

logger = logging.getLogger("onnxport")

_FEWEST_GROUPS, _MOST_SAMPLES = 16, 4


class Place(NamedTuple):
    graph: str
    layer: int


def smooth_measure(measured: Measured, expected: Array) -> str:
    """One layer seldom changes a label, but it moves the odds."""
    return "kl" if measured.name == "top1" and expected.dtype.kind == "f" else measured.name


def losses_by_layer(
    graphs: Sequence[Graph],
    schemes: Mapping[str, Scheme],
    places: Sequence[Place],
    samples: Sequence[Sample],
    output: str,
    measure: str,
    runs: float,
) -> list[float]:
    """Runs a sample about `runs` times. If that is too few, neighbours are narrowed together and share their loss."""
    groups = _groups(places, max(int(runs), _FEWEST_GROUPS))
    samples = samples[: int(np.clip(runs / len(groups), 1, _MOST_SAMPLES))]
    runners = {graph.name: _switchboard(schemes[graph.name], graph, groups) for graph in graphs}
    switches = [switch_name(index) for index in range(len(groups))]

    def with_only(chosen: str | None) -> Call:
        def run(graph: Graph, inputs: Inputs) -> Sequence[Array]:
            return runners[graph.name](inputs | {name: np.array(name == chosen) for name in switches})

        return calling(graphs, run)

    plain = [(sample, results[output]) for sample in samples if output in (results := sample(with_only(None)))]
    losses = []
    for number, (group, switch) in enumerate(zip(groups, switches, strict=True), 1):
        logger.info("Measuring what each layer costs: %d of %d", number, len(groups))
        meter = Meter(Limits({measure: 0}))
        findings = [meter.add([output], [sample(with_only(switch))[output]], [wanted]) for sample, wanted in plain]
        is_broken = any(each.outcome == "differs" for found in findings for each in found)
        lost = math.inf if is_broken else max(map(loss, meter.measured()), default=0)
        shares = [(schemes[graph].error(layer, 0) or 0) ** 2 + 1e-12 for graph, layer in group]
        losses += [lost * share / sum(shares) for share in shares]
    return losses


def _groups(places: Sequence[Place], count: int) -> list[Sequence[Place]]:
    count = min(count, len(places))
    return [places[len(places) * at // count : len(places) * (at + 1) // count] for at in range(count)]


def _switchboard(scheme: Scheme, graph: Graph, groups: Sequence[Sequence[Place]]) -> Runner:
    model = scheme.with_switches([[layer for name, layer in group if name == graph.name] for group in groups])
    remove_dead_code(model)
    NameFixPass()(model)
    return loaded(model, OnnxRuntime(of_parts=True))
