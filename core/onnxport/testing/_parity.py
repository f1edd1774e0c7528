"""The one assertion that every framework shares."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxport

if TYPE_CHECKING:
    from onnxport import Program, Report


def assert_parity(
    model: Any, inputs: Any = None, exported: Program | str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Asserts that `exported`, or else a fresh export of `model`, computes what `model` does.

    Takes the options of `onnxport.export`. A mismatch is an `AssertionError` that names the first bad layer.
    A model that could not be compared raises `NotVerifiedError`, and never passes.
    """
    __tracebackhide__ = True
    try:
        if exported is None:
            return onnxport.export(model, inputs, verify=True, **options).report
        if not isinstance(exported, onnxport.Program):
            return onnxport.verify(model, exported, inputs, **options)
        with tempfile.TemporaryDirectory() as folder:
            return onnxport.verify(model, exported.save(Path(folder, "model.onnx")), inputs, **options)
    except onnxport.MismatchError as mismatch:
        # The frames of the pipeline would only bury the report.
        raise mismatch.with_traceback(None) from None
