"""From a model's name to its bundle: find it, tell its task, and follow that task's recipe."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from dataclasses import replace

from onnxport.plugin import Bundle, Request
from onnxport_torch.libraries import quiet
from onnxport_transformers._recipes import chat, embedding, generation, one_pass, seq2seq
from onnxport_transformers._recipes.job import Job
from onnxport_transformers._samples.given import read_given
from onnxport_transformers._samples.preprocessing import Preprocessor
from onnxport_transformers._source.files import locate
from onnxport_transformers._source.loading import dtype_of, load, refuse_random_weights
from onnxport_transformers._source.side_files import side_files, with_config
from onnxport_transformers._source.tasks import Recipe, chosen_task, named_task

logger = logging.getLogger("onnxport")

_RECIPES: dict[Recipe, Callable[[Job], Bundle]] = {
    "one pass": one_pass.bundle,
    "embedding": embedding.bundle,
    "generation": generation.bundle,
    "seq2seq": seq2seq.bundle,
    "chat": chat.bundle,
}


def bundle_of(name: str, request: Request) -> Bundle:
    options = request.options
    asked, dtype = named_task(options.task) if options.task else None, dtype_of(options.dtype)
    given = read_given(request.data, options.text)
    logger.info("Loading %s", name)
    with quiet():
        source = locate(name, options)
        task = chosen_task(source, asked)
        given.check_fit(task.name, task.reads)
        loaded = load(source, task, dtype)
        preprocessor = Preprocessor(source, loaded.model, task.reads)
        bundle = _RECIPES[task.recipe](Job(task, loaded.model, loaded.whole, preprocessor, given, request.capture))
        refuse_random_weights(source, task, loaded, bundle.graphs.values())
        files = side_files(source, loaded.model, preprocessor.tokenizer)
    return replace(
        bundle,
        files={name: content for name, content in files.items() if name != "config.json"},
        derived=functools.partial(with_config, files["config.json"], bundle.derived),
        for_hub=True,
        budget=task.budget,
        samples_are_real=preprocessor.is_real and given.covers(task.reads),
        sources=[*source.local_files(), *given.files],
        notes=[f"the task is {task.name}", *source.notes, *preprocessor.notes, *bundle.notes],
    )
