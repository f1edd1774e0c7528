"""Verifies correct exports over several seeds, and counts how often verification cries wolf.

    python benchmarks/false_alarms.py --results runs.jsonl FOLDER_OF_CHECKPOINTS sentence-transformers/all-MiniLM-L6-v2

Each model is captured once for each precision, and exported with each seed. `fp16` is the conversion that --fp16
makes, and `half` is a torch model after `.half()`. Runs that --results already holds are not repeated, so a stopped
benchmark can go on.
"""

import argparse
import json
import os
import time
from collections import Counter
from pathlib import Path

from models import find_models, in_half_precision
from reusing import Reusing

import onnxport

PRECISIONS = {"float32": ("mxnet", "torch"), "fp16": ("mxnet", "torch"), "half": ("torch",)}
VERDICTS = ("verified", "weak", "alarm", "error")


def verify_seeds(model, precision, seeds):
    """Yields each seed with its report."""
    model = in_half_precision(model) if precision == "half" else model
    with Reusing() as reusing:
        for seed in seeds:
            try:
                yield seed, model.export(reusing, fp16=precision == "fp16", seed=seed).report
            except onnxport.MismatchError as error:
                print(error.report)
                yield seed, error.report
                return  # The other seeds wait until this one is understood.


def runs_of(model, precision, seeds):
    started = time.monotonic(), time.process_time()
    run = {"model": model.name, "framework": model.framework, "precision": precision}
    try:
        for seed, report in verify_seeds(model, precision, seeds):
            outputs = [output for probe in report.probes for output in probe.outputs]
            now = time.monotonic(), time.process_time()
            yield run | {
                "seed": seed,
                "verdict": "alarm" if not report.verified else "weak" if report.weak_outputs else "verified",
                "probes": len(report.probes),
                "tolerance used": round(max((output.tolerance_used or 0 for output in outputs), default=0), 2),
                "ties": any(output.ties for output in outputs),
                "seconds, and own CPU": [round(after - before, 1) for before, after in zip(started, now, strict=True)],
            }
            started = now
    except onnxport.OnnxportError as error:
        yield run | {"seed": seeds[0], "verdict": "error", "reason": str(error)}


def print_table(runs):
    print(f"| framework | precision | models | runs | {' | '.join(VERDICTS)} | with ties |")
    print("|---|---|" + "--:|" * (len(VERDICTS) + 3))
    for group in sorted({(run["framework"], run["precision"]) for run in runs}):
        own = [run for run in runs if (run["framework"], run["precision"]) == group]
        verdicts, ties = Counter(run["verdict"] for run in own), sum(run.get("ties", False) for run in own)
        cells = [*group, len({run["model"] for run in own}), len(own), *(verdicts[each] for each in VERDICTS), ties]
        print(f"| {' | '.join(map(str, cells))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--precision", action="append", choices=PRECISIONS, help="may repeat; the default is all")
    parser.add_argument("--static", action="store_true", help="keep the batch size fixed")
    parser.add_argument("--results", type=Path, default=Path(os.devnull), help="a file with one line of JSON a run")
    arguments = parser.parse_args()
    with arguments.results.open("a+") as results:
        results.seek(0)
        runs = list(map(json.loads, results))
        for model in find_models(arguments.sources, dynamic_batch=not arguments.static):
            for precision in arguments.precision or PRECISIONS:
                done = {run["seed"] for run in runs if (run["model"], run["precision"]) == (model.name, precision)}
                seeds = [seed for seed in range(arguments.seeds) if seed not in done]
                if seeds and model.framework in PRECISIONS[precision]:
                    for run in runs_of(model, precision, seeds):
                        runs.append(run)
                        print(*run.values(), flush=True)
                        print(json.dumps(run), file=results, flush=True)
    print_table(runs)
    return any(run["verdict"] in ("alarm", "error") for run in runs)


if __name__ == "__main__":
    raise SystemExit(main())
