"""The tasks, under the hub's names, and which of them a model is for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import transformers
from transformers.models.auto import modeling_auto

from onnxport import InputError
from onnxport_transformers._source.files import Source, read_json

Recipe = Literal["one pass", "embedding", "generation", "seq2seq", "chat"]

# What a quantised model may cost, unless the user says.
_TOKENS, _LABELS, _VECTORS = {"kl": 0.5}, {"top1": 0.9}, {"cosine": 0.97}


@dataclass(frozen=True)
class Task:
    name: str
    recipe: Recipe
    reads: Sequence[str]
    """Of text, pairs (of texts), image and sound."""
    heads: Sequence[str]
    """The ends of the names of transformers' tables of model classes."""
    budget: Mapping[str, float] = field(default_factory=lambda: _VECTORS)


_SEGMENTATION = [f"{kind}_SEGMENTATION" for kind in ("SEMANTIC", "UNIVERSAL", "INSTANCE", "IMAGE")]
# Where a class is in several tables, the first task counts.
_TASKS = [
    Task("text2text-generation", "seq2seq", ["text"], ["SEQ_TO_SEQ_CAUSAL_LM"], _TOKENS),
    Task("automatic-speech-recognition", "seq2seq", ["sound"], ["SPEECH_SEQ_2_SEQ"], _TOKENS),
    Task("image-text-to-text", "chat", ["text", "image"], ["IMAGE_TEXT_TO_TEXT"], _TOKENS),
    Task("image-to-text", "seq2seq", ["image"], ["IMAGE_TEXT_TO_TEXT"], _TOKENS),
    Task("text-generation", "generation", ["text"], ["CAUSAL_LM"], _TOKENS),
    Task("ctc", "one pass", ["sound"], ["CTC"], _LABELS),
    Task("text-classification", "one pass", ["text"], ["SEQUENCE_CLASSIFICATION"], _LABELS),
    Task("text-ranking", "one pass", ["pairs"], ["SEQUENCE_CLASSIFICATION"]),
    Task("token-classification", "one pass", ["text"], ["TOKEN_CLASSIFICATION"], _LABELS),
    Task("question-answering", "one pass", ["pairs"], ["QUESTION_ANSWERING"]),
    Task("fill-mask", "one pass", ["text"], ["MASKED_LM"], _TOKENS),
    Task("image-classification", "one pass", ["image"], ["IMAGE_CLASSIFICATION"], _LABELS),
    Task("object-detection", "one pass", ["image"], ["OBJECT_DETECTION"]),
    Task("image-segmentation", "one pass", ["image"], _SEGMENTATION),
    Task("depth-estimation", "one pass", ["image"], ["DEPTH_ESTIMATION"]),
    Task("audio-classification", "one pass", ["sound"], ["AUDIO_CLASSIFICATION"], _LABELS),
    Task("zero-shot-image-classification", "one pass", ["text", "image"], ["ZERO_SHOT_IMAGE_CLASSIFICATION"]),
    Task("sentence-similarity", "embedding", ["text"], [""]),
    Task("feature-extraction", "one pass", ["text"], ["TEXT_ENCODING", ""]),
    Task("image-feature-extraction", "one pass", ["image"], [""]),
    Task("audio-feature-extraction", "one pass", ["sound"], [""]),
]
TASKS = {task.name: task for task in _TASKS}
_OTHER_NAMES = {
    "text-generation": "generation causal-lm conversational",
    "text2text-generation": "translation summarization seq2seq-lm",
    "automatic-speech-recognition": "speech-to-text speech2seq-lm",
    "sentence-similarity": "sentence-embedding sentence-embeddings embedding",
    "text-classification": "sentiment-analysis sequence-classification zero-shot-classification",
    "text-ranking": "reranking",
    "token-classification": "ner tagging",
    "fill-mask": "masked-lm",
    "object-detection": "detection",
    "image-segmentation": "semantic-segmentation segmentation",
}
_OF_ADAPTERS = {
    "CAUSAL_LM": "text-generation",
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
}


def named_task(text: str) -> Task:
    name = text.strip().lower().replace("_", "-").removesuffix("-with-past")
    name = next((own for own, others in _OTHER_NAMES.items() if name in others.split()), name)
    if name not in TASKS:
        raise InputError(f"there is no task '{text}'; choose from: {', '.join(sorted(TASKS))}")
    return TASKS[name]


def class_names(task: Task, model_type: str) -> list[str]:
    """The classes that do the task for this kind of model."""
    names: list[str] = []
    for head in task.heads:
        table = getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES" if head else "MODEL_MAPPING_NAMES", {})
        found = table.get(model_type, ())
        names += [found] if isinstance(found, str) else found
    return names


def model_type_of(source: Source) -> str:
    is_timm = "pretrained_cfg" in source.config
    model_type = source.config.get("model_type", "timm_wrapper" if is_timm else None)
    if not isinstance(model_type, str):
        raise InputError(f"the config.json of '{source.name}' has no model_type; give a model of transformers or timm")
    if model_type not in transformers.CONFIG_MAPPING:
        own_code = "; onnxport does not run the code that comes with a model" * ("auto_map" in source.config)
        raise InputError(f"transformers {transformers.__version__} has no model of the type '{model_type}'{own_code}")
    return model_type


def saved_classes(source: Source) -> list[str]:
    names = source.config.get("architectures")
    return [str(each) for each in names] if isinstance(names, list) else []


def chosen_task(source: Source, asked: Task | None) -> Task:
    """Some names stand for two recipes, and the model tells which."""
    if asked is None:
        return _own_task(source)
    if asked.name == "automatic-speech-recognition" and not class_names(asked, model_type_of(source)):
        return TASKS["ctc"]
    if asked.name == "feature-extraction":
        return TASKS["sentence-similarity"] if _has_pooling(source) else _features(source)
    return asked


def _has_pooling(source: Source) -> bool:
    settings = source.find("config_sentence_transformers.json")
    kind = read_json(settings).get("model_type") if settings else None
    return source.find("modules.json") is not None and kind != "CrossEncoder"


def _features(source: Source) -> Task:
    settings = source.find("preprocessor_config.json")
    if settings and "sampling_rate" in read_json(settings):
        return TASKS["audio-feature-extraction"]
    sees = settings or not {"num_channels", "pretrained_cfg"}.isdisjoint(source.config)
    return TASKS["image-feature-extraction" if sees else "feature-extraction"]


def _own_task(source: Source) -> Task:
    config, model_type = source.config, model_type_of(source)
    if source.adapter and (
        name := _OF_ADAPTERS.get(str(read_json(source.adapter / "adapter_config.json").get("task_type")))
    ):
        return TASKS[name]
    if _has_pooling(source):
        return TASKS["sentence-similarity"]
    if model_type == "timm_wrapper" and not saved_classes(source):
        return TASKS["image-classification" if config.get("num_classes") else "image-feature-extraction"]
    saved = set(saved_classes(source))
    task = next((each for each in _TASKS if saved & set(class_names(each, model_type))), None)
    if task is None:
        fitting = [each.name for each in _TASKS if class_names(each, model_type) and each.heads[-1]]
        choices = ", ".join([*fitting, _features(source).name])
        what = f"was saved as {min(saved)}, which is for no known task" if saved else "does not say what it is for"
        raise InputError(f"'{source.name}' {what}; name one with --task: {choices}")
    if not task.heads[-1]:
        return _features(source)
    if task.name == "image-text-to-text" and config.get("is_encoder_decoder"):
        return TASKS["image-to-text"]
    if task.name == "text-classification" and len(config.get("id2label") or "no") == 1:
        return TASKS["text-ranking"]
    return task
