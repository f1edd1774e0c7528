"""Times export plus save beside `torch.onnx.export(dynamo=True)`, with verification off on both sides.

The models have their published architectures and random weights, so nothing is downloaded. Each figure is the best of
the repeats, after one export of a tiny model has paid for the imports.
"""

import argparse
import gc
import logging
import tempfile
import time
import warnings
from pathlib import Path

import torch
import transformers

import onnxport_torch

FREE = torch.export.Dim.DYNAMIC


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model.eval(), names
        for name, vector in model.state_dict().items():
            if vector.ndim == 1 and vector.is_floating_point():  # An optimiser would drop or merge zeros and ones.
                vector.uniform_(*(0.8, 1) if name.endswith(("weight", "var")) else (0, 0.1))

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def text(model):
    inputs = torch.randint(1000, (2, 128)), torch.ones(2, 128, dtype=torch.int64)
    return FirstOutput(model, ["input_ids", "attention_mask"]).eval(), inputs, ({0: FREE, 1: FREE},) * 2


def images(model):
    return FirstOutput(model, ["pixel_values"]).eval(), (torch.randn(2, 3, 224, 224),), ({0: FREE},)


MODELS = {
    "BERT-base": lambda: text(transformers.BertModel(transformers.BertConfig(use_cache=False))),
    "GPT-2": lambda: text(transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))),
    "ResNet-50": lambda: images(transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))),
}
EXPORTERS = {
    "onnxport": lambda model, inputs, path, shapes: onnxport_torch.export(
        model, inputs, path, dynamic_shapes=shapes, verify=False
    ),
    "torch.onnx": lambda model, inputs, path, shapes: torch.onnx.export(
        model, inputs, path, dynamic_shapes=shapes, dynamo=True, verbose=False
    ),
    "torch.export": lambda model, inputs, _, shapes: torch.export.export(model, inputs, dynamic_shapes=shapes),
}


def measure(exporter, model, inputs, shapes):
    """Seconds on the clock, and of CPU."""
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        exporter(model, inputs, Path(folder, "model.onnx"), shapes)
        return time.perf_counter() - wall, time.process_time() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for exporter in EXPORTERS.values():
        measure(exporter, torch.nn.Linear(2, 2).eval(), (torch.ones(2, 2),), ({0: FREE},))

    print(
        "Seconds on the clock (of CPU). The last column is onnxport's time beyond torch.export, as a share of that.\n"
    )
    print(f"| Model | Shapes | {' | '.join(EXPORTERS)} | Speed-up | Own share |\n{'|---' * 7}|")
    for name in options.models:
        model, inputs, free = MODELS[name]()
        for kind, shapes in (("static", None), ("dynamic", (free,))):
            runs = [
                [measure(each, model, inputs, shapes) for each in EXPORTERS.values()] for _ in range(options.repeats)
            ]
            ours, theirs, capture = best = [
                list(map(min, zip(*times, strict=True))) for times in zip(*runs, strict=True)
            ]
            cells = [f"{wall:.2f} ({cpu:.2f})" for wall, cpu in best]
            cells.append(f"{theirs[0] / ours[0]:.1f}x ({theirs[1] / ours[1]:.1f}x)")
            cells.append(f"{ours[0] / capture[0] - 1:.0%} ({ours[1] / capture[1] - 1:.0%})")
            print(f"| {name} | {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
