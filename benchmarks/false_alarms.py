"""Verifies correct exports over several seeds, and counts how often verification cries wolf.

python benchmarks/false_alarms.py [--fp16] FOLDER_OF_CHECKPOINTS sentence-transformers/all-MiniLM-L6-v2
"""

import argparse
from collections import Counter

from models import find_models

import onnxport
from onnxport._job import Job


class Captured:
    def __init__(self, model):
        self.capture = Job((), {}).capture(model.source, model.inputs, model.framework)

    @onnxport.hookimpl(tryfirst=True)
    def onnxport_capture(self):
        return self.capture


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--fp16", action="store_true", help="convert each model to float16")
    parser.add_argument("--static", action="store_true", help="keep the batch size fixed")
    arguments = parser.parse_args()
    verdicts = Counter()
    for model in find_models(arguments.sources, dynamic_batch=not arguments.static):
        plugins, words = [Captured(model)], []
        for seed in range(arguments.seeds):
            try:
                options = {"framework": model.framework, "plugins": plugins, "seed": seed, "fp16": arguments.fp16}
                report = onnxport.export(model.source, **options).report
                words.append("weak" if report.weak_outputs else "verified")
            except onnxport.OnnxportError as error:
                words.append("alarm" if isinstance(error, onnxport.MismatchError) else "error")
                print(f"{model.name}, seed {seed}: {error}")
        verdicts.update(words)
        print(f"{model.name}: {' '.join(words)}", flush=True)
    print(dict(verdicts))
    return verdicts["alarm"] + verdicts["error"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
