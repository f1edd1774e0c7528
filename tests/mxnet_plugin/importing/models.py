"""Small ONNX models, and running them in ONNX Runtime and, imported, in real MXNet."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from onnxport.plugin import import_onnx
from onnxport_mxnet._importing.checkpoint import Checkpoint
from tests.mxnet_plugin.symbols import run_in_mxnet

_IR_VERSION = 10


@dataclass(frozen=True)
class Stored:
    """An input that is an initializer."""

    array: np.ndarray


def normal(*shape, dtype="float32"):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


def whole(*shape, low=-9, high=10, dtype="int64"):
    return np.asarray(np.random.default_rng([*shape, high - low]).integers(low, high, shape)).astype(dtype)


def weight(*shape):
    return Stored(normal(*shape) / np.float32(2))


@dataclass(frozen=True, repr=False)
class Case:
    model: onnx.ModelProto
    inputs: dict

    def __repr__(self):
        return onnx.printer.to_text(self.model)[:1500]


def case(op, *inputs, opset=22, outputs=1, **attributes):
    """One node. An array is an input of the model; a list of numbers, or a `Stored` array, is an initializer."""
    names = ["" if each is None else f"x{index}" for index, each in enumerate(inputs)]
    fed, stored = {}, []
    for name, each in zip(names, inputs, strict=True):
        if isinstance(each, np.ndarray | np.generic):
            fed[name] = np.asarray(each)
        elif name:
            array = each.array if isinstance(each, Stored) else np.array(each)
            stored.append(onnx.numpy_helper.from_array(array.astype("f4") if array.dtype == float else array, name))
    results = [f"y{index}" for index in range(outputs)]
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in fed.items()
    ]
    node = onnx.helper.make_node(op, names, results, **attributes)
    graph = onnx.helper.make_graph([node], op, declared, map(onnx.helper.make_empty_tensor_value_info, results), stored)
    opsets = [onnx.helper.make_opsetid("", opset)]
    return Case(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), fed)


def parsed(text, opset=20, **inputs):
    """A graph in ONNX's text form, which may use functions of the domain `local`."""
    header = f'<ir_version: {_IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return Case(onnx.parser.parse_model(header + text), inputs)


def saved(case, path):
    onnx.save(case.model, path)
    return path


def in_runtime(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(case.model.SerializeToString(), options).run(None, case.inputs)


def imported(case):
    return Checkpoint.of(import_onnx(ir.from_proto(case.model), framework="mxnet", verify=False).graph)


def in_mxnet(checkpoint, inputs, version="1.9"):
    fed = {spec.name: np.atleast_1d(inputs[name]) for name, spec in checkpoint.inputs.items()}
    return run_in_mxnet(checkpoint.symbol_json, fed | checkpoint.arguments | checkpoint.auxiliary_states, version)


def assert_same(results, expected):
    assert len(results) == len(expected)
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            tolerance = {2: 4e-3, 4: 2e-5, 8: 1e-7}[want.itemsize]
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)
