"""Checkpoints as services and other libraries leave them: in archives, under other names, with side files."""

import json
import struct
import sys
import tempfile
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

import onnxport
from onnxport import InputError
from onnxport._cli.app import build_app
from onnxport_mxnet._capture.model import capture
from onnxport_mxnet._capture.options import Options
from onnxport_mxnet._formats import ndarray
from tests.mxnet_plugin.checkpoints import inputs_of, old_params
from tests.mxnet_plugin.packing import (
    CHECKPOINT,
    PARAMS,
    SHAPES,
    SYMBOL,
    WEIGHT,
    djl_array,
    djl_model,
    tarred,
    write,
    zipped,
)
from tests.mxnet_plugin.symbols import node, symbol_json

OTHER = old_params({"w_weight": -WEIGHT})
SIGNATURE = b'{"inputs": [{"data_name": "data", "data_shape": [0, 2, 3]}]}'
SERVED = {
    "net-symbol.json": SYMBOL,
    "net-0000.params": PARAMS,
    "signature.json": SIGNATURE,
    "MAR-INF/MANIFEST.json": b"",
}
BARE = {"symbol.json": SYMBOL, "model-shapes.json": SHAPES}
NESTED = tarred({"model_algo-1": zipped(CHECKPOINT, zipfile.ZIP_STORED)})


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


TWO = tarred(inside("a", CHECKPOINT | {"net-0001.params": OTHER}) | inside("b", CHECKPOINT))
EPOCHS = zipped(CHECKPOINT | {"net-0002.params": OTHER})


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """No unpacked archive may stay in the temporary folder."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.glob("*/*/"))


@pytest.mark.parametrize(
    ("files", "source", "options"),
    [
        *(({"m": tarred(CHECKPOINT, compression)}, "m", {}) for compression in ("", "gz", "bz2", "xz")),
        ({"model.tar.gz": NESTED}, "model.tar.gz", {}),
        ({"job/model.tar.gz": NESTED}, "job", {}),
        ({"m.tgz": tarred(inside("/opt/ml/model", CHECKPOINT) | {"./._net-symbol.json": b"x"})}, "m.tgz", {}),
        ({"net.mar": zipped(SERVED)}, "net.mar", {}),
        ({"net.model": zipped(inside("net", SERVED))}, "net.model", {}),
        ({"m.tgz": TWO}, "m.tgz/b/net", {}),
        ({"m.zip": EPOCHS}, "m.zip", {"epoch": 1}),
        ({"m.zip": EPOCHS}, "m.zip", {"params": "net-0001.params"}),
        (BARE | {"params": PARAMS, "params.json": b"{}"}, "", {}),
        (BARE | {"params.best": PARAMS, "params.00001": OTHER}, "", {}),
        (BARE | {"params.best": OTHER, "params.00002": PARAMS}, "", {"epoch": 2}),
        (BARE | {"params.best": PARAMS}, "params.best", {}),
        ({"m.tgz": tarred(BARE | {"params.best": "params.2", "params.1": OTHER, "params.2": PARAMS})}, "m.tgz", {}),
        *(({"net-0001.params": djl_model(version)}, "net-0001.params", {}) for version in range(4)),
        ({"net-0001.params": djl_model(), "net-0002.params": djl_model()}, "", {"epoch": 2}),
        ({"net-0001.params": djl_model(symbol=None), "net-symbol.json": SYMBOL}, "net", {}),
        (BARE | {"a.params": struct.pack(">i", 1) + djl_array("arg:w_weight", WEIGHT, 3)}, "", {}),
    ],
)
def test_the_model_and_its_shape_are_found(tmp_path, files, source, options):
    write(tmp_path, files)
    result = capture(tmp_path / source, None, Options(**options))
    assert inputs_of(result) == {"data": ["batch", 2, 3]}
    assert np.array_equal(result.graph.initializers["w_weight"].const_value.numpy(), WEIGHT)
    assert result.files and all(file.startswith(str(tmp_path)) for file in result.files)


def nested(depth):
    return zipped({"model_algo-1": nested(depth - 1)}) if depth else zipped(CHECKPOINT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TWO, r"holds several models: 'a/net-symbol.json', 'b/net-symbol.json'.* as in \S*m.tgz/a/net-symbol.json"),
        (zipped(CHECKPOINT | {"net-0001.params": PARAMS[:-3]}), r"m.tgz/net-0001.params is truncated"),
        (tarred(CHECKPOINT | {"../escaped": b"x"}), "leads out of it"),
        (zipped({"a\\..\\..\\escaped": b"x"}), "leads out of it"),
        (tarred({"net-symbol.json": "../outside.json", "net-0001.params": PARAMS}), "has no symbol file"),
        (tarred(CHECKPOINT)[:-30], "cannot unpack"),
        (tarred(CHECKPOINT)[:-8] + bytes(8), "cannot unpack.*CRC"),
        (zipped(CHECKPOINT)[:-30], "cannot unpack"),
        (nested(4), "within more than 3 other archives"),
        (zipped({"readme": b""}), "has no symbol file"),
        (zipped({"prediction_net-network.json": b"{}", "prediction_net-0000.params": PARAMS}), "as_symbol_block_pred"),
        (zipped({"net-0001.params": djl_model(symbol=None)}), "holds no symbol"),
        (zipped(CHECKPOINT | {"model-shapes.json": b"[1]"}), "shape.*model-shapes.json does not describe"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_archive_that_cannot_be_used(tmp_path, content, message):
    write(tmp_path, {"m.tgz": content, "outside.json": SYMBOL})
    with pytest.raises(InputError, match=message) as raised:
        capture(tmp_path / "m.tgz", None, Options())
    assert str(tmp_path / "m.tgz") in str(raised.value) and tempfile.tempdir not in str(raised.value)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_path_out_of_an_archive_is_refused(tmp_path):
    write(tmp_path, {"a.zip": EPOCHS, "b.zip": EPOCHS})
    with pytest.raises(InputError, match="and out again"):
        capture(tmp_path / "a.zip" / ".." / "b.zip", None, Options())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, MXNet cannot open the deleted file")
def test_mxnet_reads_the_params_of_an_archive_too(tmp_path, monkeypatch):
    write(tmp_path, {"model.tar.gz": NESTED})
    assert onnxport.export(tmp_path / "model.tar.gz").report.verified
    dense_tensor = ndarray.dense_tensor
    monkeypatch.setattr(ndarray, "dense_tensor", lambda array, what: dense_tensor(-array, what))
    with pytest.raises(onnxport.NotVerifiedError, match=r"reads the weight 'w_weight' of \S*gz/model_algo-1/net-0001"):
        onnxport.export(tmp_path / "model.tar.gz")


def test_a_batch_of_archives(tmp_path):
    store = {"a/model.tar.gz": NESTED, "net.mar": zipped(SERVED), "net.zip": zipped(SERVED), "b/x.params": djl_model()}
    write(tmp_path / "store", store | {"images.zip": zipped({"cat.png": b""}), "words.model": b"no archive"})
    arguments = ["batch", str(tmp_path / "store"), "-o", str(tmp_path / "out"), "--jobs", "1"]
    done = CliRunner().invoke(build_app(), arguments)
    assert done.exit_code == 0, done.output
    written = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.onnx")}
    assert written == {"a/model.onnx", "net.mar.onnx", "net.zip.onnx", "b/x.onnx"}
    assert "unchanged" in CliRunner().invoke(build_app(), arguments).output


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["data0:2,3", "data2:2,3"], ["data0", "data2"]),
        (["past_target:2,3", "unread:2,1", "observed:2,3"], ["past_target", "observed"]),
        (None, "inputs 'data0', 'data2'; add --input past_target:batch,SIZES --input observed:batch,SIZES"),
    ],
)
def test_gluonts_names_its_inputs(tmp_path, inputs, expected):
    files = {
        "prediction_net-symbol.json": symbol_json(node("elemwise_mul", "data0", "data2")),
        "parameters.json": json.dumps({"input_names": ["past_target", "absent", "unread", "observed"]}),
        "prediction_net-in_out_format.json": json.dumps({"in_format": [0, -1, 0, 0]}),
    }
    write(tmp_path, {name: text.encode() for name, text in files.items()})
    if inputs is None:
        with pytest.raises(InputError, match=expected):
            capture(tmp_path, inputs, Options())
    else:
        assert list(inputs_of(capture(tmp_path, inputs, Options()))) == expected


def test_sparse_rows_saved_with_a_stale_count(tmp_path):
    """Verification has MXNet read the same file."""
    head = struct.pack("<3QIii2qi2q3i", 0x112, 0, 1, 0xF993FAC9, 1, 2, 0, 3, 2, 2, 3, 1, 0, 0)
    rows = struct.pack("<iiq", 6, 1, 1) + WEIGHT[1].tobytes() + struct.pack("<q", 1)
    write(tmp_path, CHECKPOINT | {"net-0001.params": head + rows + struct.pack("<2Q", 1, 8) + b"w_weight"})
    program = onnxport.export(tmp_path)
    assert program.report.verified and program(np.ones((1, 2, 3), "f"))[0].tolist() == [[[0, 0, 0], [4, 5, 6]]]
