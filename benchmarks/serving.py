"""Measures `onnxport transformers export` beside `optimum-cli export onnx`, or alone on a large decoder.

race     the size of the folder, the time to write it with each tool's own checks, and the time to generate from it
memory   the peak memory of exporting and verifying a decoder with random bfloat16 weights

Times are CPU seconds on one thread. Both folders generate in optimum (`scripts/environment optimum`), in turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import peak_private_memory, run_once

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "CausalLM",
    "openai/whisper-tiny": "SpeechSeq2Seq",
    "google-t5/t5-small": "Seq2SeqLM",
}
EXPORT = [sys.executable, "-m", "onnxport", "transformers", "export"]
GENERATE = """
import json, statistics, sys, time, numpy, onnxruntime, transformers
from optimum import onnxruntime as optimum
name, task, ours, peer = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
load = getattr(optimum, f"ORTModelFor{task}").from_pretrained
models = load(ours, subfolder="onnx", session_options=options), load(peer, session_options=options)
if task == "SpeechSeq2Seq":
    sound = numpy.sin(numpy.arange(48000) ** 1.2 / 60)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(ours)(sound, sampling_rate=16000, return_tensors="pt")
    inputs = dict(inputs, language="en", task="transcribe")
else:
    text = "summarize: The museum will stay open late on Fridays, and children can come in for nothing all summer."
    inputs = transformers.AutoTokenizer.from_pretrained(ours)(text, return_tensors="pt")

def seconds(model):
    started = time.process_time()
    model.generate(**inputs, min_new_tokens=30, max_new_tokens=30, do_sample=False)
    return time.process_time() - started

rounds = [list(map(seconds, models)) for _ in range(6)][1:]
print(json.dumps(list(map(statistics.median, zip(*rounds)))))
"""
DECODER = """
import sys, torch, transformers
config = transformers.LlamaConfig(
    hidden_size=2048, intermediate_size=8192, num_attention_heads=32, num_key_value_heads=8, vocab_size=32000,
    num_hidden_layers=int(sys.argv[2]),
)
with torch.device("meta"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
for weight in model.to_empty(device="cpu").parameters():
    weight.data.uniform_(*(0.9, 1.1) if weight.ndim == 1 else (-0.03, 0.03))
model.save_pretrained(sys.argv[1])
"""


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def race(options, scratch):
    from huggingface_hub import snapshot_download

    print(
        "| Model | Folder, MB | optimum's | Writing, s | optimum's | 30 tokens, s | optimum's |\n|---"
        + "|--:" * 6
        + "|"
    )
    for index, name in enumerate(options.models):
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])  # No tool pays for that.
        ours, peer = scratch / f"ours{index}", scratch / f"peer{index}"
        commands = (
            [*EXPORT, name, "-o", ours],
            [options.optimum / "bin/optimum-cli", "export", "onnx", "-m", name, peer],
        )
        writing = [run_once(command).cpu_seconds for command in commands]
        command = [options.optimum / "bin/python", "-I", "-c", GENERATE, name, MODELS[name], ours, peer]
        generating = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
        cells = [f"{megabytes(each):,.0f}" for each in (ours, peer)] + [f"{each:.1f}" for each in writing]
        print("|", " | ".join([name, *cells, *(f"{each:.2f}" for each in generating)]), "|", flush=True)


def memory(options, scratch):
    subprocess.run([sys.executable, "-c", DECODER, scratch / "model", str(options.layers)], check=True)
    weights = megabytes(scratch / "model")
    seconds, peak = peak_private_memory([*EXPORT, scratch / "model", "-o", scratch / "out", "--dtype", "bfloat16"], 0.1)
    print(f"{weights / 2000:.2f} billion weights, {weights:,.0f} MB: verified in {seconds:.0f} s,", end=" ")
    print(f"with at most {peak / 1e6:,.0f} MB of private memory, {peak / 1e6 / weights:.2f} times the weights")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["race", "memory"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS, metavar="NAME")
    parser.add_argument("--optimum", type=Path, default=Path(__file__).parents[1] / ".venvs/optimum", metavar="FOLDER")
    parser.add_argument("--layers", type=int, default=31, help="of the large decoder; 31 make 2 billion weights")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        (race if options.kind == "race" else memory)(options, Path(scratch))


if __name__ == "__main__":
    main()
