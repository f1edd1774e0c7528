"""An ONNX backend that goes all the way round: it imports, exports, imports again, and runs that in real MXNet.

It is a test of the importer and the exporter, and no fast way to run a model.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
import onnx_ir as ir

from onnxport import InputError, UnsupportedError, export
from onnxport.plugin import Array, import_onnx
from onnxport_mxnet._import_api import StoredSymbol
from onnxport_mxnet._importing.checkpoint import Checkpoint
from onnxport_mxnet._plugin import FRAMEWORK
from onnxport_mxnet._reference._engine import Engine
from onnxport_mxnet._reference._graph import Graph
from onnxport_mxnet._reference._library import MXNET_1, installed_library, named_libraries, official_library

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_ONE_RUN_AT_A_TIME = threading.Lock()


@functools.cache
def _engine() -> Engine:
    """One for all models, since starting MXNet takes longer than most of them."""
    library = next(iter(named_libraries(None)), None) or installed_library() or official_library(MXNET_1)
    return Engine(library.path)


@dataclass(frozen=True)
class _RoundTrip:
    """A model after the round trip, which holds for inputs of one layout, and for certain values of a few."""

    results: Sequence[ir.Value]
    checkpoint: Checkpoint | None
    """Gives those of `results` that have elements."""
    names: Mapping[str, str]
    """The ONNX input behind each of the checkpoint's."""
    relied_on: Mapping[str, Array]

    @classmethod
    def of(cls, model: ir.Model, inputs: Mapping[str, Array]) -> _RoundTrip:
        imported = import_onnx(model, inputs, framework=FRAMEWORK, verify=False, specialise=True)
        graph, results = imported.graph, list(imported.graph.outputs)
        for value in results:
            if _is_empty(value):
                graph.outputs.remove(value)
                graph.remove(value.producer() or [])
        if not graph.outputs:
            return cls(results, None, {}, imported.relied_on)
        first = Checkpoint.of(graph)
        params = [first.arguments, first.auxiliary_states]
        specs = list(first.inputs.values())
        program = export(StoredSymbol(first), specs, framework=FRAMEWORK, verify=False, params=params)
        # As another program would read it.
        exported = ir.from_proto(ir.to_proto(program.model))
        second = Checkpoint.of(import_onnx(exported, framework=FRAMEWORK, verify=False).graph)
        names = {str(spec.name): name for name, spec in first.inputs.items()}
        return cls(results, second, names, imported.relied_on)

    def holds_for(self, inputs: Mapping[str, Array]) -> bool:
        return all(np.array_equal(inputs[name], array) for name, array in self.relied_on.items())

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        computed: list[Array] = []
        if checkpoint := self.checkpoint:
            arrays = checkpoint.arguments | checkpoint.auxiliary_states
            for name, spec in checkpoint.inputs.items():
                arrays[str(spec.name)] = inputs[self.names[name]].reshape(spec.shape.numpy())
            with _ONE_RUN_AT_A_TIME:
                computed, _ = _engine().run(Graph.parse(checkpoint.symbol_json), arrays)
        remaining, outputs = iter(computed), []
        for value in self.results:
            assert value.shape is not None and value.dtype is not None
            output = np.empty(value.shape.numpy(), value.dtype.numpy()) if _is_empty(value) else next(remaining)
            outputs.append(output if len(value.shape) else output.reshape(()))
        return outputs


def _is_empty(value: ir.Value) -> bool:
    return value.shape is not None and 0 in value.shape


class BackendRep(onnx.backend.base.BackendRep):
    """Makes the round trip at the first run, and again when the shapes change, or an input that decides one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = ir.serde.deserialize_model(model)
        graph = self._model.graph
        self._names = [str(value.name) for value in graph.inputs if value.name not in graph.initializers]
        self._trips: dict[object, _RoundTrip] = {}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list of arrays, a dict of them by name, or one array. Outputs go by position or by name."""
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            if len(given) != len(self._names):
                raise InputError(f"the model takes {len(self._names)} inputs, but got {len(given)}")
            inputs = dict(zip(self._names, given, strict=True))
        if inputs.keys() != set(self._names):
            raise InputError(f"the model takes the inputs {', '.join(self._names)}, but got {', '.join(inputs)}")
        arrays = {name: np.array(inputs[name]) for name in self._names}
        layout = tuple((array.shape, array.dtype) for array in arrays.values())
        trip = self._trips.get(layout)
        if trip is None or not trip.holds_for(arrays):
            trip = self._trips[layout] = _RoundTrip.of(self._model, arrays)
        outputs = onnx.backend.base.namedtupledict("Outputs", [str(value.name) for value in trip.results])
        return outputs(*trip.run(arrays))


class Backend(onnx.backend.base.Backend):
    """What it cannot take raises `UnsupportedError`, from `prepare` or from the first `run`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device and the kinds of inputs and outputs fit. The ops are only tried at `run`."""
        values = (*model.graph.input, *model.graph.output)
        return cls.supports_device(device) and all(
            value.type.WhichOneof("value") in ("tensor_type", None)
            and value.type.tensor_type.elem_type != onnx.TensorProto.STRING
            for value in values
        )

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.is_compatible(model, device):
            raise UnsupportedError("the backend runs only on the CPU, and takes and gives only tensors of numbers")
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise InputError("the model's weights are in another file; load it with its external data")
        return BackendRep(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` are those of `node` that have a name. The keyword `opset_version` defaults to the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        arrays = {name: np.asarray(array) for name, array in given.items()}
        if arrays.keys() != set(names):
            raise InputError(f"the node takes the inputs {', '.join(names)}, but got {len(arrays)}")
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device).run(arrays)


# ONNX's test runner also takes a module as the backend.
is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
