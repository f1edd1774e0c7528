"""From a capture and its reference to a recording of the probes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxport._commands.stages.building import Built, reading_of
from onnxport._commands.stages.settings import Settings
from onnxport._model.capture import Capture, output_names
from onnxport._model.contracts import Reference
from onnxport._model.edits import inputs_of, starts_inside
from onnxport._model.facts import Facts
from onnxport._model.recording import Recording
from onnxport._plugins.manager import Plugins
from onnxport._verify.probes.prober import Probing, Subject, record
from onnxport._verify.recorded import fitting, from_inside, with_reruns
from onnxport._verify.sides.alignment import Alignment
from onnxport._verify.sides.original import Original


@dataclass(frozen=True)
class Evidence:
    recording: Recording
    original: Original | None = None
    """None if the recording was made elsewhere."""

    def standalone(self) -> Recording:
        """With the runs that the judge would otherwise ask the original for."""
        return self.recording if self.original is None else with_reruns(self.recording, self.original)

    def ordinary(self) -> Evidence:
        """Without the extreme probes, on which a lossy model may well be worse."""
        observations = [each for each in self.recording.observations if not each.is_extreme]
        return replace(self, recording=replace(self.recording, observations=observations))


def subject_of(capture: Capture, facts: Facts) -> Subject:
    names, inputs = output_names(capture), inputs_of(capture)
    return Subject(capture.framework, inputs, names, capture.dynamic, capture.example, facts, capture.doubtful_sizes)


def widened(subject: Subject, file: ir.Model, alignment: Alignment, *, asked: bool) -> Subject:
    """`subject`, also varying each dimension that a file declares dynamic."""
    inputs, dynamic = alignment.widened(subject.inputs, subject.dynamic, asked=asked)
    subject.facts.follow({name: each.example for name, each in dynamic.items() if name not in subject.dynamic})
    return replace(subject, inputs=inputs, dynamic=dynamic, file=file)


def gather(
    original: Original,
    subject: Subject,
    capture: Capture,
    plugins: Plugins,
    settings: Settings,
    *,
    precision: str | None = None,
    extremes: bool = True,
) -> Evidence:
    if starts_inside(capture):
        whole, (translation, facts) = capture.base, reading_of(capture.base, plugins)
        original = replace(original, translation=translation)
        evidence = gather(
            original, subject_of(whole, facts), whole, plugins, settings, precision=precision, extremes=extremes
        )
        return Evidence(from_inside(evidence.standalone(), original, capture.inputs, capture.inner))
    options = settings.options
    # With both their own inputs and their own tolerance, users have chosen the whole test.
    is_chosen = bool(settings.data) and (options.rtol, options.atol) != (None, None)
    probing = Probing(
        options.seed,
        settings.data,
        extremes and not is_chosen,
        precision,
        lambda example: plugins.all("onnxport_probes", capture=capture, example=example, seed=options.seed),
    )
    return Evidence(record(original, subject, probing), original)


def evidence_for_export(
    capture: Capture, reference: Callable[[], Reference], built: Built, plugins: Plugins, settings: Settings
) -> Evidence:
    """The user's recording, or else a new one. `reference` is asked for only then."""
    if settings.recording:
        return Evidence(fitting(settings.recording, inputs_of(capture)))
    original = Original(reference(), capture.graph, built.exact)
    return gather(original, subject_of(capture, built.translation.facts), capture, plugins, settings)
