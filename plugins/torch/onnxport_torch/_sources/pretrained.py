"""Models of the transformers library, with their inputs worked out from their configuration."""

from __future__ import annotations

import contextlib
import importlib.util
from pathlib import Path
from typing import Any

import torch

from onnxport import InputError
from onnxport.plugin import Dynamic
from onnxport_torch._base.call import Arguments, signature_of
from onnxport_torch._base.options import TorchOptions
from onnxport_torch._base.process import quiet
from onnxport_torch._capture.tracing import first_line
from onnxport_torch._sources.caches import with_cache
from onnxport_torch._sources.safety import safe_loading
from onnxport_torch._sources.source import Source

_BATCH, _LENGTH, _PAST, _SAMPLES, _SIDE = 2, 9, 5, 16_000, 224
# An example with its dynamic axes.
Example = tuple[Any, dict[int, Any]]


def load_pretrained(name: str, options: TorchOptions) -> Source:
    if importlib.util.find_spec("transformers") is None:
        raise InputError(
            f"'{name}' is not a file; if it names a transformers model, first run: pip install 'onnxport[transformers]'"
        )
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        advice = _other_command(name) or "give one that save_pretrained wrote"
        raise InputError(f"the folder '{name}' has no config.json; {advice}")
    model, missing = _load(name, options.model_class)
    if missing:
        shown = ", ".join(missing[:3]) + ", ..." * (len(missing) > 3)
        missing = [f"'{name}' has no weights for {shown}, so {type(model).__name__} has random ones there"]
    parameters = signature_of(model).parameters
    examples = _examples(model)
    if options.cache:
        examples = with_cache(model, examples)
    kwargs = {key: example for key, (example, _) in examples.items()}
    if "use_cache" in parameters or hasattr(model.config, "use_cache"):
        kwargs["use_cache"] = options.cache
    return Source(
        model,
        Arguments((), kwargs),
        shapes=[each for _, axes in examples.values() for each in (axes if isinstance(axes, list) else [axes])],
        probes=[{"past_length": 0}] * options.cache,
        files=[str(file) for file in Path(name).glob("*") if file.suffix in (".json", ".safetensors", ".bin")],
        notes=[*missing, _left_out(name, model, options.cache)],
    )


def _load(name: str, class_name: str | None) -> tuple[Any, list[str]]:
    import transformers

    try:
        with quiet():
            safely = safe_loading(transformers.PreTrainedConfig.get_config_dict(name)[0])
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            saved_as = (each for each in config.architectures or () if hasattr(transformers, each))
            model_class = getattr(transformers, class_name or next(saved_as, "AutoModel"))
            model, found = model_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **safely)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"transformers cannot load '{name}': {_other_command(name) or first_line(error)}") from error
    return model.eval(), sorted(found["missing_keys"])


def _has(name: str, file: str) -> bool:
    from huggingface_hub import hf_hub_download

    if Path(name).is_dir():
        return Path(name, file).is_file()
    with contextlib.suppress(Exception), quiet():  # Only a hint depends on the answer.
        return bool(hf_hub_download(name, file))
    return False


def _other_command(name: str) -> str | None:
    if _has(name, "adapter_config.json"):
        return "it is an adapter, which `onnxport transformers export` merges into its base model"
    return "it is a pipeline, for `onnxport diffusers export`" if _has(name, "model_index.json") else None


def _left_out(name: str, model: Any, with_cache: bool) -> str:
    """This is one call of the model, which may be less than the user expects."""
    parts = []
    if _has(name, "modules.json"):
        parts.append("the pooling, so that no output is the sentence embedding")
    if type(model).__name__ == "TimmWrapperModel":
        parts.append("the classifier")
    if "pixel_mask" in signature_of(model).parameters:
        parts.append("the input pixel_mask, which padded images need")
    if model.can_generate():
        parts.append("the names that clients expect of a cache" if with_cache else "the cache for generating")
    listed = ", and ".join([*parts, "the configuration and the tokenizer or preprocessor"])
    return f"the file leaves out {listed}; `onnxport transformers export` writes a folder that is ready to serve"


def _examples(model: Any) -> dict[str, Example]:
    config, parameters = model.config, signature_of(model).parameters
    text, vision = config.get_text_config(), getattr(config, "vision_config", config)
    generator = torch.Generator().manual_seed(0)

    def tokens(length: int) -> torch.Tensor:
        return torch.randint(text.vocab_size, (_BATCH, length), generator=generator)

    def signal(*shape: int) -> torch.Tensor:
        return torch.randn(_BATCH, *shape, generator=generator)

    main = model.main_input_name
    wanted = {main} if isinstance(main, str) else set(main)
    if vision is not config and "return_loss" in parameters:  # Two towers, as in CLIP.
        wanted |= {"input_ids", "pixel_values"}
    examples: dict[str, Example] = {}
    if "input_ids" in wanted:
        axes = {0: "batch", 1: "length"}
        examples["input_ids"] = tokens(_LENGTH), axes
        if "attention_mask" in parameters:
            examples["attention_mask"] = torch.ones(_BATCH, _LENGTH, dtype=torch.int64), axes
        if "token_type_ids" in parameters and getattr(text, "type_vocab_size", 0) > 1:
            examples["token_type_ids"] = (torch.arange(_LENGTH) * 2 // _LENGTH).repeat(_BATCH, 1), axes
    if "pixel_values" in wanted:
        size = getattr(vision, "image_size", None) or getattr(getattr(config, "encoder", None), "image_size", None)
        sides = tuple(size) if isinstance(size, list | tuple) else (size or _SIDE,) * 2
        free = {} if size else {2: Dynamic("height", optional=True), 3: Dynamic("width", optional=True)}
        batch = "images" if examples else "batch"
        examples["pixel_values"] = signal(getattr(vision, "num_channels", 3), *sides), {0: batch, **free}
    if "input_values" in wanted:
        examples["input_values"] = signal(_SAMPLES), {0: "batch", 1: "samples"}
        # Models with group norm were trained without a mask.
        if getattr(config, "feat_extract_norm", None) == "layer":
            examples["attention_mask"] = torch.ones(_BATCH, _SAMPLES, dtype=torch.int64), {0: "batch", 1: "samples"}
    if "input_features" in wanted and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        examples["input_features"] = signal(config.num_mel_bins, 2 * config.max_source_positions), {0: "batch"}
    decodes = config.is_encoder_decoder and "Classification" not in type(model).__name__
    if examples and decodes and "decoder_input_ids" in parameters:
        examples["decoder_input_ids"] = tokens(_PAST), {0: "batch", 1: "decoder_length"}
    return examples
