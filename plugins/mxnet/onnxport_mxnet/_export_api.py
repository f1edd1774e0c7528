"""Drop-in replacements for the functions of `mx.onnx`, and a way for plugins to use MXNet's ops."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxport import Builder, InputError, Value, export
from onnxport.plugin import Dynamic, InputSpec, input_specs, source_node
from onnxport_mxnet._plugin import FRAMEWORK, all_translators
from onnxport_mxnet._symbols.op_facts import canonical_name

OnnxPath = TypeVar("OnnxPath", bound=str | os.PathLike[str])

# This loads all that an export needs, so that a process which forks per model does it once.
importlib.import_module("onnxport_mxnet._capture.model")
all_translators()


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: OnnxPath = "model.onnx",  # type: ignore[assignment]
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | str | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    *,
    verify: bool = False,
    opset_version: int | None = None,
) -> OnnxPath:
    """Export an MXNet model to an ONNX file, as `mx.onnx.export_model` does, and return `onnx_file_path`.

    Args:
        sym: The path of a symbol file, a `Symbol` or a `HybridBlock`.
        params: The path of a params file, a dict of arrays, `[arg_params, aux_params]`, or None to look for them.
        in_shapes: A shape for each input, in MXNet's argument order. None works them out where the files allow it.
        in_types: One dtype for all inputs, or a list with one for each.
        onnx_file_path: Where to write the model.
        verbose: Print the layers and what the export noticed.
        dynamic: Let the inputs' sizes vary: those marked in `dynamic_input_shapes`, or else all that the model allows.
        dynamic_input_shapes: `in_shapes` with None, or a name, for each size that varies.
        run_shape_inference: Has no effect, because the file always has its shapes.
        input_type: The old name of `in_types`.
        input_shape: The old name of `in_shapes`.
        verify: Compare the file with real MXNet, and raise `MismatchError` in place of writing a wrong one.
        opset_version: The ONNX opset, if not onnxport's default.
    """
    in_shapes = in_shapes if input_shape is None else input_shape
    in_types = in_types if input_type is None else input_type
    if dynamic_input_shapes is not None and not dynamic:
        raise InputError("dynamic_input_shapes has no effect without dynamic=True; pass both")
    if in_shapes is None and (dynamic_input_shapes is not None or not (in_types is None or in_types is np.float32)):
        raise InputError("in_types and dynamic_input_shapes describe in_shapes; give those too")
    specs = _typed(input_specs(in_shapes), in_types)
    if dynamic:
        specs = _with_dynamic_sizes(specs, dynamic_input_shapes)
    opset: dict[str, Any] = {} if opset_version is None else {"opset": opset_version}
    program = export(sym, specs, onnx_file_path, framework=FRAMEWORK, verify=verify, params=params, **opset)
    if verbose:
        routes = [f"Translated {route.op} ({route.nodes})" for route in program.report.routes]
        print(*routes, *program.report.notes, f"Wrote {onnx_file_path}", sep="\n", file=sys.stderr)
    return onnx_file_path


def _typed(specs: list[InputSpec], in_types: Any) -> list[InputSpec]:
    dtypes = list(in_types) if isinstance(in_types, list | tuple) else [in_types] * len(specs)
    if len(dtypes) != len(specs):
        raise InputError(f"in_types has {len(dtypes)} items and in_shapes has {len(specs)}; give one dtype per shape")
    return [
        spec if dtype is None else replace(spec, dtype=input_specs([(spec.dims, dtype)])[0].dtype)
        for spec, dtype in zip(specs, dtypes, strict=True)
    ]


def _with_dynamic_sizes(specs: list[InputSpec], marked: Sequence[Sequence[int | str | None]] | None) -> list[InputSpec]:
    marks = input_specs([[None] * len(spec.dims) for spec in specs] if marked is None else marked)
    if [len(mark.dims) for mark in marks] != [len(spec.dims) for spec in specs]:
        raise InputError("dynamic_input_shapes must have as many shapes as in_shapes, each with as many sizes")
    batch_size = specs[0].dims[:1] if specs else ()

    def dimension(position: int, axis: int, size: int | Dynamic, mark: int | Dynamic) -> int | Dynamic:
        if isinstance(mark, int) or not isinstance(size, int):
            return mark
        if not mark.optional:
            return replace(mark, example=size)
        # None does not say which sizes go together, so only the batch is shared.
        is_batch = axis == 0 and (size,) == batch_size
        return replace(mark, name="batch" if is_batch else f"input{position}_dim{axis}", example=size)

    return [
        replace(
            spec,
            dims=tuple(dimension(position, axis, size, mark.dims[axis]) for axis, size in enumerate(spec.dims)),
        )
        for position, (spec, mark) in enumerate(zip(specs, marks, strict=True))
    ]


def apply_op(op: Builder, name: str, /, *inputs: Value, outputs: int = 1, **attributes: object) -> list[Value]:
    """In a translator, build MXNet's own op `name` on `inputs`, and return its first `outputs` results.

    An attribute is a Python value, or its text as in a symbol file.
    """
    arguments = [ir.Value(name=f"input{position}") for position in range(len(inputs))]
    results = [ir.Value(name=f"output{position}") for position in range(outputs)]
    texts = {key: str(value) for key, value in attributes.items()}
    node = source_node(FRAMEWORK, canonical_name(name), arguments, texts, name=str(op.source.name), outputs=results)
    node.meta.update({key: op.source.meta[key] for key in ("numpy_shapes", "mxnet_version")})
    return list(op.inline(ir.Graph(arguments, results, nodes=[node]), inputs))


def get_model_metadata(model_file: str | os.PathLike[str]) -> dict[str, list[tuple[Any, ...]]]:
    """The inputs and outputs of an ONNX file, as `mx.contrib.onnx.get_model_metadata` gives them.

    `input_tensor_data` lists (name, shape, ONNX element type) and `output_tensor_data` lists (name, shape).
    A dynamic size is 0.
    """
    try:
        graph = onnx.load(model_file, format="protobuf", load_external_data=False).graph
    except OSError as error:
        raise InputError(f"cannot read {model_file}: {error.strerror}") from None
    except DecodeError:
        graph = onnx.GraphProto()
    if not graph.output:
        raise InputError(f"{model_file} is not an ONNX model, or is truncated")

    def shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
        return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)

    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    return {
        "input_tensor_data": [(value.name, shape(value), value.type.tensor_type.elem_type) for value in inputs],
        "output_tensor_data": [(value.name, shape(value)) for value in graph.output],
    }
