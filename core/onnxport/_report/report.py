"""What an export or a verification found."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from onnxport._model.errors import InputError
from onnxport._model.findings import Measured, Status
from onnxport._model.tensor_info import TensorInfo

FORMAT_VERSION = 1
Stage = Literal["original", "capture", "translation", "pass", "runtime", "file", "second model", "link", "unknown"]


@dataclass(frozen=True)
class Route:
    """How the nodes of one op were translated."""

    op: str
    route: str
    plugin: str
    nodes: int


@dataclass(frozen=True)
class OutputResult:
    """One output on one probe. It passed if there is no `problem`."""

    name: str
    problem: str | None = None
    max_error: float | None = None
    tolerance_used: float | None = None
    """The largest error as a share of its element's tolerance; above 1 is a mismatch."""
    noise: float | None = None
    """How far rounding alone moved the reference, if the error made it worth measuring."""
    ties: str | None = None
    """The differences that were accepted because rounding decides them."""
    weak: str | None = None
    """Why agreement on this probe proves little."""


@dataclass(frozen=True)
class ProbeResult:
    """One set of inputs on one runtime."""

    label: str
    runtime: str
    sizes: dict[str, int] = field(default_factory=dict)
    outputs: list[OutputResult] = field(default_factory=list)
    problem: str | None = None
    """What went wrong before any values could be compared."""

    @property
    def problems(self) -> list[str]:
        outputs = [f"output '{output.name}': {output.problem}" for output in self.outputs if output.problem]
        return [self.problem] if self.problem else outputs

    def __str__(self) -> str:
        return ", ".join([self.label, *(f"{name}={size}" for name, size in self.sizes.items())])


@dataclass(frozen=True)
class LayerError:
    """A layer's largest errors, relative to the size of its values; None where shapes or NaNs differ."""

    layer: str
    op: str
    own: float | None
    """Given the reference's values as its inputs."""
    total: float | None
    """With what it inherits from earlier layers."""
    faulty: bool


@dataclass(frozen=True)
class Diagnosis:
    """Where a mismatch starts."""

    stage: Stage
    detail: str
    layer: str | None = None
    op: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    plugin: str | None = None
    pass_name: str | None = None
    location: str | None = None
    reproducer: str | None = None


@dataclass(frozen=True)
class LayerCost:
    """A layer of a quantised or float16 export."""

    layer: str
    op: str
    weights: int
    precision: str
    """What it was written in."""
    kept: bool
    """Whether that is more precise than was asked for."""
    cost: float | None = None
    """What the output loses when this layer alone has the precision that was asked for, if that was measured."""
    error: float | None = None
    """An estimate of its own error in that precision, relative to the size of its output."""


@dataclass(frozen=True)
class Narrowing:
    """What a lossy export gained, and where it loses."""

    way: str
    bytes_before: int
    bytes_after: int
    """Of the weights."""
    layers: list[LayerCost] = field(default_factory=list)
    measure: str | None = None
    """What the layers' costs are in: `kl`, 1 less `cosine` or `top1`, or the square of `error`."""
    speedup: float | None = None


@dataclass
class Report:
    """`status` is `skipped` if no verification was asked for, and `not verified` if none was possible."""

    framework: str
    status: Status = "skipped"
    reason: str | None = None
    """Why the status is `mismatch` or `not verified`."""
    path: str | None = None
    opset: int | None = None
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    reference: str | None = None
    probes: list[ProbeResult] = field(default_factory=list)
    devices: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each runtime and device, the nodes that ran there."""
    diagnosis: Diagnosis | None = None
    layers: list[LayerError] = field(default_factory=list)
    """Filled on a mismatch, or on request."""
    routes: list[Route] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)
    """What the probes did not reach."""
    not_judged: dict[str, int] = field(default_factory=dict)
    """How many values were left out of the comparison, by the reason."""
    compared: int = 0
    """How many values agree."""
    extreme_probes: list[str] = field(default_factory=list)
    """The labels of the probes whose values are far from the example's."""
    measures: list[Measured] = field(default_factory=list)
    """What the model costs in the measures of its budget."""
    narrowing: Narrowing | None = None

    @property
    def verified(self) -> bool:
        return self.status == "verified"

    @property
    def max_error(self) -> float | None:
        """The largest absolute error before any excuse. An extreme probe counts only if it fails."""
        probes = (probe for probe in self.probes if probe.problems or probe.label not in self.extreme_probes)
        errors = (output.max_error for probe in probes for output in probe.outputs)
        return max((error for error in errors if error is not None), default=None)

    @property
    def weak_outputs(self) -> dict[str, str]:
        """The outputs whose check proved little on every probe, with the reason."""
        results = [output for probe in self.probes for output in probe.outputs]
        strong = {output.name for output in results if not output.weak}
        return {output.name: output.weak for output in reversed(results) if output.weak and output.name not in strong}

    def to_json(self) -> str:
        derived = {"max_error": self.max_error, "weak_outputs": self.weak_outputs}
        return json.dumps(_finite({"format": FORMAT_VERSION, **dataclasses.asdict(self), **derived}), indent=2)

    def to_html(self) -> str:
        """One page that needs no other file."""
        from onnxport._report.page import page

        return page(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        try:
            stored = json.loads(text)
            if stored["format"] > FORMAT_VERSION:
                raise InputError(f"the report has format {stored['format']}; upgrade onnxport to read it")
            report = cls(**{each.name: stored[each.name] for each in dataclasses.fields(cls) if each.name in stored})
            report.inputs, report.outputs = (
                [TensorInfo(**each) for each in stored[key]] for key in ("inputs", "outputs")
            )
            report.routes = [Route(**route) for route in stored["routes"]]
            report.probes = [
                ProbeResult(**probe | {"outputs": [OutputResult(**output) for output in probe["outputs"]]})
                for probe in stored["probes"]
            ]
            report.layers = [LayerError(**layer) for layer in stored["layers"]]
            report.diagnosis = stored["diagnosis"] and Diagnosis(**stored["diagnosis"])
            # A value that is not finite is stored as null.
            report.measures = [
                Measured(**each | {"value": math.nan if each["value"] is None else each["value"]})
                for each in stored.get("measures", ())
            ]
            if narrowing := stored.get("narrowing"):
                layers = [LayerCost(**layer) for layer in narrowing["layers"]]
                report.narrowing = Narrowing(**narrowing | {"layers": layers})
            if report.status not in get_args(Status):
                raise KeyError(report.status)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"this is not a report of onnxport ({error!r})") from None
        return report

    def __str__(self) -> str:
        from onnxport._report.summary import summary

        return summary(self).plain


def _finite(tree: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(tree, dict):
        return {key: _finite(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(_finite, tree))
    return None if isinstance(tree, float) and not math.isfinite(tree) else tree
