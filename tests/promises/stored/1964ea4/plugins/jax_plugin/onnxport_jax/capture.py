"""A jaxpr as the core's graph, and the function itself as the reference."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx_ir as ir
from jax.extend import core

from onnxport import InputError, RejectedInputError
from onnxport.plugin import Array, Capture, Size, call_factory, dynamic_dimensions, input_specs, source_node


def capture(model: Any, inputs: Any) -> Capture:
    is_path = isinstance(model, str | os.PathLike)
    function, examples, files = call_factory(os.fspath(model)) if is_path else (model, None, [])
    specs = input_specs(examples if inputs is None else inputs)
    names, scope = [spec.name or f"input{index}" for index, spec in enumerate(specs)], jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(",".join(map(str, spec.shape)), scope=scope) for spec in specs]
    dtypes = [(spec.dtype or ir.DataType.FLOAT).numpy() for spec in specs]
    arguments = list(map(jax.ShapeDtypeStruct, shapes, dtypes))
    try:
        jaxpr = jax.make_jaxpr(function)(*arguments)
    except Exception as error:
        raise InputError(f"JAX cannot trace the function on these inputs: {str(error).splitlines()[0]}") from error
    graph, variables = _graph(jaxpr, names)
    example = {name: spec.example for name, spec in zip(names, specs, strict=True) if spec.example is not None}
    reference = Reference(function, names, jaxpr, arguments, variables)
    return Capture("jax", graph, reference, dynamic=dynamic_dimensions(specs), example=example, files=files)


def _graph(closed: core.ClosedJaxpr, names: Sequence[str]) -> tuple[ir.Graph, dict[str, core.Var]]:
    jaxpr, values, nodes = closed.jaxpr, {}, []

    def define(variable: core.Var, name: str, data: Any = None) -> ir.Value:
        dims = [dim if isinstance(dim, int) else Size.named(str(dim)) for dim in variable.aval.shape]
        tensor = None if data is None else ir.Tensor(np.asarray(data))
        values[variable] = ir.val(name, ir.DataType.from_numpy(variable.aval.dtype), ir.Shape(dims), const_value=tensor)
        return values[variable]

    def argument(given: Any) -> Any:
        if isinstance(given, core.ClosedJaxpr):
            return _graph(given, [f"input{index}" for index in range(len(given.in_avals))])[0]
        if isinstance(given, core.Literal):
            return np.asarray(given.val, given.aval.dtype)
        return values[given] if isinstance(given, core.Var) else given

    inputs = list(map(define, jaxpr.invars, names))
    weights = [define(each, f"weight{index}", closed.consts[index]) for index, each in enumerate(jaxpr.constvars)]
    for index, equation in enumerate(jaxpr.eqns):
        name = f"{equation.params.get('name') or equation.primitive.name}_{index}"
        outputs = [define(each, f"{name}.{place}" if place else name) for place, each in enumerate(equation.outvars)]
        args, kwargs = (
            list(map(argument, equation.invars)),
            {key: argument(each) for key, each in equation.params.items()},
        )
        nodes.append(source_node("jax", equation.primitive.name, args, kwargs, name=name, outputs=outputs))
    results = list(map(argument, jaxpr.outvars))
    for index, result in enumerate(results):
        if not isinstance(result, ir.Value):
            results[index] = ir.val(f"constant{index}", const_value=ir.Tensor(result))
            weights.append(results[index])
    graph = ir.Graph(inputs, results, nodes=nodes, initializers=weights)
    return graph, {value.name: variable for variable, value in values.items()}


@dataclass
class Reference:
    function: Callable[..., Any]
    names: Sequence[str]
    jaxpr: core.ClosedJaxpr
    arguments: Sequence[jax.ShapeDtypeStruct]
    variables: Mapping[str, core.Var]
    description = f"JAX {jax.__version__}"

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            outputs = self.function(*(jax.numpy.asarray(inputs[name]) for name in self.names))
        except (TypeError, ValueError) as error:
            raise RejectedInputError(str(error)) from error
        return [np.asarray(jax.numpy.asarray(output)) for output in jax.tree.leaves(outputs)]

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        names = [name for name in names if name in self.variables]
        opened = self.jaxpr.jaxpr.replace(outvars=[self.variables[name] for name in names])
        function = jax.jit(core.jaxpr_as_fun(core.ClosedJaxpr(opened, self.jaxpr.consts)))
        outputs = jax.export.export(function)(*self.arguments).call(*(inputs[name] for name in self.names))
        return dict(zip(names, map(np.asarray, outputs), strict=True))

    def autograd(self, wrt: Sequence[str]) -> "Autograd":
        return Autograd(self, wrt)

    def close(self) -> None:
        pass


@dataclass
class Autograd:
    reference: Reference
    wrt: Sequence[str]

    def run(self, inputs: Mapping[str, Array], output_gradients: Sequence[Array | None]) -> list[Array]:
        names = self.reference.names
        closed = jax.make_jaxpr(self.reference.function)(*(inputs[name] for name in names))

        def float_outputs(*varied: Array) -> list[Any]:
            given = {**inputs, **dict(zip(self.wrt, varied, strict=True))}
            weights = [given.get(f"weight{index}", own) for index, own in enumerate(closed.consts)]
            outputs = jax.core.eval_jaxpr(closed.jaxpr, weights, *(given[name] for name in names))
            return [output for output, seed in zip(outputs, output_gradients, strict=True) if seed is not None]

        _, pull_back = jax.vjp(jax.jit(float_outputs), *(inputs[name] for name in self.wrt))
        return list(map(np.asarray, pull_back([seed for seed in output_gradients if seed is not None])))

    def trace(self, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        return {}
