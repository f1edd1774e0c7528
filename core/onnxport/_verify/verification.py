"""The stage that judges a file, or another model, against a recording of the original."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxport._model.contracts import Check, Placed, Runtime
from onnxport._model.errors import InputError, OnnxportError, UnsupportedError
from onnxport._model.findings import Finding, Findings, Outcome, Trial
from onnxport._model.graphs import has_shape, layer_of, names_of, real_inputs
from onnxport._model.recording import Observation, Recording
from onnxport._targets.portability import portability_of
from onnxport._verify.diagnosis.crashes import first_failing_node
from onnxport._verify.judging.budget import judge_by_budget
from onnxport._verify.judging.hidden import wrong_scores
from onnxport._verify.judging.judge import Judge, OwnJudge
from onnxport._verify.judging.scales import Usual
from onnxport._verify.judging.tolerance import Standard
from onnxport._verify.judging.weakness import UNMOVED, unmoved_outputs, weakened
from onnxport._verify.probes.cost import Cost
from onnxport._verify.probes.data import notes_on_nans
from onnxport._verify.sides.candidate import Candidate, Staged, one_line
from onnxport._verify.sides.original import Original
from onnxport._workers.runtime import WorkerRuntime

logger = logging.getLogger("onnxport")

# The work that the runs for one distribution may take.
_SAMPLING_WORK = 2e10


@dataclass(frozen=True)
class Criteria:
    standard: Standard
    own_judge: OwnJudge = lambda *_: ()
    budget: Mapping[str, float] | None = None
    """What the candidate may cost. It then takes the place of the other two. If empty, it need only run."""


def verify(
    file: Staged,
    expected: Recording,
    original: Original | None,
    runtimes: Sequence[Runtime],
    checks: Iterable[Check],
    criteria: Criteria,
) -> Findings:
    """`original` is None if only its recording is at hand."""
    if any("\udc80" <= char <= "\udcff" for char in str(file.path)):
        raise InputError(f"ONNX's tools cannot open '{file.path}', since the path is not UTF-8; use another path")
    findings = Findings(expected.reference, notes=portability_of(file.model).notes)
    for check in checks:
        logger.info("Running %s", check.name)
        if problem := check.run(file.path):
            return findings + _general("differs", f"{check.name} rejects the file: {problem}")
    for runtime in runtimes:  # One at a time, to save memory. Each gets its say.
        findings += _in_runtime(file, runtime, expected, original, criteria)
    return findings + Findings(notes=[] if findings.differ else _misdeclared(file.model.graph, expected))


def _in_runtime(
    file: Staged, runtime: Runtime, expected: Recording, original: Original | None, criteria: Criteria
) -> Findings:
    logger.info("Loading the model into %s", runtime.description)
    try:
        try:
            session = runtime.load(file.path)
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            return _general("differs", f"{runtime.description} cannot load the file: {one_line(error)}")
        devices: dict[str, list[str]] = dict(session.devices) if isinstance(session, Placed) else {}
        candidate = Candidate.of_file(file.model, runtime, file.adapt(session))
        return judge_all(candidate, expected, original, criteria) + Findings(devices={runtime.description: devices})
    except UnsupportedError as error:
        gap = str(error).strip().rpartition("\n")[2].lstrip("- ")  # Compilers end a long trace with the cause.
        where = _lacking_layer(file.model, runtime, expected, gap) if isinstance(runtime, WorkerRuntime) else ""
        lack = Finding(None, "not judged", f"{runtime.description}: it lacks an op: {gap}{where}")
        return Findings(trials=[Trial(Observation("loading", {}, {}, []), runtime.description, [lack])])


def _lacking_layer(model: ir.Model, runtime: Runtime, expected: Recording, message: str) -> str:
    """From the node that the message names, or else by a search."""
    words = set(re.split(r"""[\s'"(),!]+""", message))
    node = next((each for each in model.graph.all_nodes() if each.name in words), None)
    node = node or first_failing_node(model, runtime, expected.observations[0].inputs)
    return f" (in the layer '{layer_of(node)}')" if node else ""


def judge_for(candidate: Candidate, expected: Recording, original: Original | None, criteria: Criteria) -> Judge:
    ordinary = [each.outputs for each in expected.observations if not each.is_extreme]
    usual = [Usual(arrays) for arrays in zip(*ordinary, strict=True)]
    if candidate.file is None:
        return Judge(candidate, original, expected.output_names, criteria.standard, usual, criteria.own_judge)
    model = candidate.file.model
    judge = Judge(candidate, original, names_of(model.graph.outputs), criteria.standard, usual, criteria.own_judge)
    if candidate.file.random_outputs:
        work = Cost(real_inputs(model.graph), model).work(expected.observations[0].sizes)
        judge.affordable_runs = int(_SAMPLING_WORK / work)
    return judge


def judge_all(candidate: Candidate, expected: Recording, original: Original | None, criteria: Criteria) -> Findings:
    """Stops at the first probe that differs."""
    judge, observations = judge_for(candidate, expected, original, criteria), expected.observations
    findings = Findings(expected.reference, unseen=expected.unseen, notes=expected.notes)
    if criteria.budget is not None:
        ordinary = [each for each in observations if not each.is_extreme]
        given = [each for each in ordinary if each.label == "your data" and criteria.budget]
        return findings + judge_by_budget(candidate, given or ordinary, judge.names, criteria.budget)
    trials = []
    for number, observation in enumerate(observations, 1):
        logger.info("Running %s on probe %d of %d", candidate.description, number, len(observations))
        trials.append(judge(observation))
        if trials[-1].differs:
            nans = notes_on_nans(observation.inputs) if observation.kind == "given" else []
            return findings + Findings(trials=trials, notes=nans)
    if not judge.heard_plugins and (hidden := wrong_scores(judge.case(observations[0]))):
        trials[0] = replace(trials[0], findings=[hidden, *trials[0].findings])

    graph = candidate.file.model.graph if candidate.file else None
    weak = {judge.names[index]: UNMOVED for index in unmoved_outputs(observations, graph, criteria.standard.precision)}
    if expected.doubt:
        weak = dict.fromkeys(judge.names, expected.doubt)
    notes = [f"the output '{name}' was judged by a plugin" for name in sorted(judge.heard_plugins)]
    return findings + Findings(trials=weakened(trials, weak), notes=notes)


def _general(outcome: Outcome, reason: str) -> Findings:
    return Findings(general=[Finding(None, outcome, reason)])


def _misdeclared(graph: ir.Graph, expected: Recording) -> list[str]:
    """ONNX Runtime overlooks a wrong declaration, but other readers of the file rely on it."""
    return [
        f"the output '{value.name}' does not always have the shape that the file declares, {value.shape}"
        for index, value in enumerate(graph.outputs)
        if not all(
            has_shape(value, output) for each in expected.observations for output in each.outputs[index : index + 1]
        )
    ]
