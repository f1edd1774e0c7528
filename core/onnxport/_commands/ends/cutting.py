"""Starts a model after an inner layer, whose results become the file's inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxport._commands.ends.options import unknown_name
from onnxport._model.capture import Capture
from onnxport._model.edits import Edited, entered, inputs_of
from onnxport._model.errors import InputError
from onnxport._model.graphs import is_fixed, names_of
from onnxport._model.inputs import InputSpec, dynamic_dimensions, input_specs
from onnxport._model.sizes import dims_of
from onnxport._plugins.registry import Registry
from onnxport._translate.building.builder import Builder
from onnxport._translate.building.schemas import DEFAULT_OPSET
from onnxport._translate.building.value import Value
from onnxport._translate.driver import translate


def started_after(capture: Capture, registry: Registry, texts: Collection[str]) -> Capture:
    """Each text names a layer, a group of layers or a value, and may add `:SHAPE[:DTYPE]`."""
    if not capture.graph:
        raise InputError("--start-after needs the model's layers, and the model could not be captured")
    translated = functools.cache(lambda: translate(capture, registry, DEFAULT_OPSET, partial=True).values)
    starts: dict[ir.Value, ir.Value] = {}
    specs = []
    for text in texts:
        name, values, spec = _chosen(capture.graph, text)
        specs += [spec] if spec else []
        for value in values:
            starts[value] = _declared(name if len(values) == 1 else str(value.name), value, spec, translated)

    needed = _behind(capture.graph.outputs, starts)
    _check(starts, needed)
    front = {each.producer() for each in _behind(starts, ())} - {each.producer() for each in needed - starts.keys()}

    def keeping(kept: Sequence[ir.Value]) -> Edited:
        def enter(op: Builder, given: Mapping[str, Value]) -> dict[ir.Value, Any]:
            outer = entered(capture, op, {name: given[name] for name in names_of(kept)})
            return {**outer, **{value: given[str(start.name)] for value, start in starts.items()}}

        names = ", ".join(f"'{start.name}'" for start in starts.values())
        notes = [f"the file starts after {names}; it was tried on what the layers before give"]
        notes += [f"the later layers still need the input '{value.name}'" for value in kept]
        return Edited.of(
            capture,
            inputs=[*starts.values(), *kept],
            enter=enter,
            skipped=front,
            inner={str(start.name): str(value.name) for value, start in starts.items()},
            dynamic=dynamic_dimensions(specs) | dict(capture.dynamic),
            notes=[*capture.notes, *notes],
        )

    read = {value.name for value in needed if value.is_graph_input()}
    cut = keeping([each for each in inputs_of(capture) if each.name in read])
    # A later layer may need only an input's size, as one that scales a mask up to the image does.
    shown = {dim for value in cut.inputs for dim in value.shape or ()}
    sized = {
        each.name for each in inputs_of(capture) if not all(is_fixed(dim) or dim in shown for dim in each.shape or ())
    }
    if sized and translate(cut, registry, DEFAULT_OPSET, partial=True).unsupported:
        return keeping([each for each in inputs_of(capture) if each.name in read | sized])
    return cut


def _check(starts: Mapping[ir.Value, ir.Value], needed: Collection[ir.Value]) -> None:
    for value, start in starts.items():
        if value not in needed:
            raise InputError(f"--start-after: no output needs '{start.name}' once the others are given; leave it out")
        layer = value.producer()
        assert layer is not None
        if others := [each.name for each in layer.outputs if each in needed and each not in starts]:
            raise InputError(
                f"--start-after: '{others[0]}' comes from the same layer and is needed too; "
                f"start after the whole layer, '{layer.name}'"
            )


def _chosen(graph: ir.Graph, text: str) -> tuple[str, list[ir.Value], InputSpec | None]:
    if values := _results(graph, text):
        return text, values, None
    # A name may hold colons itself, so it is a shape only what follows a name that exists.
    for name in (text.rsplit(":", count)[0] for count in (1, 2)):
        if values := _results(graph, name):
            if len(values) > 1:
                listed = ", ".join(str(each.name) for each in values)
                raise InputError(f"--start-after: '{name}' has several results; give a shape for each of {listed}")
            return name, values, input_specs({name: text[len(name) + 1 :]})[0]
    layers = [str(node.name) for node in graph]
    raise unknown_name(
        "layer", text, dict.fromkeys([*(each.partition("/")[0] for each in layers), *layers]), "start_after"
    )


def _results(graph: ir.Graph, name: str) -> list[ir.Value]:
    """What the layers of that name pass on. `block` also stands for `block/add` and `block.0.conv/add`."""
    group = {node for node in graph if node.name == name}
    if not group:
        known = (value for node in graph for value in node.outputs)
        if values := [value for value in known if name in (value.name, *value.meta.get("aliases", ()))]:
            return values[:1]
        group = {node for node in graph if str(node.name).startswith((f"{name}/", f"{name}."))}
    return [
        value
        for node in graph
        if node in group
        for value in node.outputs
        if value.is_graph_output() or any(user not in group for user in value.consumers())
    ]


def _behind(values: Iterable[ir.Value], stops: Collection[ir.Value]) -> set[ir.Value]:
    """`values`, and what they are computed from as far back as `stops`."""
    pending = list(values)
    found = set(pending)
    while pending:
        value = pending.pop()
        sources: Sequence[ir.Value | None] = () if value in stops or not (node := value.producer()) else node.inputs
        new = {each for each in sources if each is not None} - found
        found |= new
        pending += new
    return found


def _declared(
    name: str, value: ir.Value, spec: InputSpec | None, translated: Callable[[], Mapping[ir.Value, Any]]
) -> ir.Value:
    """The file's input for `value`. Where the framework gives no shapes, the translation does."""
    known = value if value.dtype is not None and value.shape is not None else translated().get(value)
    dtype = known.dtype if isinstance(known, ir.Value) else None
    if spec is not None:
        return ir.val(name, spec.dtype or dtype or ir.DataType.FLOAT, spec.shape)
    if dtype is None or not isinstance(known, ir.Value) or known.shape is None:
        raise InputError(f"the shape of '{name}' cannot be worked out; give it, as in --start-after {name}:batch,128")
    return ir.val(name, dtype, ir.Shape(dims_of(known.shape)))
