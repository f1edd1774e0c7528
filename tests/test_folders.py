"""The import contracts order the layers. This covers every folder, however deep."""

import pytest

PACKAGES = ("onnxport", "onnxport_mxnet", "onnxport_thinc", "onnxport_torch")


def test_no_two_folders_import_each_other():
    graph = pytest.importorskip("grimp").build_graph(*PACKAGES, cache_dir=None)
    folder = {module: module if graph.find_children(module) else module.rpartition(".")[0] for module in graph.modules}
    pairs = {
        (folder[module], folder[imported])
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
    }
    assert not {(one, other) for one, other in pairs if one < other and (other, one) in pairs}
