"""The built-in passes."""

from onnx_ir.passes import common

from onnxport._contracts import Pass


def _remove_unused(model):  # type: ignore[no-untyped-def]
    common.RemoveUnusedNodesPass()(model)


PASSES = [Pass("remove unused nodes", _remove_unused, order=0, required=True)]
