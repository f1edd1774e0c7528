"""A framework other than the built-in ones takes ONNX models in."""

import types

import onnx
import onnx_ir as ir
import pytest

from onnxport import InputError, hookimpl, translates
from onnxport.plugin import Framework, Importer, import_onnx

MODEL = """<ir_version: 8, opset_import: ["" : 16]>
    a (float[2] x) => (y) { one = Constant<value_float = 1.0>()  two = Add(one, one)  y = Mean(x, two) }"""


@translates("onnx::Add", "onnx::Div")
def arithmetic(op, a, b):
    return op.custom("listing", op.source.op_type.lower(), [a, b], [(a.dtype, a.dims)])


def save(graph, path):
    path.write_text(" ".join(node.op_type for node in graph if node.domain == "listing"))
    return {}


def plugin(importer):
    return types.SimpleNamespace(
        onnxport_frameworks=hookimpl(lambda: [Framework("listing", "", "", lambda _: False, importer=importer)]),
        onnxport_translators=hookimpl(lambda framework: [arithmetic] if framework == "onnx-to-listing" else None),
    )


def test_constants_fold_and_missing_ops_are_built_from_simpler_ones(tmp_path):
    model, plugins = ir.from_proto(onnx.parser.parse_model(MODEL)), [plugin(Importer(lambda path: [path], save))]
    report = import_onnx(model, None, tmp_path / "ops", framework="listing", verify=False, plugins=plugins).report
    assert (tmp_path / "ops").read_text() == "add div"
    assert [(route.op, route.route) for route in report.routes] == [("onnx::Mean", "simpler ops")]


def test_a_framework_without_an_importer_says_so():
    with pytest.raises(InputError, match="cannot import"):
        import_onnx("model.onnx", framework="listing", plugins=[plugin(None)])
