"""Keeps a configuration of transformers from fetching or running code."""

from __future__ import annotations

import importlib.metadata
import re
from collections.abc import Mapping
from typing import Any

from onnxport import InputError

# Before 5.3 a private key of the configuration could name a kernel on the hub (CVE-2026-4372), and before 5.5 a
# configuration could switch trust_remote_code on (CVE-2026-5241).
_OLDEST = (5, 5)
_BUILT_IN = {"attn_implementation": ("eager", "sdpa"), "experts_implementation": ("eager", "batched_mm", "grouped_mm")}


def safe_loading(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `from_pretrained`, given what config.json holds. They override any kernel that it names."""
    version = importlib.metadata.version("transformers")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise InputError(
            f"transformers {version} lets a model's configuration run code; upgrade it: pip install 'transformers>=5.5'"
        )
    kernels = {key: config.get(key) if config.get(key) in names else None for key, names in _BUILT_IN.items()}
    return {"trust_remote_code": False, **kernels}
