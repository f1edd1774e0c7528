"""Assertions for your own tests, and the tests that a plugin inherits."""

from typing import TYPE_CHECKING

from onnxport._model.lazy import lazy_names
from onnxport.testing._parity import assert_parity

if TYPE_CHECKING:
    from onnxport.testing._conformance import FrameworkConformance, RuntimeConformance
else:
    __getattr__ = lazy_names(__name__, {"onnxport.testing._conformance": "FrameworkConformance RuntimeConformance"})

__all__ = ["FrameworkConformance", "RuntimeConformance", "assert_parity"]
