"""The Python calls."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from onnxport import InputError, plugin

if TYPE_CHECKING:
    from onnxport import Report


def export(model: Any, folder: str | os.PathLike[str], *, processor: Any = None, **options: Any) -> Report:
    """Exports `model`, verifies its task from end to end, and only then writes `folder`.

    `model` is a hub name, a folder, or a loaded model, whose tokenizer or other preprocessor is then `processor`.
    `options` are `task`, `dtype`, `revision`, `base`, `text` and `allow_pickle`, and those of `onnxport.export`.
    `data` takes the paths of text, image and sound files.
    """
    with _saved(model, processor) as source:
        return plugin.export_folder("transformers", source, folder, **options)


def verify(model: Any, folder: str | os.PathLike[str], *, processor: Any = None, **options: Any) -> Report:
    """Compares a folder that `export` wrote with `model`. Takes options and raises as `export` does."""
    with _saved(model, processor) as source:
        return plugin.verify_folder("transformers", source, folder, **options)


@contextlib.contextmanager
def _saved(model: Any, processor: Any) -> Iterator[str]:
    """A loaded model goes through a folder, so that it is never changed, and is read as any other."""
    if isinstance(model, str | os.PathLike):
        if processor is not None:
            raise InputError("processor= is for a loaded model; a folder or a hub name brings its own")
        yield os.fspath(model)
        return
    things = [model, *([] if processor is None else [processor])]
    for each in things:
        if not hasattr(each, "save_pretrained"):
            raise InputError(
                f"a {type(each).__name__} has no save_pretrained; give a model of transformers, or its name"
            )
    with tempfile.TemporaryDirectory(prefix="onnxport-", ignore_cleanup_errors=True) as folder:
        for each in things:
            each.save_pretrained(folder)
        yield folder
