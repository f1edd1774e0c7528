"""The installed builds of ONNX Runtime, for `onnxport doctor`."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator

from onnxport._model.contracts import Component


def installed_builds() -> Iterator[Component]:
    """All builds unpack into one folder, so that a second one damages the first, and pip does not notice."""
    builds = sorted(set(importlib.metadata.packages_distributions().get("onnxruntime", ())))
    try:
        import onnxruntime

        found = f"{onnxruntime.__version__} with {', '.join(onnxruntime.get_available_providers())}"
    except (ImportError, AttributeError):
        found = None
    yield Component("onnxruntime", found, "" if found else "get it with: pip install --force-reinstall onnxruntime")
    if len(builds) > 1:
        remedy = f"run `pip uninstall {' '.join(builds)}`, and then install only the one that you want"
        yield Component("a single onnxruntime", None, f"{' and '.join(builds)} overwrite each other; {remedy}")
