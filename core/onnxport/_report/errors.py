"""The errors that carry a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxport._model.errors import OnnxportError

if TYPE_CHECKING:
    from onnxport._report.report import Report


class _VerificationError(OnnxportError):
    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class MismatchError(_VerificationError, AssertionError):
    """The ONNX model does not compute what the source model does."""

    exit_code = 1


class NotVerifiedError(_VerificationError):
    """No comparison could be made: the reference is missing, crashed or hung."""

    exit_code = 4
