"""Ops that a release of OpenCV lacks or gets wrong, from those that it has."""

from onnxport_opencv._ops import elementwise, indexing, layers, layout, reductions  # noqa: F401
