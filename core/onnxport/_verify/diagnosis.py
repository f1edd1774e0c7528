"""Finds the first bad layer of a mismatch, and the stage to blame for it."""

from __future__ import annotations

import dataclasses
import logging
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxport._io.files import StrPath, writing
from onnxport._io.publishing import saving
from onnxport._model.capture import arguments_of
from onnxport._model.contracts import Pass, Runtime
from onnxport._model.errors import InputError
from onnxport._report.report import Diagnosis, Report, Stage
from onnxport._targets.runtimes import OnnxRuntime, ReferenceEvaluator
from onnxport._verify.comparison import compare
from onnxport._verify.layers import LayerProbe, Measurement
from onnxport._verify.observations import Observation
from onnxport._verify.recording import Recording
from onnxport._verify.self_disagreement import first_disagreement
from onnxport._verify.verifier import Failure, Verifier

logger = logging.getLogger("onnxport")

REPRODUCER_MODEL, REPRODUCER_RECORDING = "model.onnx", "expected.npz"
_LAYER_LABEL = "layer "
# A layer that barely misses its tolerance is not the cause if a later one misses by this much more.
_DWARFED = 30


def check_reproducer(folder: Path, used: Iterable[StrPath]) -> None:
    """Raises if a reproducer in `folder` would replace one of the `used` paths, or anything but an earlier one."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"'{folder}' is not a folder; give --reproducer a folder of its own")
    model, recording = folder / REPRODUCER_MODEL, folder / REPRODUCER_RECORDING
    taken = {Path(path).resolve() for path in used}
    for file in (folder, model, recording):
        if file.resolve() in taken or (file != folder and file.exists() and not _is_reproducer(folder)):
            raise InputError(f"a reproducer would replace '{file}'; give --reproducer a folder of its own")


def _is_reproducer(folder: Path) -> bool:
    try:
        return Recording.load(folder / REPRODUCER_RECORDING).observations[0].label.startswith(_LAYER_LABEL)
    except InputError:
        return False


@dataclass(frozen=True)
class Origin:
    """How our own export was made. A file from elsewhere has none."""

    passes: Sequence[Pass]
    rebuild: Callable[[Sequence[Pass]], ir.Model]
    plugins: Mapping[str, str]


@dataclass
class Detective:
    verifier: Verifier
    failure: Failure
    origin: Origin | None
    reproducer: Path | None

    def diagnose(self, report: Report) -> None:
        if self.verifier.reference is None:
            return
        if set(self.failure.observation.unrepeatable or ()).difference(self.verifier.judge.random):
            report.diagnosis = _of_original(self._unsteady_layer())
            return
        verifier, guilty_pass = self._simplest_failing()
        probe = verifier.layer_probe(self.failure.observation, self.failure.runtime)
        assert probe is not None
        measurements = list(probe.measurements())
        faults = [each for each in measurements if each.problem]
        worst = max((each.severity for each in faults), default=0)
        culprit = next((each for each in faults if each.severity * _DWARFED >= min(worst, _DWARFED**2)), None)
        report.layers = [each.for_report() for each in measurements]
        if culprit is None:
            found = self._without_culprit(probe, len(measurements))
        else:
            found = self._of_layer(probe, culprit, report.framework)
        if guilty_pass and found.stage not in ("runtime", "original"):
            detail = f"the model is right before this pass and wrong after it; {found.detail}"
            found = dataclasses.replace(found, stage="pass", pass_name=guilty_pass.name, detail=detail)
        report.diagnosis = found

    def _unsteady_layer(self) -> ir.Node | None:
        source, observation = self.verifier.source, self.failure.observation
        reference = observation.reference or self.verifier.reference
        assert source is not None and reference is not None
        return first_disagreement(source, observation.inputs, reference, reference)

    def _fails(self, verifier: Verifier, runtime: Runtime) -> bool:
        with tempfile.TemporaryDirectory() as folder, saving(verifier.model, Path(folder, "model.onnx")) as path:
            try:
                session = runtime.load(path)
            except Exception:
                return True
            return bool(verifier.judge(session, runtime.description, self.failure.observation).problems)

    def _simplest_failing(self) -> tuple[Verifier, Pass | None]:
        """The model with the fewest optional passes that still fails, and the pass that breaks it, if one does."""
        optional = [each for each in self.origin.passes if not each.required] if self.origin else []
        if not self.origin or not optional:
            return self.verifier, None
        origin, whole = self.origin, self.verifier

        def with_first(count: int) -> Verifier:
            logger.info("Trying the model with %d of %d passes", count, len(optional))
            model = origin.rebuild([each for each in origin.passes if each.required or each in optional[:count]])
            return Verifier(model, whole.standard, whole.source, whole.reference)

        if self._fails(plain := with_first(0), self.failure.runtime):
            return plain, None
        good, bad, failing = 0, len(optional), whole
        while bad - good > 1:
            middle = (good + bad) // 2
            if self._fails(candidate := with_first(middle), self.failure.runtime):
                bad, failing = middle, candidate
            else:
                good = middle
        return failing, optional[bad - 1]

    def _of_layer(self, probe: LayerProbe, culprit: Measurement, framework: str) -> Diagnosis:
        part, values = probe.isolate([culprit.name])
        feeds, expected = part.feeds(values), values[culprit.name]
        second = OnnxRuntime() if isinstance(probe.runtime, ReferenceEvaluator) else ReferenceEvaluator()
        try:
            ((opinion,),) = part.run(second, feeds)
            runtime_alone = not compare(culprit.name, opinion, expected, probe.standard).problem
        except Exception:
            runtime_alone = False
        stage: Stage = "runtime" if runtime_alone else "translation" if self.origin else "file"
        detail = f"on the reference's own inputs to this layer, {culprit.problem}"
        if runtime_alone:
            detail += f"; {second.description} gets it right"
        if self.reproducer:
            with writing(self.reproducer):
                self.reproducer.mkdir(parents=True, exist_ok=True)
            for output in part.model.graph.outputs:
                output.dtype = ir.DataType.from_numpy(expected.dtype) if output.dtype is None else output.dtype
                output.shape = ir.Shape([None] * expected.ndim)
            observation = Observation(f"{_LAYER_LABEL}'{culprit.layer.name}'", feeds, {}, [expected])
            recording = Recording(framework, probe.reference.description, [culprit.name], [observation])
            with saving(part.model, self.reproducer / REPRODUCER_MODEL):
                recording.save(self.reproducer / REPRODUCER_RECORDING)
        layer = culprit.layer
        return Diagnosis(
            stage,
            detail,
            layer.name,
            layer.op_type,
            _attributes(layer),
            self.origin.plugins.get(str(layer.name)) if self.origin else None,
            location=layer.doc_string,
            reproducer=str(self.reproducer) if self.reproducer else None,
        )

    def _without_culprit(self, probe: LayerProbe, checked: int) -> Diagnosis:
        observation, source = self.failure.observation, self.verifier.source
        assert source is not None
        names = [str(value.name) for value in source.outputs]
        traced = probe.reference.trace(observation.inputs, names)
        for name, output in zip(names, observation.outputs, strict=False):
            if name in traced and compare(name, traced[name], output, self.verifier.standard).problem:
                if not self.verifier.judge.random and (layer := self._unsteady_layer()):
                    return _of_original(layer)
                detail = "the captured graph itself differs from the model here; a branch or a size was frozen"
                return Diagnosis("capture", detail)
        if isinstance(probe.runtime, OnnxRuntime) and not self._fails(self.verifier, OnnxRuntime(optimise=False)):
            return Diagnosis("runtime", "the model is right once ONNX Runtime's graph optimisations are turned off")
        if not checked:
            return Diagnosis("unknown", "no value inside the ONNX model could be matched with the source's")
        agreeing = f"each of the {checked} layers that could be checked is right by itself"
        if self.verifier.standard.is_fixed:
            return Diagnosis("unknown", f"{agreeing}; the given tolerance may be below the model's rounding noise")
        return Diagnosis("unknown", f"{agreeing}; if small errors add up over the layers, judge them with --rtol")


def _of_original(layer: ir.Node | None) -> Diagnosis:
    detail = (
        f"on the same inputs it differs from itself from run to run{', first at this layer' * bool(layer)}, and the "
        "file does not; either it draws random numbers that the file lacks, or its framework leaves values unset"
    )
    if layer is None:
        return Diagnosis("original", detail)
    return Diagnosis("original", detail, layer.name, layer.op_type, _attributes(layer), location=layer.doc_string)


def _attributes(layer: ir.Node) -> dict[str, str]:
    args, kwargs = arguments_of(layer)
    named = {**{f"argument {index}": value for index, value in enumerate(args)}, **kwargs}

    def is_plain(value: object) -> bool:
        return (
            all(map(is_plain, value)) if isinstance(value, list | tuple) else not isinstance(value, ir.Value | ir.Graph)
        )

    return {name: str(value) for name, value in named.items() if value is not None and is_plain(value)}
