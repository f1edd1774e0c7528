"""Captures a module, a function or an `ExportedProgram`, or outlines one that cannot be captured."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from onnxport import InputError, OnnxportError
from onnxport.plugin import Array, Capture, Training
from onnxport_torch._base.call import FlatModel, by_parameter, flatten_inputs
from onnxport_torch._base.options import TorchOptions
from onnxport_torch._base.process import LOCK, quiet
from onnxport_torch._base.running import run_eagerly
from onnxport_torch._base.tensors import onnx_dtype, to_array
from onnxport_torch._base.trees import Path, leaves, name_of
from onnxport_torch._capture.assumptions import ASSUMED, Assumptions
from onnxport_torch._capture.attempts import with_stand_ins
from onnxport_torch._capture.axes import Input, example_sizes, read_dynamic_axes, read_dynamic_shapes, shape_at
from onnxport_torch._capture.dimensions import adopt_program_axes, declare_inputs, dimensions_of, refuse_fixed_axes
from onnxport_torch._capture.graph import Converter, Names
from onnxport_torch._capture.mutation import without_hidden_writes
from onnxport_torch._capture.programs import tensor_inputs, weights_of
from onnxport_torch._capture.sizes import Sizes
from onnxport_torch._capture.state import notes_on_changes, notes_on_writes, try_calls
from onnxport_torch._capture.tracing import RejectedExampleError, Tracer, not_captured, rejected, trace
from onnxport_torch._capture.training import refuse_eager_training, refuse_training
from onnxport_torch._capture.warming import after_a_call_if_needed
from onnxport_torch._fallback import Fallback
from onnxport_torch._flow.capturing import trace_body, with_flow_if_needed
from onnxport_torch._reference.original import Original
from onnxport_torch._sources import Source, load


def capture(model: Any, given: Any, options: TorchOptions) -> Capture:
    source = load(model, given, options)
    flat, inputs = FlatModel(source.model, source.arguments), _inputs(source, options)
    if source.program is not None:
        adopt_program_axes(source.program, _examples(source.program), inputs)
    sizes = example_sizes(inputs)
    with quiet(), _naming_inputs(source, inputs):
        program = source.program or _trace_whole(flat, inputs, sizes)
        as_traced = program
        refuse_fixed_axes(_examples(program), inputs)
        if flat.is_training() or source.program is not None:
            refuse_training(program, in_training_mode=source.program is None)
        try:
            program, written = without_hidden_writes(program, is_ours=source.program is None)
        except Exception as error:
            raise not_captured(error) from error

    paths = flat.findings().output_paths if source.program is None else _output_paths(source.program)
    output_names = _output_names(paths, options.output_names or (), inputs)
    converter = Converter(Sizes(), Names([*(each.name for each in inputs), *output_names]))
    values = declare_inputs(converter, _examples(program), inputs)
    graph = converter.finish(values, converter.run_program(program, values), "main")
    for name, value in zip(output_names, graph.outputs, strict=True):
        if value.producer() is not None and value.name not in output_names:
            value.name = name

    assumptions = Assumptions(program, _examples(program), inputs)
    changed = [data for name, (_, data) in weights_of(program).items() if name in written]
    with quiet():
        notes = [*source.notes, *notes_on_changes(flat, inputs, writes_weights=bool(changed))]
    notes += notes_on_writes(program, written, graph, inputs)
    notes += assumptions.notes() if source.program is None else ()
    dynamic = dimensions_of(inputs, sizes)
    for name in assumptions.tied_to_data() & dynamic.keys():
        dynamic[name] = dataclasses.replace(dynamic[name], optional=True)
    sizes = {name: sizes[name] for name in dynamic}
    notes += _declare_multiples(values, inputs, assumptions.multiples(sizes))
    origins = {str(value.name): origin for value, origin in converter.origins.items()}
    fallback = Fallback(program, trace_body)

    # Where Python's branches were recorded, no assumption hides another.
    is_plain = source.program is None and ASSUMED not in program.graph_module.meta

    def retrace(at: Mapping[str, int]) -> Assumptions | None:
        try:
            with quiet():
                other = trace(flat, _zeros(inputs, at), [each.axes for each in inputs])
        except Exception:  # The model need not take these sizes.
            return None
        return Assumptions(other, _examples(other), inputs)

    def doubtful_sizes() -> list[dict[str, int]]:
        with LOCK:
            assumptions.adopt(fallback.conditions, converter.sizes.known)
            broken = assumptions.counterexamples(sizes, retrace if is_plain else lambda _: None)
        return [*({**sizes, **each} for each in source.probes), *broken]

    def training() -> Training:
        from onnxport_torch import _gradient

        _gradient.refuse_unseen_changes(as_traced)
        fallback.folds = False  # The gradient must reach the weights.
        return _gradient.training(program, converter.tensors)

    return Capture(
        "torch",
        graph,
        Original(flat, inputs, program, origins, changed, converter.tensors),
        output_names,
        dynamic=dynamic,
        example=_example(source, inputs),
        files=source.files,
        fallback=fallback,
        flatten_inputs=flatten_inputs(source.model, source.arguments),
        notes=list(dict.fromkeys(notes)),
        doubtful_sizes=doubtful_sizes,
        training=training,
    )


@contextlib.contextmanager
def _naming_inputs(source: Source, inputs: Sequence[Input]) -> Iterator[None]:
    """A user who only described the inputs has never seen the examples that the model rejects."""
    try:
        yield
    except RejectedExampleError as error:
        if not source.made_up:
            raise
        examples = (f"{each.name}: {each.example.dtype}{list(each.example.shape)}" for each in inputs)
        shown = ", ".join(examples).replace(": torch.", ": ")
        problem, *place = str(error).partition("\n")
        raise RejectedExampleError(f"{problem}; it was given {shown}, which --input sets{''.join(place)}") from error


def _declare_multiples(values: Sequence[ir.Value], inputs: Sequence[Input], multiples: dict[str, int]) -> list[str]:
    """Says in each input's description what its sizes must be multiples of, and gives the same lines for the report."""
    lines = {name: f"'{name}' must be a multiple of {step}" for name, step in multiples.items()}
    for value, each in zip(values, inputs, strict=True):
        names = dict.fromkeys(axis.plain.name for axis in each.axes.values() if axis.plain)
        value.doc_string = "; ".join(lines[name] for name in names if name in lines) or None
    return list(lines.values())


def outline(model: Any, given: Any, options: TorchOptions) -> Capture:
    """The inputs and the outputs' names, from eager calls alone."""
    source = load(model, given, options)
    flat, inputs = FlatModel(source.model, source.arguments), _inputs(source, options)
    if source.program is not None:
        adopt_program_axes(source.program, _examples(source.program), inputs)
    dynamic = dimensions_of(inputs, example_sizes(inputs))
    with quiet(), _naming_inputs(source, inputs):
        in_training_mode = source.program is None and flat.is_training()
        refuse_eager_training(flat, [each.example for each in inputs], in_training_mode=in_training_mode)
        output_names = _output_names(flat.findings().output_paths, options.output_names or (), inputs)
        notes = [*source.notes, *try_calls(flat, inputs)]
    outputs = [ir.Value(name=name) for name in output_names]
    return Capture(
        "torch",
        ir.Graph(list(map(_declared, inputs)), outputs, nodes=[], name="main"),
        Original(flat, inputs),
        output_names,
        dynamic=dynamic,
        example=_example(source, inputs),
        files=source.files,
        flatten_inputs=flatten_inputs(source.model, source.arguments),
        notes=notes,
        doubtful_sizes=lambda: [each for each in source.probes if each.keys() <= dynamic.keys()],
    )


def _declared(given: Input) -> ir.Value:
    example = given.example
    dims = [given.axes[index].size if index in given.axes else size for index, size in enumerate(example.shape)]
    return ir.val(given.name, onnx_dtype(example.dtype.to_real()), ir.Shape([*dims, *[2] * example.is_complex()]))


def _example(source: Source, inputs: Sequence[Input]) -> dict[str, Array]:
    return {each.name: to_array(each.example).copy() for each in inputs if each.name not in source.made_up}


def _examples(program: ExportedProgram) -> list[torch.Tensor]:
    return [node.meta["val"] for node in tensor_inputs(program)]


def _inputs(source: Source, options: TorchOptions) -> list[Input]:
    found = leaves(by_parameter(source.model, source.arguments))
    names = _renamed([name_of(path) for path, _ in found], options.input_names or source.input_names, "input")
    inputs = [Input(name, tensor) for name, (_, tensor) in zip(names, found, strict=True)]
    for each in inputs:
        if each.example.layout != torch.strided or each.example.is_nested or each.example.is_meta:
            raise InputError(f"the input '{each.name}' is a sparse, nested or meta tensor; give a dense one with data")
    if options.dynamic_shapes is not None:
        read_dynamic_shapes(inputs, options.dynamic_shapes, source.model, source.arguments)
    elif options.dynamic_axes is not None:
        read_dynamic_axes(inputs, options.dynamic_axes, options.output_names or ())
    else:
        for each, shape in zip(inputs, source.shapes, strict=False):
            each.free(shape)
    return inputs


def _renamed(own: Sequence[str], given: Sequence[str], kind: str, taken: Sequence[str] = ()) -> list[str]:
    """The user's names, then the model's own for the rest."""
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given):
        raise InputError(f"{kind}_names is {given!r}; give a list of names")
    if len(given) > len(own):
        raise InputError(f"{kind}_names has {len(given)} names, but the model's {kind}s are: {', '.join(own)}")
    if repeated := [name for name in given if [*given, *taken].count(name) > 1]:
        raise InputError(f"the name '{repeated[0]}' is used twice; give each input and output its own")
    names = Names([*given, *taken])
    return [*given, *map(names.new, own[len(given) :])]


def _output_paths(program: ExportedProgram) -> list[Path]:
    specs = [spec for spec in program.graph_signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    marks = [None if getattr(spec.arg, "value", 0) is None else 0 for spec in specs]
    return [path for path, _ in leaves(program.call_spec.out_spec.unflatten(marks), (int,))]


def _output_names(paths: Sequence[Path], given: Sequence[str], inputs: Sequence[Input]) -> list[str]:
    if not paths:
        raise InputError("the model returns no tensor, so there is nothing to export")
    named = (name_of(path if path and isinstance(path[0], str) else ("output", *path)) for path in paths)
    own = [re.sub(r"^(past_key_values|cache)(?=\..*\d\.(keys|values)$)", "present", name) for name in named]
    return _renamed(own, given, "output", [each.name for each in inputs])


def _trace_whole(flat: FlatModel, inputs: Sequence[Input], sizes: dict[str, int]) -> ExportedProgram:
    def attempt(tracer: Tracer) -> ExportedProgram:
        program = _trace(flat, inputs, sizes, tracer)
        refuse_fixed_axes(_examples(program), inputs)
        return program

    def in_every_way() -> ExportedProgram:
        examples = [each.example for each in inputs]
        return with_stand_ins(flat, examples, lambda: with_flow_if_needed(flat, inputs, attempt))

    return after_a_call_if_needed(flat, inputs, in_every_way)


def _trace(flat: FlatModel, inputs: Sequence[Input], sizes: dict[str, int], tracer: Tracer) -> ExportedProgram:
    examples, free = [each.example for each in inputs], [each.axes for each in inputs]
    # torch takes a size of 1 for a broadcast, so a larger example leaves more free. Only its shape matters.
    small = {
        term.name for each in inputs for axis in each.axes.values() if axis.at(sizes) < 2 for term, _ in axis.terms
    }
    if small:
        larger = sizes | {name: max(sizes[name] + 1, 2) for name in small}
        try:
            program = tracer(flat, _zeros(inputs, larger), free)
            refuse_fixed_axes(_examples(program), inputs)
        except Exception:  # Sizes may be tied in ways that the user did not state.
            pass
        else:
            return program
    try:
        return tracer(flat, examples, free)
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:
        raise _explained(error, lambda: run_eagerly(flat, examples)) from error


def _zeros(inputs: Sequence[Input], sizes: Mapping[str, int]) -> list[torch.Tensor]:
    return [each.example.new_zeros(shape_at(each, sizes)) for each in inputs]


def _explained(error: Exception, run: Callable[[], object]) -> OnnxportError:
    try:
        run()
    except Exception as own_error:
        return rejected(own_error)
    return not_captured(error)
