"""The pytest plugin: an `assert_parity` fixture that obeys the command line and keeps reports."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import onnxport
from onnxport import testing

if TYPE_CHECKING:
    from onnxport import Report


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("onnxport")
    group.addoption("--onnxport-seed", type=int, default=0, help="seed of the inputs that assert_parity draws")
    group.addoption("--onnxport-runtime", action="append", help="what runs the ONNX models; may repeat")
    group.addoption(
        "--onnxport-reports", type=Path, metavar="FOLDER", help="keep a page and a reproducer of each mismatch"
    )


@pytest.fixture
def assert_parity(request: pytest.FixtureRequest) -> Callable[..., Report]:
    """`onnxport.testing.assert_parity`, with the defaults of the --onnxport-* flags."""
    flags = request.config.option
    defaults: dict[str, Any] = {"seed": flags.onnxport_seed, "runtimes": flags.onnxport_runtime or ["onnxruntime"]}
    folder, name = flags.onnxport_reports, re.sub(r"\W+", "-", request.node.nodeid).strip("-")[-150:]
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        defaults["reproducer"] = folder / name

    def check(*args: Any, **options: Any) -> Report:
        __tracebackhide__ = True
        try:
            return testing.assert_parity(*args, **defaults | options)
        except onnxport.MismatchError as mismatch:
            if folder and mismatch.report:
                (page := folder / f"{name}.html").write_text(mismatch.report.to_html(), encoding="utf-8")
                mismatch.add_note(f"  report      {page}")
            raise

    return check
