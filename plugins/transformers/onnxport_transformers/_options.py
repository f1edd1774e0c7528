"""The options that only these models have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from onnxport.plugin import flag


@dataclass(frozen=True)
class Options:
    task: str | None = field(
        default=None, metadata=flag(str | None, "--task", "Such as text-generation. By default the model's.", "TASK")
    )
    dtype: str | None = field(
        default=None, metadata=flag(str | None, "--dtype", "float32 (the default), float16 or bfloat16.", "DTYPE")
    )
    revision: str | None = field(
        default=None, metadata=flag(str | None, "--revision", "A branch, tag or commit on the hub.", "NAME")
    )
    base: str | None = field(
        default=None, metadata=flag(str | None, "--base", "For an adapter: its base model, if that has moved.", "MODEL")
    )
    text: Sequence[str] | None = field(
        default=None, metadata=flag(list[str] | None, "--text", "Verify on this text. May repeat.", "TEXT")
    )
    allow_pickle: bool = field(
        default=False, metadata=flag(bool, "--allow-pickle", "Load weights from pytorch_model.bin, which is a pickle.")
    )
