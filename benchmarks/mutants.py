"""Changes exported graphs at random, and counts how many of the changed files the default verification rejects.

    python benchmarks/mutants.py --cache mutants FOLDER_OF_CHECKPOINTS

The models are those of small_models.py, and the MXNet checkpoints under 1 MB. A mutant counts if it passes
onnx.checker, loads in ONNX Runtime, and differs from the sound file on one of 400 valid inputs of many distributions
and sizes. To differ is to fail, or to give another shape, another integer, or a float that is off by more than 1e-3 of
that output's largest value and by more than 1e-5. Inputs are left out where the sound file is not finite, or where
changing them by a millionth moves it by a tenth of that.

--cache keeps each mutant as MODEL/SEED.onnx, and the input that shows it as SEED.npz. A second run only verifies.
"""

import argparse
import functools
import json
import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import small_models
import torch
from models import domain_of, find_models
from mutations import MUTATIONS
from onnx_ir.passes.common import RemoveUnusedNodesPass
from reusing import Reusing
from searching import Domain, Search, plain_session

import onnxport

SEARCHED_INPUTS = 400
LARGEST_CHECKPOINT = 1_000_000
TRIES_PER_MUTANT = 40
OUTCOMES = ("caught", "missed", "missed, but called weak", "no verdict")


@dataclass
class Subject:
    name: str
    model: object
    inputs: object
    options: dict
    domain: Domain


def torch_subject(name):
    domain = small_models.MODELS[name][1]
    dims = {dim: torch.export.Dim(dim, min=low, max=high) for dim, (low, _, high) in domain.sizes.items()}
    dims["batch"] = "batch"
    shapes = [{axis: dims[dim] for axis, dim in enumerate(each.dims) if dim in dims} for each in domain.inputs.values()]
    example = tuple(map(torch.from_numpy, domain.example().values()))
    return Subject(name, small_models.build(name), example, {"dynamic_shapes": tuple(shapes)}, domain)


def find_subjects(folders):
    subjects = list(map(torch_subject, small_models.MODELS))
    for model in find_models(folders):
        if sum(file.stat().st_size for file in Path(model.source).glob("*.params")) < LARGEST_CHECKPOINT:
            subjects.append(Subject(model.name, model.source, model.inputs, {"framework": "mxnet"}, domain_of(model)))
    return subjects


def mutate(sound, example, name, seed):
    """The kind of mutation, the change in words, and the file's bytes; or None if that is no valid file."""
    rng = random.Random(f"{name} {seed}")
    kind, model = rng.choice(sorted(MUTATIONS)), ir.from_proto(sound)
    model.graph.meta["example"] = example
    try:
        change = MUTATIONS[kind](model.graph, rng)
    except IndexError:
        return None
    RemoveUnusedNodesPass()(model)
    file = ir.to_proto(model).SerializeToString()
    try:
        onnx.checker.check_model(file, full_check=True)
        return kind, change, file, plain_session(file)
    except Exception:
        return None


def differing_mutants(subject, folder, count):
    """Descriptions of the first `count` mutants of `folder`'s sound file that differ. It adds those that it lacks."""
    index = folder / "mutants.json"
    found = json.loads(index.read_text()) if index.exists() else []
    if len(found) >= count:
        return found[:count]
    sound, example = onnx.load(folder / "sound.onnx"), subject.domain.example()
    search = Search(folder / "sound.onnx", subject.domain, np.random.default_rng(12345), SEARCHED_INPUTS)
    tried = {each["change"] for each in found}
    for seed in range(found[-1]["seed"] + 1 if found else 0, TRIES_PER_MUTANT * count):
        if (mutant := mutate(sound, example, subject.name, seed)) is None or mutant[1] in tried:
            continue
        kind, change, file, session = mutant
        tried.add(change)
        if witness := search.witness(session):
            (folder / f"{seed}.onnx").write_bytes(file)
            np.savez(folder / f"{seed}.npz", **witness[0])
            found.append({"seed": seed, "kind": kind, "change": change, "witness": witness[1]})
        if len(found) == count:
            break
    index.write_text(json.dumps(found, indent=1))
    return found


def outcome_of(verify, path):
    try:
        report = verify(path)
    except onnxport.MismatchError:
        return "caught", ""
    except onnxport.OnnxportError as error:
        return "no verdict", f"\n    {error}"
    return "missed, but called weak" if report.weak_outputs else "missed", ""


def try_mutants(subject, folder, count):
    """Yields the kind and the outcome of each mutant."""
    with Reusing() as reusing:
        options = {"inputs": subject.inputs, "plugins": [reusing], **subject.options}
        verify = functools.partial(onnxport.verify, subject.model, **options)
        if not (folder / "sound.onnx").exists():
            folder.mkdir(parents=True, exist_ok=True)
            onnxport.export(subject.model, path=folder / "sound.onnx", verify=False, **options)
        mutants = differing_mutants(subject, folder, count)
        try:
            verify(folder / "sound.onnx")
        except onnxport.OnnxportError as error:
            print(f"{subject.name}: the sound file is rejected, so none of its mutants counts as caught\n{error}")
            yield from ((mutant["kind"], "no verdict") for mutant in mutants)
            return
        for mutant in mutants:
            outcome, reason = outcome_of(verify, folder / f"{mutant['seed']}.onnx")
            if outcome != "caught":
                print(f"{outcome}: {subject.name}, seed {mutant['seed']}, {mutant['kind']}")
                print(f"    {mutant['change']}\n    {mutant['witness']}{reason}", flush=True)
            yield mutant["kind"], outcome


def print_table(title, rows):
    print(f"\n| {title} | mutants | {' | '.join(OUTCOMES)} | share caught |\n|---|{'--:|' * (len(OUTCOMES) + 2)}")
    for name, row in [*sorted(rows.items()), ("all", sum(rows.values(), Counter()))]:
        cells = [name, row.total(), *(row[outcome] for outcome in OUTCOMES), f"{row['caught'] / row.total():.1%}"]
        print(f"| {' | '.join(map(str, cells))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", help="of MXNet checkpoints, each beside an io.npz")
    parser.add_argument("--count", type=int, default=1050, help="mutants, shared evenly among all the models")
    parser.add_argument("--only", action="append", metavar="MODEL", help="run this model's share only; may repeat")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the mutants; empty it if a model changes")
    arguments = parser.parse_args()
    subjects = {subject.name: subject for subject in find_subjects(arguments.folders)}
    if unknown := set(arguments.only or ()) - set(subjects):
        parser.error(f"there is no model '{min(unknown)}'; choose from: {', '.join(subjects)}")
    share = math.ceil(arguments.count / len(subjects))
    by_kind, by_model = defaultdict(Counter), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only or subjects:
            started = time.process_time()
            for kind, outcome in try_mutants(subjects[name], Path(arguments.cache or scratch, name), share):
                by_kind[kind][outcome] += 1
                by_model[name][outcome] += 1
            row, seconds = by_model[name], time.process_time() - started
            print(f"{name}: {row['caught']} of {row.total()} caught, in {seconds:.0f} s of CPU", flush=True)
    print_table("model", by_model)
    print_table("mutation", by_kind)


if __name__ == "__main__":
    main()
