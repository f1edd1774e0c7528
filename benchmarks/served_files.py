"""Races the files that `--target onnxruntime` writes against those of the fastest peers.

    python benchmarks/served_files.py --optimum PYTHON_WITH_OPTIMUM_ONNX WORK_FOLDER [RACE...]

It downloads the models, and keeps both sides' files in WORK_FOLDER. Delete a folder there to have it made again.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from racing import Decoder, Embedder, speed_ratios

SMOL, MINILM = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)


def genai_builder(precision):
    def build(model, folder, options):
        flags = ["-m", model, "-o", folder, "-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        run(sys.executable, "-m", "onnxruntime_genai.models.builder", *flags, "-c", options.work / "downloads")

    return build


def optimum(options, *arguments):
    if options.optimum is None:
        sys.exit("this race needs --optimum")
    run(options.optimum, "-m", "optimum.commands.optimum_cli", *arguments)


def optimum_export(*flags):
    def build(model, folder, options):
        task = ["--library-name", "transformers", "--task", "feature-extraction"]
        optimum(options, "export", "onnx", "-m", model, *task, *flags, folder)

    return build


def optimum_int8(model, folder, options):
    optimum_export()(model, plain := folder.with_name(f"{folder.name}-plain"), options)
    optimum(options, "onnxruntime", "quantize", "--onnx_model", plain, "--avx2", "-o", folder)


@dataclass(frozen=True)
class Race:
    model: str
    side: type
    build_peer: Callable
    flags: tuple[str, ...] = ()
    """Ours, beside the target."""
    our_file: str = ""
    peers_file: str = ""
    """Within each folder, where the side takes a file."""


RACES = {
    "smol-fp32": Race(SMOL, Decoder, genai_builder("fp32")),
    "minilm-o2": Race(MINILM, Embedder, optimum_export("--optimize", "O2"), (), "onnx/model.onnx", "model.onnx"),
    "smol-int4": Race(SMOL, Decoder, genai_builder("int4"), ("--quantize", "int4")),
    "minilm-int8": Race(
        MINILM, Embedder, optimum_int8, ("--quantize", "int8"), "onnx/model_quantized.onnx", "model_quantized.onnx"
    ),
}


def race(name, options):
    each, ours, peers = RACES[name], options.work / "ours" / name, options.work / "peers" / name
    if not ours.exists():
        export = ["transformers", "export", each.model, "-o", ours, "--target", "onnxruntime", *each.flags]
        run(sys.executable, "-m", "onnxport", *export)
    if not peers.exists():
        each.build_peer(each.model, peers, options)
    sides = each.side(each.model, ours / each.our_file), each.side(each.model, peers / each.peers_file)
    for row, ratio in speed_ratios(*sides, options.rounds).items():
        print(f"{name}, {row}: {ratio:.2f} times as fast", flush=True)
    print(f"{name}, error: {sides[0].error():.2g}; the peer's: {sides[1].error():.2g}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("races", nargs="*", metavar="race", help=f"of {', '.join(RACES)}; all by default")
    parser.add_argument("--optimum", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.races) - RACES.keys():
        parser.error(f"there is no race '{min(unknown)}'")
    for name in options.races or RACES:
        race(name, options)


if __name__ == "__main__":
    main()
