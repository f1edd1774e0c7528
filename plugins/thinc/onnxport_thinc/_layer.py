"""The layer. Its arguments, and the forms of its results and gradients, are those of thinc's `MXNetWrapper`."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from thinc.api import ArgsKwargs, Model, get_current_ops

from onnxport import InputError, Program
from onnxport.plugin import Array
from onnxport_thinc._graphs import graphs_of
from onnxport_thinc._shim import ProgramShim, has_cuda

Layer = Model[Any, Any]


def ProgramWrapper(
    program: Program | str | os.PathLike[str] | None = None,
    convert_inputs: Callable[..., Any] | None = None,
    convert_outputs: Callable[..., Any] | None = None,
    model_class: type[Any] = Model,
    model_name: str = "onnxport",
) -> Layer:
    """A thinc layer that runs `program`, with the source model's trainable weights as its parameters.

    A `GradientProgram` chooses what is trained. An ONNX file can only predict. With no program, the layer waits for
    `from_disk` or `from_bytes`. `convert_inputs(model, X, is_train)` returns an `ArgsKwargs`, and a function from
    its gradient to that of X. `convert_outputs(model, (X, outputs), is_train)` returns Y, and a function from the
    gradient of Y to that of `outputs`.
    """
    (graphs, weights), ops = graphs_of(program), get_current_ops()
    layer: Layer = _with_own_devices(model_class)(
        model_name,
        _forward,
        params={name: _for_optimisers(ops, weight) for name, weight in weights.items()},
        attrs={"convert_inputs": convert_inputs or _as_arguments, "convert_outputs": convert_outputs or _as_they_are},
        shims=[ProgramShim(graphs, ops.device_id if ops.device_type == "gpu" and has_cuda() else None)],
    )
    return layer


def _for_optimisers(ops: Any, array: Array) -> Any:
    """thinc's optimisers write in place, to float32 arrays with at least one axis."""
    return ops.asarray(np.array(array, np.float32, order="C", ndmin=1))


class OnnxModel(Model[Any, Any]):
    """thinc's `to_gpu` needs CuPy, which ONNX Runtime does not, and its `copy` forgets the class."""

    __slots__ = ()

    def to_gpu(self, gpu_id: int) -> None:
        self.shims[0].to_device("gpu", gpu_id)
        if importlib.util.find_spec("cupy"):
            super().to_gpu(gpu_id)

    def copy(self) -> Any:
        plain = super().copy()
        params = {name: plain.maybe_get_param(name) for name in plain.param_names}
        twin = type(self)(plain.name, _forward, params=params, attrs=plain.attrs, shims=plain.shims, ops=self.ops)
        for name in plain.grad_names:
            twin.set_grad(name, plain.get_grad(name))
        return twin


def _with_own_devices(model_class: type[Any]) -> type[Any]:
    """A subclass in which the user's own methods still come first."""
    if model_class is Model:
        return OnnxModel
    return type(model_class.__name__, (model_class, OnnxModel), {"__slots__": ()})


def _forward(model: Layer, X: Any, is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
    shim = model.shims[0]
    assert isinstance(shim, ProgramShim)
    inputs, to_input_gradient = model.attrs["convert_inputs"](model, X, is_train)
    weights = {name: model.get_param(name) for name in shim.graphs.weights}
    outputs = shim.outputs(inputs, weights)
    results = tuple(model.ops.xp.asarray(output) for output in outputs)
    Y, to_output_gradient = model.attrs["convert_outputs"](
        model, (X, results[0] if len(results) == 1 else results), is_train
    )

    def backprop(dY: Any) -> Any:
        gradients = shim.gradients(inputs, _float_gradients(to_output_gradient(dY), outputs), weights)
        for name in weights:
            model.inc_grad(name, _for_optimisers(model.ops, gradients[name]))
        names, xp = shim.names_of(inputs), model.ops.xp
        of_inputs = [
            (key, xp.asarray(gradients[names[key]]) if names[key] in gradients else xp.zeros_like(value))
            for key, value in inputs.items()
        ]
        return to_input_gradient(ArgsKwargs.from_items(of_inputs))

    return Y, backprop


def _float_gradients(given: Any, outputs: Sequence[Array]) -> list[Any]:
    """Of the gradients of `outputs`, where None stands for zeros, those that the gradient program takes."""
    if isinstance(given, ArgsKwargs):  # A converter that was written for MXNetWrapper gives the first form.
        given = given.kwargs.get("head_grads", given.args)
    given = list(given) if isinstance(given, list | tuple) else [given]
    if len(given) != len(outputs):
        raise InputError(
            f"the model has {len(outputs)} outputs, but {len(given)} gradients were given; "
            "give one for each output, or None for zeros"
        )
    pairs = [(np.zeros_like(y) if dy is None else dy, y) for dy, y in zip(given, outputs, strict=True)]
    for dy, y in pairs:
        if np.shape(dy) != y.shape:
            raise InputError(f"an output has the shape {y.shape}, but its gradient has {np.shape(dy)}")
    return [dy for dy, y in pairs if y.dtype.kind == "f"]


def _as_arguments(model: Layer, X: Any, is_train: bool) -> tuple[ArgsKwargs, Callable[[ArgsKwargs], Any]]:
    if isinstance(X, ArgsKwargs):
        return X, lambda gradient: gradient
    if isinstance(X, dict):
        return ArgsKwargs((), dict(X)), lambda gradient: gradient.kwargs
    if isinstance(X, list | tuple):
        return ArgsKwargs(tuple(X), {}), lambda gradient: gradient.args
    return ArgsKwargs((X,), {}), lambda gradient: gradient.args[0]


def _as_they_are(model: Layer, inputs_and_outputs: tuple[Any, Any], is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
    return inputs_and_outputs[1], lambda gradient: gradient
