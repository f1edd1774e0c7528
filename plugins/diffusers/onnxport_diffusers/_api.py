"""The Python calls."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import onnxport.plugin

if TYPE_CHECKING:
    from onnxport import Report


def export(pipeline: Any, folder: str | os.PathLike[str], **options: Any) -> Report:
    """Writes `folder` only if it paints what the pipeline does. `pipeline` is loaded already, or is a folder or a name.

    `options` are the flags of `onnxport diffusers export`, and `data` holds prompts.
    It raises as `onnxport.export` does.
    """
    return onnxport.plugin.export_folder("diffusers", pipeline, folder, **options)


def verify(pipeline: Any, folder: str | os.PathLike[str], **options: Any) -> Report:
    """Compares an exported folder with the pipeline."""
    return onnxport.plugin.verify_folder("diffusers", pipeline, folder, **options)
