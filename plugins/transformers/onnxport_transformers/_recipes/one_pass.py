"""The tasks that run the model once: classification, ranking, tagging, answering, detection, segmentation, ..."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from onnxport import UnsupportedError
from onnxport.plugin import Bundle
from onnxport_transformers._recipes.job import MODEL, Arrays, Call, Job, arrays, in_batches, taken_by, takes
from onnxport_transformers._samples.preprocessing import Tensors

_BATCHES = 24


def bundle(job: Job) -> Bundle:
    model, kinds = job.model, job.task.reads
    settings = {"use_cache": False} if takes(model.forward, "use_cache") else {}
    example, axes = job.example(kinds, model.forward)

    def preprocessed(things: Sequence[Sequence[Any]]) -> Tensors:
        parts = (job.preprocessor(kind, each) for kind, each in zip(kinds, things, strict=True))
        return taken_by(model.forward, {name: each for part in parts for name, each in part.items()})

    batch = preprocessed([job.few(kind) for kind in kinds])
    answer = job.ask(model, **batch, **settings)
    names = _output_names(job, answer)

    def step(inputs: Tensors) -> Tensors:
        outputs = model(**inputs, **settings)
        return {name: outputs[name] for name in names}

    def sample(things: Sequence[Sequence[Any]], call: Call) -> Arrays:
        inputs = arrays(preprocessed(things))
        return _measured(job, inputs, call(MODEL, inputs))

    def samples() -> list[Any]:
        batches = (in_batches(job.given.of(kind), 8 if kind in ("text", "pairs") else 1, _BATCHES) for kind in kinds)
        return [functools.partial(sample, each) for each in zip(*batches, strict=False)]

    return Bundle(
        {MODEL: job.graph(step, example, axes)},
        scenario=lambda call: call(MODEL, arrays(batch)),
        expected=lambda: arrays({name: answer[name] for name in names}),
        expected_calls=lambda: {MODEL: [arrays(batch)]},
        samples=samples,
    )


def _output_names(job: Job, answer: Mapping[str, Any]) -> list[str]:
    names = [name for name, each in answer.items() if isinstance(each, torch.Tensor)]
    if job.task.name == "feature-extraction":
        # The pooler of a text encoder has an embedding's shape, and is none.
        names = names[:1]
    elif not job.task.name.endswith("feature-extraction"):
        names = [name for name in names if "hidden_state" not in name]
    if not names:
        raise UnsupportedError(f"{type(job.model).__name__} gives no result for {job.task.name}")
    return names


def _measured(job: Job, inputs: Arrays, outputs: Arrays) -> Arrays:
    """The task's results in rows, without those at padded positions."""
    name, first = next(iter(outputs.items()))
    mask = inputs.get("attention_mask")
    if job.task.name == "text-ranking":  # What counts is how the scores of a batch compare.
        return {name: first.reshape(1, -1)}
    if job.task.name == "question-answering" and mask is not None:
        return {key: each * mask.astype(each.dtype) for key, each in outputs.items()}
    if mask is not None and first.ndim == 3 and first.shape[:2] == mask.shape:
        return {name: first[mask == 1]}
    return {name: first} if "cosine" not in job.task.budget else outputs
