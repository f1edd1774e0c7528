"""Plants faults in real exports, one at a time, and counts how many verification catches and pins to their layer.

    python benchmarks/faults.py --per-model 12 FOLDER_OF_CHECKPOINTS sentence-transformers/all-MiniLM-L6-v2

A fault changes the function if, beside the sound export and with the same kernels, some output moves by more than
1e-5 of its largest value on one of the inputs that five seeds give. Less than that is within float32's rounding.

`--shard 2/3` runs every third model, from the second. The counts in the tables of all shards add up.
"""

import argparse
import functools
import itertools
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx_ir as ir
from models import find_models, holds_indices
from reusing import Reusing
from searching import plain_session

import onnxport
from onnxport.passes import replace_node
from onnxport.plugin import Pass

FAULTS = {}
ACTIVATIONS = ["Relu", "PRelu", "LeakyRelu", "Gelu", "Tanh", "Sigmoid"]
WEIGHTED = ["Conv", "Gemm", "MatMul"]


def fault(kind, op_types, applies=lambda node: True):
    def register(build):
        FAULTS[kind] = op_types, applies, build

    return register


def attributes(node, **changes):
    return {name: attribute.value for name, attribute in node.attributes.items()} | changes


def redo(op, node, *inputs, **changes):
    return op.emit(node.op_type, *inputs, **attributes(node, **changes))[0]


def has_weight(node):
    return node.inputs[1].const_value is not None


@fault("wrong epsilon", ["BatchNormalization", "LayerNormalization", "InstanceNormalization"])
def _(op, node, *inputs):
    return redo(op, node, *inputs, epsilon=1e-5 if node.attributes.get_float("epsilon", 1e-5) > 1e-4 else 1e-3)


@fault(
    "padding on one side", ["Conv", "MaxPool", "AveragePool"], lambda node: any(node.attributes.get_ints("pads", []))
)
def _(op, node, *inputs):
    pads = list(node.attributes.get_ints("pads"))
    half = len(pads) // 2
    return redo(op, node, *inputs, pads=[0] * half + [a + b for a, b in zip(pads[:half], pads[half:], strict=True)])


@fault("padding by edge", ["Conv"], lambda node: any(node.attributes.get_ints("pads", [])))
def _(op, node, x, *rest):
    padded = op.Pad(x, node.attributes.get_ints("pads"), None, list(range(2, x.rank)), mode="edge")
    return redo(op, node, padded, *rest, pads=None)


@fault("wrong axis", ["Softmax", "LogSoftmax", "LpNormalization"])
def _(op, node, x):
    return redo(op, node, x, axis=(x.axis(node.attributes.get_int("axis", -1)) - 1) % x.rank)


@fault("swapped operands", ["Sub", "Div", "Concat", "Pow"], lambda node: len(node.inputs) > 1)
def _(op, node, *inputs):
    return redo(op, node, *reversed(inputs))


@fault("flipped kernel", ["Conv"], lambda node: node.inputs[1].shape[-1] != 1)
def _(op, node, x, weight, *rest):
    return redo(op, node, x, op.slice(weight, -1, step=-1), *rest)


@fault("dropped bias", ["Conv", "Gemm", "LayerNormalization"], lambda node: len(node.inputs) == 3)
def _(op, node, x, weight, bias):
    return redo(op, node, x, weight)


@fault("dropped term", ["Add", "Max", "Min"], lambda node: node.inputs[0].shape == node.outputs[0].shape)
def _(op, node, first, *rest):
    return op.Identity(first)


@fault("rounded to float16", [*WEIGHTED, *ACTIVATIONS])
def _(op, node, *inputs):
    result = redo(op, node, *inputs)
    return op.Cast(op.Cast(result, to=ir.DataType.FLOAT16), to=result.dtype)


@fault("rounded down", ACTIVATIONS)
def _(op, node, *inputs):
    return op.Floor(redo(op, node, *inputs) * 256) / 256


@fault("scaled by 1.001", WEIGHTED)
def _(op, node, *inputs):
    return redo(op, node, *inputs) * 1.001


@fault("one channel zeroed", ["Conv"], has_weight)
def _(op, node, x, weight, *rest):
    mask = np.ones((weight.dims[0], *[1] * (weight.rank - 1)))
    mask[len(mask) // 2] = 0
    return redo(op, node, x, weight * mask, *rest)


@fault("similar activation", ["Relu", "Gelu", "PRelu"])
def _(op, node, x, *rest):
    return op.Gelu(x, approximate="tanh") if node.op_type == "Gelu" else op.LeakyRelu(x)


@fault("clipped at 6", ["Relu", "PRelu", "Gelu"])
def _(op, node, *inputs):
    return op.Min(redo(op, node, *inputs), 6)


@fault("average for maximum", ["MaxPool"])
def _(op, node, x):
    return op.AveragePool(x, **attributes(node))


@fault("frozen batch", [*WEIGHTED, *ACTIVATIONS], lambda node: not isinstance(node.outputs[0].shape[0], int))
def _(op, node, *inputs):
    # Right at the first size tried, as a size baked in from an example is.
    result = redo(op, node, *inputs)
    return result + np.zeros([2, *[1] * (result.rank - 1)])


@fault("rows mixed up", [*WEIGHTED, *ACTIVATIONS], lambda node: not isinstance(node.outputs[0].shape[0], int))
def _(op, node, *inputs):
    return op.slice(redo(op, node, *inputs), 0, step=-1)


class Saboteur:
    """A plugin that plants a fault in the translation before any other pass sees it. Its first run finds the sites."""

    def __init__(self):
        self.kind, self.node_name, self.sites = None, None, defaultdict(list)

    @onnxport.hookimpl
    def onnxport_passes(self):
        return [Pass("plant", self.plant, order=-1, required=True)]

    def plant(self, model):
        for node in list(model.graph):
            if self.kind is None and node.outputs[0].dtype.is_floating_point():
                for kind, (op_types, applies, _) in FAULTS.items():
                    if node.op_type in op_types and applies(node):
                        self.sites[kind].append((node.name, node.metadata_props["onnxport.layer"]))
            elif node.name == self.node_name:
                replace_node(model, node, lambda op, *inputs, node=node: FAULTS[self.kind][2](op, node, *inputs))


def draw_inputs(capture, example, seed):
    """Inputs like the example, with another batch size for each seed. Indices stay in the example's range."""
    rng, feed = np.random.default_rng(100 + seed), {}
    for value in capture.graph.inputs:
        array = example[value.name]
        shape = array.shape if isinstance(value.shape[0], int) else ([2, 1, 3][seed % 3], *array.shape[1:])
        if holds_indices(array):
            drawn = rng.integers(int(array.min()), int(array.max()) + 1, shape)
        else:
            drawn = rng.normal(scale=[1, 3][seed % 2], size=shape)
        feed[value.name] = drawn.astype(array.dtype)
    return feed


def run_plainly(program, feeds):
    with tempfile.TemporaryDirectory() as folder:
        session = plain_session(program.save(Path(folder, "model.onnx")))
    for feed in feeds:
        try:
            yield session.run(None, feed)
        except Exception:
            yield None


def differs(got, want, close):
    return got is None or any(a.shape != b.shape or not close(a, b) for a, b in zip(got, want, strict=True))


def try_faults(model, reusing, count, planted):
    """Yields (kind, changes the function, caught, pinned, caught by the usual check) for each fault."""
    model.export(reusing)  # Catches mean nothing unless the sound export passes. This also starts the reference.
    saboteur = Saboteur()
    export = functools.partial(model.export, reusing, saboteur)
    feeds = [draw_inputs(reusing.capture, model.example or reusing.capture.example, seed) for seed in range(5)]
    sound = list(run_plainly(export(verify=False, optimize=False), feeds))
    usual = reusing.reference.run(feeds[0])

    choose = random.Random(model.name).choice
    for _ in range(count):
        if not (kinds := [kind for kind, sites in saboteur.sites.items() if sites]):
            return
        saboteur.kind = kind = min(kinds, key=lambda kind: (planted[model.name, kind], planted[kind]))
        saboteur.sites[kind].remove(site := choose(saboteur.sites[kind]))
        saboteur.node_name, layer = site
        planted.update([kind, (model.name, kind)])
        try:
            results = run_plainly(export(verify=False, optimize=False), feeds)
            first = next(results)
        except Exception:
            continue  # A fault that breaks the file outright tests nothing.
        pairs = zip(itertools.chain([first], results), sound, strict=True)
        if not any(differs(a, b, lambda a, b: np.abs(a - b).max() <= 1e-5 * np.abs(b).max()) for a, b in pairs):
            yield kind, False, False, False, False
            continue
        usual_catches = differs(first, usual, lambda a, b: np.allclose(a, b, rtol=1e-3, atol=1e-5))
        try:
            export()
            caught, blamed = False, None
        except onnxport.MismatchError as error:
            caught, blamed = True, error.report.diagnosis and error.report.diagnosis.layer
        if blamed != layer:
            print(f"{model.name}: {kind} in {layer}: {f'blamed {blamed}' if caught else 'missed'}", flush=True)
        yield kind, True, caught, blamed == layer, usual_catches


def shard(text):
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise ValueError(text)
    return slice(number - 1, None, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--per-model", type=int, default=16)
    parser.add_argument("--shard", type=shard, default="1/1", metavar="I/N")
    arguments = parser.parse_args()
    planted, rows = Counter(), defaultdict(lambda: np.zeros(5, int))
    for model in list(find_models(arguments.sources))[arguments.shard]:
        with Reusing() as reusing:
            for kind, *outcomes in try_faults(model, reusing, arguments.per_model, planted):
                for row in (kind, f"~ {model.framework}", "~~ all"):
                    rows[row] += [1, *outcomes]
    print("| fault | planted | change the function | caught | pinned | caught by one input at rtol=1e-3, atol=1e-5 |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in sorted(rows, key=lambda name: (name.count("~"), name)):
        print(f"| {name.lstrip('~ ')} | {' | '.join(map(str, rows[name]))} |")


if __name__ == "__main__":
    main()
