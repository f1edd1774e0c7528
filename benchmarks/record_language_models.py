"""Saves GluonNLP's language models, with seeded random weights, and prints the command that exports each.

    python benchmarks/record_language_models.py OUT [NAME...]

Run it in Python 3.10 with mxnet==1.9.1, numpy<1.24 and gluonnlp==0.10.0. Every command leaves the batch and the length
dynamic, and compares the export with MXNet.
"""

import argparse
import shlex
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx

BATCH, LENGTH = 2, 9


def vocabulary(kind, size):
    return kind(nlp.data.Counter(f"word{index}" for index in range(size)))


def tokens(shape, count):
    return mx.nd.random.randint(0, count, shape).astype("float32")


def bert():
    words = vocabulary(nlp.vocab.BERTVocab, 30_000)
    model, _ = nlp.model.get_model(
        "bert_12_768_12", dataset_name=None, vocab=words, pretrained=False, use_decoder=False
    )
    inputs = [tokens((BATCH, LENGTH), len(words)), tokens((BATCH, LENGTH), 2), mx.nd.array([LENGTH, 4])]
    return model, inputs, ["batch,length", "batch,length", "batch"]


def lstm(name):
    words = vocabulary(nlp.Vocab, 10_000)
    # With dropout, GluonNLP cannot hybridize these models.
    model, _ = nlp.model.get_model(name, dataset_name=None, vocab=words, pretrained=False, dropout=0)
    states = model.begin_state(func=mx.nd.zeros, batch_size=BATCH)
    flat = [state for layer in states for state in (layer if isinstance(layer, list) else [layer])]
    shapes = ["length,batch", *(f"{state.shape[0]},batch,{state.shape[2]}" for state in flat)]
    return model, [tokens((LENGTH, BATCH), len(words)), states], shapes


MODELS = {
    "bert_12_768_12": bert,
    "standard_lstm_lm_650": lambda: lstm("standard_lstm_lm_650"),
    "awd_lstm_lm_1150": lambda: lstm("awd_lstm_lm_1150"),
}


def record(name, folder):
    mx.random.seed(0)
    model, inputs, shapes = MODELS[name]()
    model.initialize(mx.init.Normal(0.05))
    model.hybridize()
    model(*inputs)
    model.export(str(folder / name))
    flags = [part for index, shape in enumerate(shapes) for part in ("--input", f"data{index}:{shape}")]
    print(shlex.join(["onnxport", "mxnet", "export", str(folder / name), "-o", str(folder / f"{name}.onnx"), *flags]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="OUT", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        record(name, arguments.folder)


if __name__ == "__main__":
    main()
