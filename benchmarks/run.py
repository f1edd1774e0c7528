"""Runs onnxport beside each peer, and prints the tables of docs/benchmarks.md.

python benchmarks/run.py --peer "$(PYTHON=python3.10 scripts/environment peer)/bin/python" [PART...]

The part `verified` times verified exports beside another checkout of onnxport, which --baseline gives the command of:

python benchmarks/run.py --baseline "OTHER/.venvs/dev/bin/python -m onnxport" verified
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import cost, latencies, node_counts, peak_private_memory

import onnxport

HERE = Path(__file__).parent
ONNXPORT = [sys.executable, "-m", "onnxport"]
MXNET = HERE.parent / ".venvs" / "mxnet-1.9" / "bin" / "python"
EXAMPLE = [HERE.parent / "examples" / "digits", "--input", "data:1,1,8,8"]


def row(*cells):
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def checkpoint(name, folder, arguments):
    """The prefix of a model of Gluon's zoo, which is created if --zoo lacks it."""
    prefix = (arguments.zoo or folder) / name
    if not Path(f"{prefix}-0000.params").exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        create = [arguments.peer or MXNET, HERE / "peer_mxnet.py", "create", name, prefix]
        subprocess.run(create, check=True, capture_output=True)
    return prefix


def mxnet(folder, arguments, speedups):
    peer, ours_file, peer_file = [arguments.peer, HERE / "peer_mxnet.py"], folder / "ours.onnx", folder / "peer.onnx"

    def clear():
        ours_file.unlink(missing_ok=True)

    row("--help, CPU seconds", cost([*ONNXPORT, "--help"]).cpu_seconds)
    start_up = cost([*ONNXPORT, "mxnet", "export", *EXAMPLE, "-o", ours_file, "--no-verify"]).seconds
    for name in ("mobilenet0.25", "resnet152_v1", "vgg16"):
        prefix = checkpoint(name, folder, arguments)
        params = Path(f"{prefix}-0000.params")
        export = [*ONNXPORT, "mxnet", "export", prefix, "-o", ours_file, "--input", "data:1,3,224,224"]
        theirs = cost([*peer, "export", prefix, peer_file], repeats=3 if name.startswith("mobile") else 1)
        verified, plain = cost(export, 2, clear), cost([*export, "--no-verify"], 3, clear)
        row(name, "seconds: ours, peer, ratio", plain.seconds, theirs.seconds, theirs.seconds / plain.seconds)
        row(name, "verified: ours, peer's ratio", verified.seconds, theirs.seconds / verified.seconds)
        row(
            name,
            "MB: ours, weights, peer",
            *map(round, (plain.megabytes, params.stat().st_size / 1e6, theirs.megabytes)),
        )
        copy = cost(
            ["cp", "--reflink=never", params, folder / "copy"], 3, lambda: (folder / "copy").unlink(missing_ok=True)
        )
        beyond = plain.seconds - start_up
        row(name, "seconds beyond start-up, cp, ratio", beyond, copy.seconds, beyond / copy.seconds)
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        native = subprocess.run([*peer, "latency", prefix], check=True, capture_output=True, text=True, env=one_thread)
        image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
        compare_files(name, ours_file, peer_file, [image], float(native.stdout.split()[-1]), speedups)


def compare_files(name, ours, peers, inputs, native, speedups):
    our_time, peer_time = latencies([ours, peers], inputs)
    speedups.append(peer_time / our_time)
    row(name, "ms: ours, peer's file, framework, ratio", our_time * 1e3, peer_time * 1e3, native * 1e3, speedups[-1])
    row(name, "nodes: ours, peer's after onnxslim", *node_counts(ours, peers))


def torch(folder, arguments, speedups):
    import torch
    import torch_export

    subprocess.run([sys.executable, HERE / "torch_export.py", "--repeats", "2"], check=True)
    torch.set_num_threads(1)
    for name, make in torch_export.MODELS.items():
        model, inputs, free = make()
        for exporter, file in (("onnxport", "ours.onnx"), ("torch.onnx", "peer.onnx")):
            torch_export.EXPORTERS[exporter](model, inputs, folder / file, (free,))
        seconds = []
        for _ in range(7):
            started = time.perf_counter()
            with torch.no_grad():
                model(*inputs)
            seconds.append(time.perf_counter() - started)
        arrays = [tensor.numpy() for tensor in inputs]
        compare_files(name, folder / "ours.onnx", folder / "peer.onnx", arrays, statistics.median(seconds), speedups)


def chain(folder, layers, width):
    """A checkpoint of dense layers and activations, in turn."""
    nodes, weights = [{"op": "null", "name": "data", "inputs": []}], {}
    for index in range(layers // 2):
        previous = len(nodes) - 1
        weights[f"w{index}"] = np.random.default_rng(index).standard_normal((width, width), np.float32) / width**0.5
        attributes = {"num_hidden": str(width), "no_bias": "True"}
        dense = {"op": "FullyConnected", "attrs": attributes, "inputs": [[previous, 0, 0], [previous + 1, 0, 0]]}
        nodes += [{"op": "null", "name": f"w{index}", "inputs": []}, {"name": f"dense{index}", **dense}]
        nodes += [{"op": "tanh", "name": f"tanh{index}", "inputs": [[previous + 2, 0, 0]]}]
    (folder / "chain-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0, 0]]}))
    with (folder / "chain-0000.params").open("wb") as file:
        np.savez(file, **weights)
    return folder / "chain"


def scaling(folder, arguments, speedups):
    def seconds(layers, width):
        source, times = chain(folder, layers, width), []
        for _ in range(2):
            (folder / "chain.onnx").unlink(missing_ok=True)
            started = time.perf_counter()
            onnxport.export(source, {"data": ("batch", width)}, folder / "chain.onnx", verify=False)
            times.append(time.perf_counter() - started)
        return min(times)

    for what, small, large in [
        ("2,000 to 20,000 layers", (2000, 4), (20000, 4)),
        ("50 to 500 MB", (100, 500), (100, 1581)),
    ]:
        first, second = seconds(*small), seconds(*large)
        row(what, "seconds without start-up, ratio", first, second, second / first)


def huge(folder, arguments, speedups):
    """3 GB from each framework, verified."""
    (folder / "net.py").write_text(
        "import torch\n"
        "def net(): return torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(12))).eval()\n"
    )
    for framework, source, name in [
        ("mxnet", chain(folder, 24, 8192), "data"),
        ("torch", f"{folder}/net.py:net", "input"),
    ]:
        seconds, peak = peak_private_memory(
            [*ONNXPORT, framework, "export", source, "-o", folder / "huge.onnx", "-i", f"{name}:batch,8192"]
        )
        size = (folder / "huge.onnx.data").stat().st_size
        row(
            framework,
            "verified: GB of data, seconds, peak private GB, ratio",
            size / 1e9,
            seconds,
            peak / 1e9,
            peak / size,
        )


def verified(folder, arguments, speedups):
    """What verification costs, from the command line."""

    def seconds(program, *words):
        (folder / "out.onnx").unlink(missing_ok=True)
        return cost([*program, *words, "-o", folder / "out.onnx"], 1).seconds

    resnet = ["mxnet", "export", checkpoint("resnet152_v1", folder, arguments), "--input", "data:1,3,224,224"]
    for name, words in [("ResNet-152", resnet), ("BERT-base", ["torch", "export", "google-bert/bert-base-uncased"])]:
        # The two take turns, so that both meet the same disturbances.
        turns = [(seconds(ONNXPORT, *words), seconds(arguments.baseline, *words)) for _ in range(arguments.repeats)]
        ours, baseline = map(min, zip(*turns, strict=True))
        row(name, "verified, seconds: ours, baseline, ratio", ours, baseline, ours / baseline)
    smol = ["torch", "export", "HuggingFaceTB/SmolLM2-135M-Instruct", "--cache"]
    single, half = seconds(ONNXPORT, *smol), seconds(ONNXPORT, *smol, "--fp16")
    row("SmolLM2-135M with a cache", "verified, seconds: --fp16, float32, ratio", half, single, half / single)


def main():
    parts = {part.__name__: part for part in (mxnet, torch, scaling, huge, verified)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--peer", help="the Python that has MXNet's own exporter")
    parser.add_argument("--baseline", type=shlex.split, metavar="COMMAND", help="what runs another onnxport")
    parser.add_argument("--repeats", type=int, default=2, help="turns with the baseline; the fastest counts")
    parser.add_argument("--zoo", type=Path, metavar="FOLDER", help="keeps the MXNet checkpoints between runs")
    arguments = parser.parse_args()
    chosen = arguments.parts or [name for name in parts if name != "verified" or arguments.baseline]
    speedups = []
    if "verified" in chosen and not arguments.baseline:
        parser.error("the part 'verified' needs --baseline")
    if "mxnet" in chosen and not arguments.peer:
        parser.error("the part 'mxnet' needs --peer")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments, speedups)
    if speedups:
        row("speed in ONNX Runtime over the peer's file, geometric mean", statistics.geometric_mean(speedups))


if __name__ == "__main__":
    main()
