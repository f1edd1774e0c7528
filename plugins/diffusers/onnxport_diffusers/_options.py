"""The options that only diffusers pipelines have."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxport.plugin import flag


@dataclass(frozen=True)
class Options:
    """Each is a keyword of `onnxport_diffusers.export` and a flag of `onnxport diffusers`."""

    dtype: str | None = field(
        default=None, metadata=flag(str | None, "--dtype", "float32, the default, float16 or bfloat16.", "DTYPE")
    )
    revision: str | None = field(
        default=None, metadata=flag(str | None, "--revision", "A branch, tag or commit on the hub.", "NAME")
    )
    variant: str | None = field(
        default=None, metadata=flag(str | None, "--variant", "Which weights to read, such as fp16.", "NAME")
    )
    allow_pickle: bool = field(
        default=False, metadata=flag(bool, "--allow-pickle", "Also read weights that are not safetensors.")
    )
