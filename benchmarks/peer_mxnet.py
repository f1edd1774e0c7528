"""The MXNet side of the benchmarks. It runs in an environment where MXNet's own exporter does."""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import mxnet as mx
import numpy as np

SHAPE = (1, 3, 224, 224)


def create(name, prefix):
    network = mx.gluon.model_zoo.vision.get_model(name)
    network.initialize(mx.init.Xavier())
    network.hybridize()
    network(mx.nd.ones(SHAPE)).wait_to_read()
    for key, parameter in network.collect_params().items():
        if parameter.data().ndim == 1:  # Equal vectors would let an optimiser merge them.
            parameter.set_data(
                mx.nd.random.uniform(*(0.8, 1) if key.endswith(("gamma", "var")) else (0, 0.1), parameter.shape)
            )
    network.export(prefix)


def export(prefix, target):
    mx.onnx.export_model(f"{prefix}-symbol.json", f"{prefix}-0000.params", [SHAPE], "float32", target)


def export_all(target, *folders):
    """Writes TARGET/NAME.onnx for each checkpoint that the exporter takes, at the inputs in its io.npz."""
    for folder in map(Path, folders):
        inputs = [array for key, array in np.load(folder / "io.npz").items() if key.startswith("in.")]
        symbol = mx.sym.load(str(next(folder.glob("*-symbol.json"))))
        saved = (item for file in folder.glob("*.params") for item in mx.nd.load(str(file)).items())
        weights = {key.split(":", 1)[-1]: array for key, array in saved}
        shapes, dtypes = [array.shape for array in inputs], [array.dtype for array in inputs]
        with contextlib.suppress(Exception):
            mx.onnx.export_model(symbol, weights, shapes, dtypes, f"{target}/{folder.name}.onnx")


def latency(prefix):
    network = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", ["data"], f"{prefix}-0000.params")
    network.hybridize(static_alloc=True, static_shape=True)
    data, seconds = mx.nd.ones(SHAPE), []
    for _ in range(12):
        started = time.perf_counter()
        network(data).wait_to_read()
        seconds.append(time.perf_counter() - started)
    print(statistics.median(seconds))


if __name__ == "__main__":
    {"create": create, "export": export, "export_all": export_all, "latency": latency}[sys.argv[1]](*sys.argv[2:])
