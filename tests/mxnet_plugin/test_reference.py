"""Real MXNet as the reference. Expected values are small enough to work out by hand."""

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from onnxport import InputError, NotVerifiedError, RejectedInputError
from onnxport_mxnet._reference import open_reference
from onnxport_mxnet._reference._library import official_library
from onnxport_mxnet._reference._weights import nudge
from tests.mxnet_plugin.symbols import VERSIONS, node, run_in_mxnet, symbol_json, var

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
WEIGHTS = {"w": np.array([[0.5, 0, 0], [0, 0.25, 0.75]], np.float32)}
DENSE = node("FullyConnected", "x", "w", name="dense", num_hidden=2, no_bias=True)
NETWORK = symbol_json(node("relu", DENSE))

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def opened(text, weights=None, names=("x",), **options):
    return contextlib.closing(open_reference(text, weights or {}, names, **options))


def slow_model():
    """Minutes of matrix products in little memory."""
    product = square = node("_ones", shape=(4000, 4000))
    for _ in range(200):
        product = node("dot", product, square)
    return symbol_json(product)


def children(parent):
    return [int(pid) for pid in Path(f"/proc/{parent}/task/{parent}/children").read_text().split()]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_runs_traces_and_cuts():
    with opened(NETWORK, WEIGHTS, values={"hidden": (2, 0), "data": (0, 0)}) as reference:
        assert [output.tolist() for output in reference.run({"x": X})] == [[[0.5, 1.75], [0, 0]]]
        traced = reference.trace({"x": X}, ["hidden", "not in the source", "data"])
        assert {name: value.tolist() for name, value in traced.items()} == {
            "hidden": [[0.5, 1.75], [-2, -3.25]],
            "data": X.tolist(),
        }
        assert reference.run({"x": X[:1]})[0].shape == (1, 2)
        assert reference.description == "MXNet 1.9.1"
    with opened(NETWORK, WEIGHTS, outputs=[(2, 0)]) as reference:
        assert reference.run({"x": X})[0].tolist() == [[0.5, 1.75], [-2, -3.25]]


def test_nudged_runs_are_close_seeded_and_leave_no_trace():
    weights = {"w": np.random.default_rng(0).standard_normal(100).astype(np.float32)}
    inputs = {"x": np.ones(100, np.float32)}
    with opened(symbol_json(node("elemwise_mul", "x", "w")), weights) as reference:
        first, again, other = (reference.run_nudged(inputs, seed)[0] for seed in (1, 1, 2))
        assert set(first.view(np.int32) - weights["w"].view(np.int32)) == {-1, 1}
        assert np.array_equal(first, again) and not np.array_equal(first, other)
        assert np.array_equal(reference.run(inputs)[0], weights["w"])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
def test_nudge_leaves_exact_values(dtype):
    random = np.random.default_rng(0)
    indices, special = np.array([1, 2, 3], dtype), np.array([0, np.inf, -np.inf, 0.3], dtype)
    assert np.array_equal(nudge(indices, random), indices)
    assert (nudge(special, random) == special).tolist() == [True, True, True, False]
    assert nudge(np.array(0.3, dtype), random).shape == ()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "u1", "i1", "i4", "i8", "?"])
@pytest.mark.parametrize("array", [np.abs(X).T, np.ones(()), np.ones((0, 3))], ids=["strided", "0-d", "empty"])
def test_arrays_cross_unchanged(version, dtype, array):
    (output,) = run_in_mxnet(symbol_json(node("_copy", "x"), version, True), {"x": array.astype(dtype)}, version)
    assert (output.dtype, output.shape) == (np.dtype(dtype).newbyteorder("="), array.shape)
    assert np.array_equal(output, array.astype(dtype))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        pytest.param(node("_ones", shape=(2,), dtype="float32"), [[1, 1]], id="no inputs"),
        pytest.param([var("x"), var("x")], [X.tolist()] * 2, id="input as output"),
        pytest.param(node("SwapAxis", "x", dim1=0, dim2=1), [X.T.tolist()], id="old-style op"),
        pytest.param(node("cast_storage", "x", stype="csr"), [X.tolist()], id="sparse output"),
        pytest.param(node("elemwise_add", "x", var("state", __shape__=(64, 3))), [X.tolist()], id="stale hint"),
        pytest.param(node("elemwise_add", "x", node("_zeros", shape=(0, 3))), [X.tolist()], id="unknown size"),
        pytest.param(node("argmax_channel", "x", name="größe/1"), [[2, 1]], id="accents"),
        pytest.param(
            node("_contrib_boolean_mask", "x", node("_arange", start=0, stop=2, dtype="float32")),
            [X[1:].tolist()],
            id="dynamic shape",
        ),
        pytest.param(
            node("_cond", "x", num_args=4, num_outputs=1, cond_input_locs=(0,), then_input_locs=(0,),
                 else_input_locs=(0,), subgraphs=[[node("max", "a")], [node("negative", "b")], [node("abs", "c")]]),
            [(-X).tolist()],
            id="control flow",
        ),
        pytest.param(
            node("Pooling", node("Reshape", "x", shape=(1, 1, 6)), kernel=(1,), pad=(1,), stride=(4,), pool_type="avg"),
            [[[[0, -4]]]],
            id="refused by oneDNN alone",
        ),
    ],
)  # fmt: skip
def test_kinds_of_graph(version, outputs, expected):
    assert [output.tolist() for output in run_in_mxnet(symbol_json(outputs, version), {"x": X}, version)] == expected


@pytest.mark.parametrize("head", ["LinearRegressionOutput", "SVMOutput"])
def test_labels_are_not_needed(head):
    label = var("label", __shape__=(64,)) if head == "SVMOutput" else node("Reshape", "label", shape=(-1,))
    assert run_in_mxnet(symbol_json(node(head, "x", label)), {"x": X})[0].tolist() == X.tolist()


def test_a_file_from_before_0_9():
    variables = [{"op": "null", "param": {}, "name": name, "inputs": []} for name in ("x", "bn_gamma", "bn_beta")]
    norm = {"op": "BatchNorm", "param": {"eps": "1"}, "name": "bn", "inputs": [[0, 0], [1, 0], [2, 0]]}
    text = json.dumps({"nodes": [*variables, norm], "arg_nodes": [0, 1, 2], "heads": [[3, 0]]})
    values = {"gamma": 7, "beta": 1, "moving_mean": 2, "moving_var": 3}
    with opened(text, {f"bn_{name}": np.full(3, value, np.float32) for name, value in values.items()}) as reference:
        np.testing.assert_allclose(reference.run({"x": X})[0], (X - 2) / 2 + 1, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(symbol_json(node("relu", "x"), "2.0", True), id="version"),
        pytest.param(symbol_json(node("mish", "x")), id="op"),
        pytest.param(symbol_json(node("Activation", "x", act_type="mish")), id="attribute value"),
    ],
)
def test_mxnet_2_runs_files_that_need_it(text):
    with opened(text) as reference:
        assert reference.run({"x": X})[0].shape == X.shape
        assert reference.description == "MXNet 2.0.0b1"


def test_a_legacy_model_stamped_2_0_does_not_need_mxnet_2():
    with opened(symbol_json(node("relu", "x"), "2.0")) as reference:
        assert reference.run({"x": X})[0].min() == 0
        assert reference.description == "MXNet 1.9.1"


@pytest.mark.parametrize(
    ("symbol", "message"),
    [(node("Invented", "x"), "Invented is not registered"), (node("Custom", "x", op_type="mine"), "mine")],
)
def test_a_model_that_mxnet_cannot_load(symbol, message):
    with opened(symbol_json(symbol)) as reference, pytest.raises(NotVerifiedError, match=f"cannot load.*{message}"):
        reference.run({"x": X})


@pytest.mark.parametrize("version", VERSIONS)
def test_refusals_are_one_line_and_leave_the_reference_usable(version):
    picked = node("take", DENSE, "index", mode="raise", name="lookup")
    good = {"x": X, "index": np.array([1], np.float32)}
    library = official_library(VERSIONS[version]).path
    with opened(symbol_json(node("negative", picked)), WEIGHTS, list(good), library=library) as reference:
        for change, message in [
            ({"index": np.array([9], np.float32)}, r"^Error in operator lookup: .*out of bound"),
            ({"index": np.array([9], np.float32)}, r"^Check failed.*out of bound"),  # It has run, so no search.
            ({"x": X.T}, r"^Error in operator dense: Shape inconsistent"),
            ({"x": X.astype(np.float64)}, r"^Error in operator dense: .*expected float64, got float32"),
            ({"x": X.astype(np.complex64)}, r"'x' has dtype complex64"),
            ({"x": X[:0]}, r"'x' has shape \(0, 3\)"),
        ]:
            with pytest.raises(RejectedInputError, match=message) as refusal:
                reference.run(good | change)
            assert not any(noise in str(refusal.value) for noise in ("\n", ".cc", "Traceback", "[bt]"))
            assert reference.run(good)[0].tolist() == [[2, 3.25]]
            assert reference.description == f"MXNet {VERSIONS[version]}"
        with pytest.raises(InputError, match="input index"):
            reference.run({"x": X})


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other builds have no oneDNN")
def test_a_fallback_to_other_kernels_lasts_and_is_named():
    pooled = node("Pooling", "x", kernel=(1,), pad=(1,), stride=(4,), pool_type="avg")
    head = node("SoftmaxOutput", node("relu", "y"), "label")  # oneDNN takes another axis than MXNet does.
    y = np.zeros((1, 2, 2, 2), np.float32)
    with opened(symbol_json([pooled, head]), names=["x", "y"], values={"head": (5, 0)}) as reference:
        inputs = {"x": X.reshape(1, 1, 6), "y": y}
        assert reference.description == "MXNet 1.9.1"
        assert reference.run(inputs)[1].max() == 1 / 8
        assert reference.description == "MXNet 1.9.1 without oneDNN"
        assert reference.trace(inputs, ["head"])["head"].max() == reference.run_nudged(inputs, 0)[1].max() == 1 / 8
        assert reference.second_opinion(inputs) is None


def lengths(op, **attributes):
    return node(op, "x", "at", name="layer", use_sequence_length=True, **attributes)


REGIONS = {"name": "layer", "spatial_scale": 1}


@pytest.mark.parametrize(
    ("layer", "shape", "good", "bad"),
    [
        (lengths("SequenceLast"), (3, 2), [1, 3], [[0, 3], [1, 4], [np.nan, 1]]),
        (lengths("SequenceLast", axis=1), (2, 5), [1, 5], [[1, 6]]),
        (lengths("SequenceReverse"), (3, 2), [0, 3], [[1, 4]]),
        (lengths("SequenceMask"), (3, 2), [0, 9], [[-1, 1]]),
        (node("scatter_nd", "x", "at", name="layer", shape=(3, 5)), (2,), [[0, 2], [4, 1]], [[[0, 3], [0, 1]]]),
        (node("gather_nd", "x", "at", name="layer"), (3, 5), [[-3, 2], [4, 1]], [[[0, 0], [5, 1]]]),
        (
            node("_contrib_PSROIPooling", "x", "at", output_dim=1, pooled_size=1, **REGIONS),
            (2, 1, 4, 4),
            [[1, 0, 0, 3, 3]],
            [[[2, 0, 0, 3, 3]], [[-1, 0, 0, 3, 3]]],
        ),
    ],
)
def test_indices_that_mxnet_does_not_check_are_refused(layer, shape, good, bad):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    expected = run_in_mxnet(symbol_json(layer), {"x": x, "at": np.float32(good)})
    with opened(symbol_json(layer), names=["x", "at"]) as reference:
        for indices in bad:
            # A write out of bounds may end the process before its indices are seen.
            with pytest.raises((RejectedInputError, NotVerifiedError), match=r"operator layer|crashed"):
                reference.run({"x": x, "at": np.float32(indices)})
        assert np.array_equal(reference.run({"x": x, "at": np.float32(good)}), expected)


def test_a_vector_of_indices_to_add_at_is_for_the_first_axis():
    arrays = {"x": np.zeros((4, 1), "f"), "at": np.int32([3, 0, 3]), "y": np.ones(1, "f")}
    with opened(symbol_json(node("_npx_index_add", *arrays), "2.0", True), names=list(arrays)) as reference:
        assert reference.run(arrays)[0].ravel().tolist() == [1, 0, 0, 2]


def test_an_op_that_aborts_is_a_refusal():
    # The size of the image is checked inside a parallel loop.
    symbol = node("_contrib_MultiProposal", "scores", "boxes", "image", name="rpn", scales=(8,), ratios=(1,))
    arrays = {"scores": np.ones((1, 2, 2, 2), np.float32), "boxes": np.zeros((1, 4, 2, 2), np.float32)}
    with opened(symbol_json(symbol), arrays, ["image"]) as reference:
        with pytest.raises(RejectedInputError, match=r"^Error in operator rpn: Check failed: height >= real_height.*$"):
            reference.run({"image": np.array([[999, 999, 1]], np.float32)})
        assert reference.run({"image": np.array([[32, 32, 1]], np.float32)})[0].shape == (300, 5)


def test_an_op_that_crashes():
    with opened(symbol_json(node("elemwise_div", "x", "x"))) as reference:
        if platform.machine() == "x86_64":
            with pytest.raises(NotVerifiedError, match=r"^MXNet crashed \(Floating.point exception[^)]*\)$"):
                reference.run({"x": np.zeros(2, np.int32)})
        assert reference.run({"x": np.full(2, 7, np.int32)})[0].tolist() == [1, 1]


@on_linux
def test_a_crash_is_explained_and_the_weights_return():
    before = set(children(os.getpid()))
    with opened(NETWORK, WEIGHTS) as reference:
        expected = reference.run({"x": X})
        (worker,) = set(children(os.getpid())) - before
        os.kill(worker, signal.SIGSEGV)
        wait_until(lambda: not is_running(worker))
        with pytest.raises(NotVerifiedError, match=r"MXNet crashed \(Segmentation fault\)"):
            reference.run({"x": X})
        assert np.array_equal(reference.run({"x": X}), expected)
    assert set(children(os.getpid())) == before


def test_a_run_has_a_time_limit(monkeypatch):
    monkeypatch.setenv("ONNXPORT_MXNET_TIME_LIMIT", "1")
    with opened(slow_model(), names=()) as reference, pytest.raises(NotVerifiedError, match=r"within 1 s.*TIME_LIMIT"):
        reference.run({})


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan"])
def test_a_bad_time_limit(monkeypatch, text):
    monkeypatch.setenv("ONNXPORT_MXNET_TIME_LIMIT", text)
    with pytest.raises(InputError, match="positive number of seconds"):
        open_reference(NETWORK, WEIGHTS, ["x"])


@on_linux
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_busy_worker_ends_with_its_parent(ending, tmp_path):
    (tmp_path / "slow.json").write_text(slow_model())
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from onnxport_mxnet._reference import open_reference\n"
        "open_reference(open('slow.json').read(), {}, []).run({})"
    )

    def busy_workers():
        with contextlib.suppress(OSError):
            ticks = {
                pid: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]
                for pid in children(parent.pid)
            }
            return [pid for pid in ticks if int(ticks[pid]) > os.sysconf("SC_CLK_TCK")]
        return []

    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(busy_workers)
            (worker,) = busy_workers()
            parent.send_signal(ending)
            wait_until(lambda: not is_running(worker))
        finally:
            parent.kill()
