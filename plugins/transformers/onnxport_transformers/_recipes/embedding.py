"""Sentence embeddings: the model with its pooling, and whatever else sentence-transformers puts after it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from onnxport.plugin import Bundle
from onnxport_transformers._recipes.job import MODEL, Arrays, Call, Job, arrays, in_batches, taken_by
from onnxport_transformers._samples.preprocessing import Tensors

_EMBEDDING = "sentence_embedding"
_BATCHES = 32


def pooled(whole: Any, inputs: Tensors) -> Tensors:
    features = whole(dict(inputs))
    return {
        "last_hidden_state": features["token_embeddings"],
        _EMBEDDING: features[_EMBEDDING][:, : whole.truncate_dim],
    }


def bundle(job: Job) -> Bundle:
    whole, texts = job.whole, job.few("text")
    example, axes = job.example(["text"], job.model.forward)

    def embedded(some: Sequence[str], call: Call) -> Arrays:
        batch = taken_by(job.model.forward, job.preprocessor.texts(some, whole.max_seq_length))
        return {_EMBEDDING: call(MODEL, arrays(batch))[_EMBEDDING]}

    def expected() -> Arrays:
        return arrays({_EMBEDDING: job.ask(whole.encode, list(texts), prompt="", convert_to_tensor=True)})

    def samples() -> list[Any]:
        batches = in_batches(job.given.of("text"), 8, _BATCHES)
        batches += [] if job.given.texts else in_batches(job.given.of("passages"), 3, _BATCHES)
        return [functools.partial(embedded, each) for each in batches]

    return Bundle(
        {MODEL: job.graph(functools.partial(pooled, whole), example, axes)},
        scenario=functools.partial(embedded, texts),
        expected=expected,
        samples=samples,
        notes=_notes(whole),
    )


def _notes(whole: Any) -> list[str]:
    notes = [f"sentence-transformers cuts texts at {whole.max_seq_length} tokens; give your tokenizer that max_length"]
    if prompts := {name: text for name, text in whole.prompts.items() if text}:
        notes.append(f"put the model's prompt in front of each text yourself: {prompts}")
        if not all(getattr(each, "include_prompt", True) for each in whole):
            notes.append("the graph pools over all tokens, where sentence-transformers leaves out those of a prompt")
    return notes
