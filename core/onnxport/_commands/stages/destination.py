"""Where an export goes."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxport._io.files import StrPath
from onnxport._io.publishing import saving
from onnxport._report.report import Report


@dataclass(frozen=True)
class Destination:
    path: StrPath | None = None
    """None if no file is to be kept."""
    external_data: bool | None = None
    inputs: Sequence[StrPath] = ()
    """The files that must not be replaced."""

    @contextlib.contextmanager
    def staging(self, model: ir.Model) -> Iterator[Path]:
        """The model as a file, to be tested. It is published when the block ends well."""
        with contextlib.ExitStack() as stack:
            path = self.path or Path(
                stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "model.onnx"
            )
            yield stack.enter_context(saving(model, Path(path), self.external_data, inputs=self.inputs))

    def write(self, model: ir.Model) -> None:
        """Publishes the model untested."""
        if self.path is not None:
            with self.staging(model):
                pass

    def named_in(self, report: Report) -> Report:
        return replace(report, path=None if self.path is None else str(self.path))
