import json

import pytest

from onnxport import InputError
from onnxport_mxnet._formats.symbol_file import read_symbol
from onnxport_mxnet._symbols.op_facts import ALIASES, RENAMED
from onnxport_mxnet._symbols.symbol import parse_symbol
from tests.mxnet_plugin.checkpoints import DIGITS_PARAMS, DIGITS_SYMBOL, captured
from tests.mxnet_plugin.symbols import VERSIONS, registered_ops

DATA = {"op": "null", "name": "data", "inputs": []}


def layer(op="relu", source=0, **fields):
    return {"op": op, "name": "layer", "inputs": [[source, 0]], **fields}


def text_of(*nodes, head=None, version=None):
    document = {"nodes": nodes, "heads": [[len(nodes) - 1 if head is None else head, 0]]}
    return json.dumps(document | ({"attrs": {"mxnet_version": ["int", version]}} if version else {}))


def last_node(*nodes, version=None):
    return parse_symbol(text_of(DATA, *nodes, version=version), "test").nodes[len(nodes)]


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"param": {"axis": "1"}, "attr": {"ctx_group": "gpu", "author": "me"}, "backward_source_id": -1}, None),
        ({"attr": {"axis": "1", "lr_mult": "2", "weight_wd_mult": "0"}}, None),
        ({"attr": {"axis": "1", "__mirror_stage__": "True"}}, 905),
        ({"attrs": {"axis": "1", "__profiler_scope__": "net:"}}, 20000),
        ({"attrs": {"axis": 1}}, 10901),
    ],
)
def test_attributes_leave_out_annotations(fields, version):
    assert last_node(layer("softmax", **fields), version=version).attributes == {"axis": "1"}


@pytest.mark.parametrize(("version", "attributes"), [(None, {}), (904, {}), (905, {"axis": "-1"})])
def test_argmax_axis_once_meant_all_axes(version, attributes):
    assert last_node(layer("argmax", attr={"axis": "-1"}), version=version).attributes == attributes


@pytest.mark.parametrize(
    ("old", "new"),
    [("Softmax", "SoftmaxOutput"), ("_mul", "elemwise_mul"), ("MultiBoxPrior", "_contrib_MultiBoxPrior")],
)
def test_old_op_name(old, new):
    assert last_node(layer(old)).op == new


def test_aliases_are_those_of_libmxnet():
    names = [(name, op["name"]) for version in VERSIONS for name, op in registered_ops(version).items()]
    saved = {canonical for _, canonical in names}
    assert ALIASES.keys() == {name for name, _ in names if name not in saved and "backward" not in name}
    assert set(ALIASES.items()) <= set(names)
    assert saved.issuperset(RENAMED.values())


def test_batch_norm_gets_its_moving_statistics():
    symbol = parse_symbol(text_of(DATA, layer("BatchNorm", inputs=[[0, 0]] * 3)), "test")
    names = [symbol.nodes[entry.node].name for entry in symbol.nodes[1].inputs[3:]]
    assert names == ["layer_moving_mean", "layer_moving_var"]


def test_shape_semantics_and_version():
    document = {
        "nodes": [DATA],
        "heads": [[0, 0]],
        "attrs": {"is_np_shape": ["int", 2], "mxnet_version": ["int", 10600]},
    }
    new, old = parse_symbol(json.dumps(document), "test"), parse_symbol(text_of(DATA), "test")
    assert (new.numpy_shapes, new.mxnet_version, old.numpy_shapes, old.mxnet_version) == (True, 10600, False, 800)


def test_walk_sorts_nodes_and_drops_unreachable_ones():
    symbol = parse_symbol(text_of(layer(source=2), layer("Custom", source=1), layer(source=3), DATA, head=0), "test")
    assert symbol.walk(symbol.heads) == [3, 2, 0]


def test_deep_graph_needs_no_recursion(tmp_path):
    graph = captured(tmp_path, text_of(DATA, *(layer(source=index) for index in range(3000))), [(1,)]).graph
    assert len({node.name for node in graph}) == 3000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_file_saved_by_an_editor(tmp_path, encoding):
    text = DIGITS_SYMBOL.read_text().replace("conv1", "conv1é")
    (tmp_path / "a.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_symbol(tmp_path / "a.json").nodes == parse_symbol(text, str(tmp_path / "a.json")).nodes


def nested(depth):
    document = json.loads(text_of(DATA))
    for _ in range(depth):
        document = json.loads(text_of(DATA, layer("_foreach", subgraphs=[document])))
    return json.dumps(document)


BAD = {
    "is empty": "",
    "ends early": DIGITS_SYMBOL.read_text()[:1000],
    r"line 1, column 2\): Expecting property name": "{nodes: []}",
    "not JSON text": b"\x08\xc3\x28 binary",
    "holds weights": DIGITS_PARAMS.read_bytes(),
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
    'no list of "nodes"': '{"model_type": "bert"}',
    "no outputs": '{"nodes": [], "heads": []}',
    'lacks its "op" or "name"': text_of({"op": "null", "name": "a\0b"}),
    "variable with no name": text_of(DATA | {"name": ""}),
    "cycle: node 'layer'": text_of(layer(source=1), layer(source=0)),
    r"refer to \[7, 0\]": text_of(DATA, layer(source=7)),
    r"refer to \[-1, 0\]": text_of(DATA, head=-1),
    "variable 'data' has no output 1": text_of(DATA, layer(inputs=[[0, 1]])),
    "nested too deeply": "[" * 100_000,
    "nested more than 32 deep": nested(33),
    "more than 2,000,000 node outputs": text_of(layer(), *(layer(inputs=[[index, 65000]]) for index in range(40))),
}


@pytest.mark.parametrize(("message", "content"), BAD.items(), ids=BAD)
def test_bad_file(tmp_path, message, content):
    (tmp_path / "a.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        read_symbol(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("op", "written", "meant"),
    [
        ("_npi_around", "decimal", "decimals"),
        ("sort", "is_ascend_s", "is_ascend"),
        ("argsort", "is_ascend_s", "is_ascend"),
    ],
)
def test_attributes_that_mxnet_2_misspells_are_corrected(op, written, meant):
    read = last_node(layer(op, attrs={written: "0"}), version=20000)
    assert meant in registered_ops("2.0")[op]["arguments"]
    assert read.attributes == read.saved["attrs"] == {meant: "0"}
