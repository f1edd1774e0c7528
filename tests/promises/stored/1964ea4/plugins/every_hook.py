"""A plugin of API 1 that uses every hook, with all its arguments, and every optional method. `CALLED` shows which ran.

Its framework is "tiny". A model is a dict, or a .tiny file of JSON, with the vectors a and b: relu(x * a - x * b).
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from onnxport import InputError, hookimpl, translates
from onnxport.plugin import (
    Capture,
    Check,
    Component,
    Framework,
    Pass,
    Training,
    dynamic_dimensions,
    flag,
    input_specs,
    source_node,
)

ONNXPORT_API = 1
CALLED = set()

PLAIN = {"a": [1.5, -2.0, 0.75, 3.0], "b": [0.25, 0.5, -1.0, 1.0]}
# The two products nearly cancel, so the model's own rounding is far larger than a last digit of its result.
CANCELLING = {"a": [1001.3, 2000.9, 1501.1, 999.2], "b": [1000.1, 2002.2, 1500.2, 998.1]}
INPUTS = {"x": ("batch", 4)}


@dataclass(frozen=True)
class Options:
    drift: float = field(default=0.0, metadata=flag(float, "--drift", "How wrong the usual kernels are.", "SHARE"))
    float64: bool = True


class Reference:
    def __init__(self, weights, options, description="tiny 1.0"):
        self.weights, self.options, self.description = weights, options, description

    def values(self, x, a, b):
        difference = (x * a - x * b) * (1 + self.options.drift)
        return {"difference": difference, "relu": np.maximum(difference, 0)}

    def run(self, inputs):
        CALLED.add("run")
        return [self.values(**inputs, **self.weights)["relu"]]

    def trace(self, inputs, names):
        CALLED.add("trace")
        return {name: value for name, value in self.values(**self.weights | dict(inputs)).items() if name in names}

    def run_precise(self, inputs):
        CALLED.add("run_precise")
        return [self.values(inputs["x"].astype(np.float64), **self.weights)["relu"]] if self.options.float64 else None

    def run_nudged(self, inputs, seed):
        CALLED.add("run_nudged")
        towards = np.random.default_rng(seed).choice(np.float32([-np.inf, np.inf]), 4)
        a, b = np.nextafter(self.weights["a"], towards), np.nextafter(self.weights["b"], -towards)
        return [self.values(inputs["x"], a, b)["relu"]]

    def second_opinion(self, inputs):
        CALLED.add("second_opinion")
        return Reference(self.weights, Options(), "tiny 1.0 on its slow kernels") if self.options.drift else None

    def autograd(self, wrt):
        CALLED.add("autograd")
        return Autograd(self, wrt)

    def close(self):
        CALLED.add("close")


class Autograd:
    def __init__(self, reference, wrt):
        self.reference, self.wrt = reference, wrt

    def run(self, inputs, output_gradients):
        CALLED.add("autograd.run")
        given = self.reference.weights | dict(inputs)
        inner = output_gradients[0] * (self.reference.values(**given)["difference"] > 0)
        of_a = (inner * given["x"]).sum(0)
        gradients = {"x": inner * given["a"] - inner * given["b"], "a": of_a, "b": -of_a}
        return [gradients[name] for name in self.wrt]

    def trace(self, inputs, names):
        CALLED.add("autograd.trace")
        return self.reference.trace(inputs, names)


class Session:
    def __init__(self, path, device):
        self.session, self.devices = onnxruntime.InferenceSession(path), {device: ["relu"]}

    def __call__(self, inputs):
        CALLED.add("session")
        return self.session.run(None, dict(inputs))


class Runtime:
    name = "mine"

    def __init__(self, device="left"):
        self.device, self.description = device, f"my runtime on the {device}"

    def on(self, device):
        if device not in ("left", "right"):
            raise InputError(f"my runtime has no device '{device}'")
        return Runtime(device)

    def load(self, path):
        return Session(path, self.device)


def recognises(model):
    return model.keys() == {"a", "b"} if isinstance(model, dict) else str(model).endswith(".tiny")


def find(folder):
    return [(path.stem, path) for path in folder.glob("*.tiny")]


@hookimpl
def onnxport_frameworks():
    return [Framework("tiny", "Models of two vectors.", "FILE.tiny", recognises, options=Options, find=find)]


@hookimpl
def onnxport_capture(framework, model, inputs, options, structure_only):
    if framework != "tiny":
        return None
    files = [] if isinstance(model, dict) else [str(model)]
    vectors = json.loads(Path(model).read_text()) if files else model
    weights = {name: np.float32(vector) for name, vector in vectors.items()}
    specs = input_specs(inputs or INPUTS)
    x = ir.val("x", ir.DataType.FLOAT, specs[0].shape)
    a, b = (ir.val(name, ir.DataType.FLOAT, [4], const_value=ir.tensor(weights[name], name=name)) for name in "ab")
    difference, relu = ir.Value(name="difference"), ir.Value(name="relu")
    nodes = [
        source_node("tiny", "Difference", [x, a, b], {}, name="difference", outputs=[difference]),
        source_node("tiny", "Relu", [difference], {}, name="relu", outputs=[relu]),
    ]
    return Capture(
        "tiny",
        ir.Graph([x], [relu], nodes=nodes, initializers=[a, b]),
        source=(weights, options),
        dynamic=dynamic_dimensions(specs),
        files=files,
        notes=["captured by tiny"],
        doubtful_sizes=lambda: [{"batch": 23}],
        training=lambda: Training(frozen=["b"]),
    )


@translates("Difference")
def difference(op, x, a, b):
    return x * (a - b)


@translates("Relu")
def relu(op, x):
    return op.Relu(x)


@hookimpl
def onnxport_translators(framework):
    return [difference, relu] if framework == "tiny" else []


@hookimpl
def onnxport_reference(capture):
    return Reference(*capture.source) if capture.framework == "tiny" else None


@hookimpl
def onnxport_runtimes():
    return [Runtime()]


@hookimpl
def onnxport_checks():
    return [Check("the signature", lambda path: None if ir.load(path).doc_string == "signed" else "it is not signed")]


def sign(model):
    model.doc_string = "signed"
    return ["signed by a pass"]


@hookimpl
def onnxport_passes():
    return [Pass("sign", sign, 950, True), Pass("idle", lambda model: CALLED.add("optional pass"))]


@hookimpl
def onnxport_components():
    return [Component("tiny's kernels", "1.0")]


@hookimpl
def onnxport_commands(app):
    @app.command()
    def greet(name: str):
        print(f"hello, {name}")
