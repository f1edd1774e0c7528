"""Has MXNet's own exporter write a file for each checkpoint, and checks that `verify` fails the bad ones.

    python benchmarks/peer_files.py --peer PYTHON_WITH_MXNET FOLDER_OF_CHECKPOINTS

The `io.npz` beside each checkpoint holds inputs and MXNet's outputs, `out.0` and so on. A file is bad if it does not
give those within 1e-3 in ONNX Runtime. `verify` may also fail one that only ONNX Runtime reads as it was meant.
"""

import argparse
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
from models import find_models

import onnxport


def state_of(file, folder):
    with np.load(Path(folder, "io.npz")) as arrays:
        try:
            session = onnxruntime.InferenceSession(file)
            outputs = session.run(None, {slot.name: arrays[f"in.{slot.name}"] for slot in session.get_inputs()})
        except Exception:
            return "does not load or run"
        expected = [arrays[f"out.{index}"] for index in range(sum(key.startswith("out.") for key in arrays))]
    pairs = zip(outputs, expected, strict=False)
    right = len(outputs) == len(expected) and all(
        a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3) for a, b in pairs
    )
    return "right" if right else "silently wrong"


def verdict_on(file, folder):
    try:
        onnxport.verify(folder, file)
    except onnxport.OnnxportError as error:
        found = error.report.diagnosis if getattr(error, "report", None) else None
        reason = error.report.reason if getattr(error, "report", None) else error
        return f"exit {error.exit_code}", f"at '{found.layer}'" if found and found.layer else str(reason)
    return "passes", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--peer", required=True, help="a Python in which MXNet's exporter runs")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    folders, outcomes = [model.source for model in find_models(arguments.sources)], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(__file__).with_name("peer_mxnet.py")
        subprocess.run([arguments.peer, script, "export_all", scratch, *folders], check=True, stderr=subprocess.DEVNULL)
        for folder in folders:
            if (file := Path(scratch, f"{Path(folder).name}.onnx")).exists():
                state, (verdict, detail) = state_of(file, folder), verdict_on(file, folder)
                outcomes[state, verdict] += 1
                print(f"{file.stem}: {state}; {verdict} {detail}", flush=True)
    print(f"The exporter wrote {outcomes.total()} files for {len(folders)} checkpoints.")
    for (state, verdict), count in sorted(outcomes.items()):
        print(f"| {state} | {verdict} | {count} |")
    return any(state != "right" and verdict == "passes" for state, verdict in outcomes)


if __name__ == "__main__":
    raise SystemExit(main())
