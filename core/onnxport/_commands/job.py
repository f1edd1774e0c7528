"""The steps that exporting, verifying and recording share."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import importlib.metadata
import logging
import math
import os
import platform
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxport._io.files import StrPath, check_target
from onnxport._model.capture import Capture
from onnxport._model.contracts import Reference, Runtime
from onnxport._model.errors import InputError, OnnxportError, PluginError
from onnxport._model.facts import Facts
from onnxport._model.inputs import Dynamic
from onnxport._model.memory import paused_garbage_collection
from onnxport._model.options import as_list, check_types, several
from onnxport._model.version import VERSION
from onnxport._plugins.manager import Plugins, framework_options
from onnxport._report.errors import MismatchError, NotVerifiedError
from onnxport._report.report import Report
from onnxport._translate.building.schemas import DEFAULT_OPSET
from onnxport._translate.driver import translate
from onnxport._verify.alignment import Alignment
from onnxport._verify.comparison import Standard
from onnxport._verify.data import is_unnamed, notes_on_nans, read_data
from onnxport._verify.diagnosis import Detective, Origin, check_reproducer
from onnxport._verify.observations import Observation, Prober
from onnxport._verify.recording import Recording
from onnxport._verify.verifier import Verifier

logger = logging.getLogger("onnxport")
_SMALL_MODEL_BYTES = 16 << 20


@dataclass(frozen=True)
class VerifyOptions:
    data: Any = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    runtimes: Sequence[str] = ("onnxruntime",)
    expected: StrPath | None = None
    reproducer: StrPath | None = None
    per_layer: bool = False

    def __post_init__(self) -> None:
        check_types(VerifyOptions, vars(self))
        for name, number in (("rtol", self.rtol), ("atol", self.atol), ("seed", self.seed)):
            if number is not None and not 0 <= number < math.inf:
                raise InputError(f"{name} is {number}; give a finite number that is not negative")
        if self.data is not None and self.expected is not None:
            raise InputError("a recording brings its own inputs; give --data or --expected, not both")


@dataclass(frozen=True)
class GradientOptions:
    gradient: bool = False
    wrt: Collection[str] | None = None

    def __post_init__(self) -> None:
        check_types(GradientOptions, vars(self))


def _is_small_and_precise(graph: ir.Graph) -> bool:
    """Whether further probes are cheap, and large inputs will not overflow."""
    weights = [value.const_value for value in graph.initializers.values() if value.const_value is not None]
    dtypes = {value.dtype for value in graph.inputs} | {weight.dtype for weight in weights}
    return sum(weight.nbytes for weight in weights) < _SMALL_MODEL_BYTES and ir.DataType.FLOAT16 not in dtypes


class Job:
    """One model on its way through. `options` holds the fields of `VerifyOptions` and the framework's own."""

    def __init__(self, plugins: Iterable[object], options: Mapping[str, Any]) -> None:
        shared = {field.name for field in dataclasses.fields(VerifyOptions)}
        self.options = VerifyOptions(**{name: value for name, value in options.items() if name in shared})
        self._framework_options = {name: value for name, value in options.items() if name not in shared}
        self.plugins = Plugins(plugins)
        self.data = read_data(self.options.data)
        self.recording = None if self.options.expected is None else Recording.load(Path(self.options.expected))
        self.report = Report(self.recording.framework if self.recording else "")
        self.reference: Reference | None = None
        self._untried: str | None = None
        self._precision: str | None = None

    def again(self, options: Mapping[str, Any]) -> Job:
        """A new job on the same model, with these fields of `VerifyOptions` changed, and against no recording."""
        if unknown := options.keys() - {field.name for field in dataclasses.fields(VerifyOptions)}:
            raise InputError(f"'{min(unknown)}' is not an option of verification; give it to export")
        job = copy.copy(self)
        job.options = dataclasses.replace(dataclasses.replace(self.options, expected=None), **options)
        job.data = read_data(options["data"]) if "data" in options else self.data
        job.report, job.recording, job.reference, job._untried = Report(self.report.framework), None, None, None
        vars(job).pop("runtimes", None)
        return job

    @functools.cached_property
    def runtimes(self) -> list[Runtime]:
        known: dict[str, Any] = {runtime.name: runtime for _, runtime in self.plugins.provided("onnxport_runtimes")}
        chosen = []
        for text in dict.fromkeys(several(self.options.runtimes) or [""]):
            name, _, device = text.partition(":")
            if name not in known:
                raise InputError(f"there is no runtime '{name}'; choose from: {', '.join(known)}")
            if device and not hasattr(known[name], "on"):
                raise InputError(f"the runtime '{name}' has no choice of device; leave out ':{device}'")
            chosen.append(known[name].on(device) if device else known[name])
        return chosen

    def gradient_options(self, model: Any, inputs: Any, framework: str | None) -> GradientOptions:
        """Takes them out of the options given. A framework that has an option of such a name keeps it."""
        given = self._framework_options
        if names := given.keys() & vars(GradientOptions()):
            own = dataclasses.fields(self.plugins.framework_for(model, inputs, framework).options)
            names -= {field.name for field in own}
        return GradientOptions(**{name: given.pop(name) for name in names})

    @paused_garbage_collection()
    def capture(
        self, model: Any, inputs: Any, framework: str | None, implied: Any = None, *, structure_only: bool = False
    ) -> Capture:
        """Where the user describes no inputs, the model's own word goes first, then the data's, then `implied`."""
        chosen = self.plugins.framework_for(model, inputs, framework)
        self.report.framework = chosen.name
        options = framework_options(chosen, self._framework_options)
        hook = functools.partial(
            self.plugins.hook.onnxport_capture, framework=chosen.name, model=model, options=options
        )
        logger.info("Reading the model")
        try:
            capture: Capture | None = hook(inputs=inputs, structure_only=structure_only)
        except InputError:
            implied = self._inputs_of_data() or implied
            if inputs is not None or not implied:
                raise
            capture = hook(inputs=implied, structure_only=structure_only)
        if capture is None:
            raise PluginError(f"no plugin captures models of the framework '{chosen.name}'")
        self.report.notes += capture.notes
        return capture

    def facts(self, capture: Capture) -> Facts:
        """Valid sizes and indices, as far as the model can be translated."""
        try:
            return translate(capture, self.plugins.registry(capture.framework), DEFAULT_OPSET, partial=True).facts
        except OnnxportError:
            return Facts()

    def _inputs_of_data(self) -> Any:
        if self.recording:
            arrays = self.recording.observations[0].inputs
            return {name: (self.recording.shapes.get(name, each.shape), each.dtype) for name, each in arrays.items()}
        if not self.data:
            return None
        # Arrays that were made without a thought for dtypes are float64; the model's own dtype is meant.
        specs = {name: array.shape if array.dtype.name == "float64" else array for name, array in self.data[0].items()}
        return list(specs.values()) if is_unnamed(self.data[0]) else specs

    def check_outputs(self, capture: Capture | None, target: StrPath | None, read: Iterable[StrPath] = ()) -> None:
        """Raises if `target` or the reproducer would replace a file that the job reads, or each other."""
        given = (*as_list(self.options.data), self.options.expected)
        files = [*read, *self.plugins.files, *(capture.files if capture else ())]
        files += [each for each in given if isinstance(each, str | os.PathLike)]
        if target is not None:
            check_target(Path(target), files)
        if self.options.reproducer is not None:
            check_reproducer(Path(self.options.reproducer), [*files, *as_list(target)])

    @contextlib.contextmanager
    def started_reference(self, capture: Capture) -> Iterator[None]:
        """Starts the reference early, so that it loads while the export runs. A failure waits until it is needed."""
        self._no_reference = f"no plugin can run models of {capture.framework}"
        try:
            self.reference = None if self.recording else self.plugins.hook.onnxport_reference(capture=capture)
        except NotVerifiedError as error:
            self._no_reference = str(error)
        try:
            yield
        except NotVerifiedError as error:
            if error.report is not None:
                raise
            self.report.status, self.report.reason = "not verified", str(error)
            raise NotVerifiedError(f"not verified: {error}", self.report) from None
        finally:
            if self.reference is not None:
                self.reference.close()

    def require_reference(self) -> Reference:
        if self.reference is None:
            raise NotVerifiedError(self._no_reference)
        return self.reference

    def observations(
        self, capture: Capture, inputs: Sequence[ir.Value], dynamic: Mapping[str, Dynamic], facts: Facts
    ) -> Iterator[Observation]:
        if self.recording:
            yield from self.recorded(inputs, self.recording.fitting(inputs))
            return
        report, reference = self.report, self.require_reference()
        prober = Prober(reference, inputs, dynamic, facts, capture.example, self.data, self.options.seed, report.notes)
        prober.doubtful_sizes = capture.doubtful_sizes
        prober.thorough = not self.data and not self._precision and _is_small_and_precise(capture.graph)
        for observation in prober.observations(wants_more=lambda: bool(report.weak_outputs)):
            report.reference = reference.description
            yield observation

    def widened_observations(
        self, capture: Capture, facts: Facts, alignment: Alignment, *, asked: bool
    ) -> Iterator[Observation]:
        """Probes that also vary each dimension that a file declares dynamic."""
        inputs, dynamic = alignment.widened(capture.graph.inputs, capture.dynamic, asked=asked)
        facts.follow({name: each.example for name, each in dynamic.items() if name not in capture.dynamic})
        return self.observations(capture, inputs, dynamic, facts)

    def recorded(self, inputs: Sequence[ir.Value], probes: Sequence[Observation]) -> Iterator[Observation]:
        """`probes` of the recording. If they all pass but leave a dimension of `inputs` untried, nothing is proven."""
        assert self.recording is not None
        self.report.reference = self.recording.description
        self._untried = self.recording.unvaried(inputs, probes)
        yield from probes

    def standard(self, precision: str | None = None) -> Standard:
        self._precision = precision
        return Standard(self.options.rtol, self.options.atol, precision)

    def note_versions(self) -> None:
        self.report.versions = {"onnxport": VERSION, "python": platform.python_version()}
        self.report.versions |= {name: importlib.metadata.version(name) for name in ("numpy", "onnx", "onnx-ir")}

    @contextlib.contextmanager
    def optional(self, failure: str) -> Iterator[None]:
        """The verdict stands, whatever happens to its explanation."""
        try:
            yield
        except Exception as error:
            self.report.notes.append(f"{failure}: {error if isinstance(error, OnnxportError) else repr(error)}")

    def verify(
        self, verifier: Verifier, path: Path, observations: Iterable[Observation], origin: Origin | None = None
    ) -> None:
        """Raises unless the file at `path` is verified."""
        report = self.report
        self.note_versions()
        checks = [check for _, check in self.plugins.provided("onnxport_checks")]
        failure = verifier.run(path, checks, self.runtimes, observations, report)
        if failure:
            report.notes += notes_on_nans(failure.observation.inputs)
            reproducer = None if self.options.reproducer is None else Path(self.options.reproducer)
            with self.optional("the first bad layer could not be found"):
                Detective(verifier, failure, origin, reproducer).diagnose(report)
        elif self.options.per_layer and verifier.first_observation:
            with self.optional("the errors by layer could not be measured"):
                probe = verifier.layer_probe(verifier.first_observation, self.runtimes[0])
                report.layers = [each.for_report() for each in probe.measurements()] if probe else []
        if report.verified and self._untried:
            report.status, report.reason = "not verified", self._untried
        if report.status == "mismatch":
            raise MismatchError(str(report), report)
        if report.status == "not verified":
            raise NotVerifiedError(f"not verified: {report.reason}", report)
