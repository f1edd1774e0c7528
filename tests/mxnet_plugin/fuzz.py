"""Feeds damaged and hostile checkpoints to the exporter, with its memory and time capped. Needs Linux.

    python -m tests.mxnet_plugin.fuzz --rounds 5000 --seed 1

Each must end in a model or in one line of our own error. It prints those that do not, and then exits with 1.
"""

import argparse
import copy
import functools
import gzip
import importlib
import io
import json
import pkgutil
import random
import re
import resource
import signal
import struct
import sys
import tarfile
import tempfile
import warnings
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

import onnxport
from onnxport import InputError, UnsupportedError
from onnxport_mxnet._formats.params import read_params
from onnxport_mxnet._symbols.op_facts import canonical_name
from tests.mxnet_plugin import harness, ops, packing
from tests.mxnet_plugin.checkpoints import fixture, ones, written_by
from tests.mxnet_plugin.harness import Case
from tests.mxnet_plugin.ops.test_control_flow import foreach
from tests.mxnet_plugin.symbols import node, symbol_document, symbol_json, var
from tests.mxnet_plugin.test_params import GOOD
from tests.mxnet_plugin.test_registry import translators

SPARE_MEMORY = 1500 * 2**20
SECONDS_PER_TRIAL = 10
HUGE = 10**12

EXTREMES = [HUGE, -HUGE, 2**31 - 1, 2**63 - 1, 10**30, 60_000]
JUNK = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**70,
    0.5,
    "",
    "null",
    "data",
    "BatchNorm",
    "Convolution",
    "(",
    [],
    [[]],
    [[1, 0]],
    {},
]
DAMAGE = [b"\xff" * 4, b"\xff" * 8, b"\0", b"\x7f", b"\x10", b"\0\0\0\x40"]
SIDE_FILES = {
    "model-shapes.json": [{"name": "data", "shape": [8, 2, 3]}],
    "signature.json": {"inputs": [{"data_name": "data", "data_shape": [0, 2, 3]}]},
    "parameters.json": {"input_names": ["past_target"]},
    "prediction_net-in_out_format.json": {"in_format": [0]},
}

DENSE = node("FullyConnected", var("data", __shape__=(4, 3), __dtype__=0), "w", num_hidden=2, no_bias=True)
SAMPLE = symbol_document(
    [
        node("SoftmaxOutput", foreach([node("relu", "data")], {}, ["data"])[0], "label"),
        node("MakeLoss", node("_mul", DENSE, "label")),
        node("SliceChannel", DENSE, num_outputs=2)[1],
    ]
)
SAMPLE |= {"attrs": {"mxnet_version": ["int", 10901]}, "node_row_ptr": list(range(len(SAMPLE["nodes"]) + 1))}


def read_weights(content):
    with tempfile.NamedTemporaryFile(suffix=".params") as file:
        file.write(content)
        file.flush()
        for tensor in read_params(Path(file.name)).values():
            tensor.numpy()


def export_symbol(text, inputs=None):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model-symbol.json")
        source.write_text(text)
        onnxport.export(source, inputs, Path(folder, "model.onnx"), params=ones(w=(2, 3)), verify=False)


def export_files(files):
    """Nothing may appear beside them but the model."""
    with tempfile.TemporaryDirectory() as folder:
        packing.write(Path(folder, "in"), files)
        try:
            onnxport.export(Path(folder, "in"), None, Path(folder, "model.onnx"), framework="mxnet", verify=False)
        finally:
            assert {path.name for path in Path(folder).rglob("*")} <= {"in", "model.onnx", *files}


def export_case(case, dynamic=False):
    with tempfile.TemporaryDirectory() as folder:
        harness.export(case, dynamic=dynamic, path=Path(folder, "model.onnx"))


def bomb(head):
    """An npz file whose one member is `head` and then 2 GiB of zeros. Stitching the stream spares compressing them."""
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    start, block = (deflate.compress(part) + deflate.flush(zlib.Z_FULL_FLUSH) for part in (head, bytes(2**20)))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("w.npy", start + block * 2048 + deflate.flush())
        archive.filelist[0].compress_type, archive.filelist[0].file_size = zipfile.ZIP_DEFLATED, len(head) + 2**31
    return file.getvalue()


def tar_bomb(kind, size):
    """A header that announces `size` bytes, and then 2 GiB of zeros. Gzip streams may be joined."""
    member = tarfile.TarInfo("net-0001.params")
    member.type, member.size = kind, size
    return gzip.compress(member.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(bytes(2**20)) * 2048


def npy_header(*shape):
    return written_by(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


def sparse_with_rows(count):
    return fixture("v2").replace(struct.pack("<i2q", 2, 4, 3), struct.pack("<i2q", 2, count, 3), 1)


def nested_loops(depth):
    state = node("elemwise_add", "x", "h")
    for _ in range(depth):
        (state,) = foreach([], {"h": state}, ["x"])
    return foreach([], {"h": state}, ["x"], first=[node("_zeros", shape=(0,))])


def hostile():
    """Yields (what the error must say, the trial)."""
    for message, content in {
        "too long for its shape": bomb(npy_header(3)),
        r"'w.npy' in": bomb(npy_header(2**29)),
        "damaged npz": bomb(b"\x93NUMPY\2\0" + struct.pack("<I", 2**31)),
        "claims 40 dimensions": bomb(npy_header(*[1] * 40)),
        "does not fit in memory": sparse_with_rows(2**30),
    }.items():
        yield message, functools.partial(read_weights, content)
    for message, content in [
        ("unpacks to more than 512 MiB", tar_bomb(tarfile.REGTYPE, 2**31)),
        ("unpacks to more than", tar_bomb(tarfile.REGTYPE, -1024)),
        ("longer than 32 KiB", tar_bomb(tarfile.GNUTYPE_LONGNAME, 2**31)),
        ("longer than 32 KiB", tar_bomb(tarfile.XHDTYPE, 2**31)),
        ("unpacks to more than", bomb(b"").replace(b"w.npy", b"w.zip")),
        ("unpacks to more than", packing.zipped({"a.tgz": tar_bomb(tarfile.REGTYPE, 2**29)})),
        ("more than 10,000 members", packing.zipped({f"{number}/": b"" for number in range(10_001)})),
        ("folders deep", packing.zipped({"a/" * 1000 + "params": b""})),
        ("another compression", packing.zipped(packing.CHECKPOINT, zipfile.ZIP_BZIP2)),
    ]:
        yield message, functools.partial(export_files, {"model.zip": content})
    wide = node("SliceChannel", "x", num_outputs=60_000)
    for message, text in {
        "nested too deeply": '{"nodes": [' * 100_000,
        "has a name of more than": symbol_json(node("relu", "x", name="n" * 10**6)),
        "skips more than": symbol_json([node("SliceChannel", wide, num_outputs=60_000)[59_999] for _ in range(30)]),
        "nested at most": symbol_json(nested_loops(30)),
        "does not record the shape": symbol_json(node("relu", var("x", __shape__=(HUGE, HUGE)))),
    }.items():
        yield message, functools.partial(export_symbol, text, [(2,) * 32] if "at most" in message else None)
    for message, case in [
        ("'shape'.*over the limit", Case("_zeros", [], {"shape": (HUGE,)})),
        ("'shape'.*100,000 axes", Case("Reshape", [(1,)], {"shape": (1,) * 100_000})),
        ("'shape': expected a tuple", Case("Reshape", [(1,)], {"shape": "(" + "1," * 10**7 + ")"})),
        ("'repeats'.*over the limit", Case("repeat", [(2,)], {"repeats": HUGE})),
        ("'reps'.*over the limit", Case("tile", [(2,)], {"reps": (10**6, 10**6)})),
        ("'num_outputs'.*over the limit", Case("SliceChannel", [(2, 3)], {"num_outputs": 10**9})),
        ("a table of", Case("_npi_repeats", [(2,)], {"repeats": (HUGE, 1)})),
        ("a table of", Case("_npi_tril_indices", [], {"n": 10**6, "m": 10**6})),
        ("numbers, and the limit", Case("_arange", [], {"start": 0, "stop": 1, "step": 1e-300})),
    ]:
        yield message, functools.partial(export_case, case)


def damaged(content, draw):
    content = bytearray(content)
    for _ in range(draw.randint(1, 3)):
        at, damage = draw.randrange(len(content)), draw.choice([draw.randbytes(1), *DAMAGE])
        content[at : at + len(damage)] = damage
    return bytes(content)


def damaged_params(draw):
    name = draw.choice(sorted(GOOD))
    return f"{name} params", functools.partial(read_weights, damaged(GOOD[name][0], draw))


def damaged_tar_header(draw):
    """With its checksum made right again, so that the damage is read."""
    content = packing.tarred({"link": "net-0001.params"} | packing.CHECKPOINT, "")
    at = draw.choice([0, tarfile.BLOCKSIZE])
    header = bytearray(content[at : at + tarfile.BLOCKSIZE])
    field = draw.choice([0, 124, 135, 156, 157, 345])  # The name, size, type, link and prefix.
    damage = draw.choice([b"../", b"/", b"7", *DAMAGE, *(bytes([kind]) for kind in b"12356xgLKS")])
    header[field : field + len(damage)], header[148:156] = damage, b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return content[:at] + header + content[at + tarfile.BLOCKSIZE :]


def damaged_side_file(draw):
    name, document = draw.choice(sorted(SIDE_FILES.items()))
    container, key = draw.choice(list(places(document := copy.deepcopy(document))))
    container[key] = draw.choice(JUNK)
    files = {name: json.dumps(each).encode() for name, each in (SIDE_FILES | {name: document}).items()}
    del files[draw.choice(sorted(files))]
    return files | {"prediction_net-symbol.json": packing.SYMBOL, "prediction_net-0000.params": packing.PARAMS}


def damaged_package(draw):
    inner = packing.zipped(packing.CHECKPOINT, draw.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    makers = {
        "zip": lambda: {"m.mar": damaged(inner, draw)},
        "tar": lambda: {"m.tar": damaged(packing.tarred(packing.CHECKPOINT, draw.choice(["gz", "bz2", "xz"])), draw)},
        "tar header": lambda: {"m.tar": damaged_tar_header(draw)},
        "nested zip": lambda: {"m.tgz": packing.tarred({"model_algo-1": damaged(inner, draw)})},
        "DJL file": lambda: {"m.params": damaged(packing.djl_model(draw.randrange(4)), draw)},
        "DJL weights": lambda: {
            "m-symbol.json": packing.SYMBOL,
            "m.params": damaged(packing.djl_model(draw.randrange(4), None), draw),
        },
        "side file": lambda: damaged_side_file(draw),
    }
    kind = draw.choice(sorted(makers))
    return kind, functools.partial(export_files, makers[kind]())


def places(tree):
    """Each (container, key) of a JSON document."""
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def damaged_symbol(draw):
    document, changes = copy.deepcopy(SAMPLE), []
    for container, key in draw.sample(list(places(document)), draw.randint(1, 2)):
        junk = draw.choice(JUNK)
        changes.append(f"{key}: {container[key]!r:.30} -> {junk!r}")
        container[key] = junk
    return f"symbol with {changes}", functools.partial(export_symbol, json.dumps(document))


@functools.cache
def numeric_attributes():
    """A working case of each op, with the name of each attribute that holds numbers."""
    modules = [importlib.import_module(f"{ops.__name__}.{info.name}") for info in pkgutil.iter_modules(ops.__path__)]
    cases = {case.op: case for module in modules for case in getattr(module, "CASES", ()) if isinstance(case.op, str)}
    return [
        (case, name)
        for op, case in cases.items()
        for name, parameter in translators()[canonical_name(op)].signature.parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
        and any(kind in str(parameter.annotation) for kind in ("int", "float"))
    ]


def extreme_attribute(draw):
    (case, name), value = draw.choice(numeric_attributes()), draw.choice(EXTREMES)
    if isinstance(old := case.attributes.get(name), tuple) and old:
        value = draw.choice([(value, *old[1:]), (*old[:-1], value), (value,) * len(old)])
    case = replace(case, attributes=case.attributes | {name: value})
    return f"{case.op} with {name}={value}", functools.partial(export_case, case, draw.random() < 0.5)


class OutOfTime(BaseException):
    """No handler of ordinary errors may catch it."""


def out_of_time(*_):
    raise OutOfTime


def outcome(trial):
    """The error that ends the trial, or None."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_TRIAL)
    try:
        trial()
    except (Exception, OutOfTime) as error:
        return error.with_traceback(None)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def failures(rounds, seed):
    for message, trial in hostile():
        error = outcome(trial)
        if not (isinstance(error, InputError) and re.search(message, str(error)) and "\n" not in str(error)):
            yield f"expected {message!r}", error
    for number in range(rounds):
        for make in (damaged_params, damaged_package, damaged_symbol, extreme_attribute):
            label, trial = make(random.Random(f"{seed} {number}"))
            error = outcome(trial)
            if not (
                isinstance(error, UnsupportedError | None) or (isinstance(error, InputError) and "\n" not in str(error))
            ):
                yield f"round {number}, {label}", error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=100, help="each tries params, a package, a symbol and an attribute"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    # What starts once is part of the baseline, and MXNet's workers, which list its ops, stay free of the caps.
    export_symbol(json.dumps(SAMPLE))
    for case, _ in numeric_attributes():
        assert case.text
    memory = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    # The timer cannot stop a call into C, so this does.
    seconds = 120 + arguments.rounds // 5
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    signal.signal(signal.SIGPROF, out_of_time)

    count = 0
    for count, (label, error) in enumerate(failures(arguments.rounds, arguments.seed), 1):
        print(f"{count}. {label}: {error!r:.300}", flush=True)
    print(f"{count} failures in {arguments.rounds} rounds")
    sys.exit(bool(count))


if __name__ == "__main__":
    main()
