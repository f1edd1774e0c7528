"""The `symbolic` of an autograd Function: its author's own ONNX ops, for a `forward` that cannot be captured."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import onnx
import onnx_ir as ir
import torch
from torch import Tensor

from onnxport_torch._base import private
from onnxport_torch._base.tensors import onnx_dtype, to_array, torch_dtype
from onnxport_torch._stand_ins.tools.operators import define
from onnxport_torch._stand_ins.tools.swapping import NoStandInError, replaced

OPSET = 20
"""What a symbolic is told to write. Its ops are then rewritten for the opset of the export."""
_REMEDY = "make it a torch.library custom op with a translator"


@contextlib.contextmanager
def applying(stand_in: Callable[..., Any]) -> Iterator[None]:
    """Functions with a `symbolic` go to `stand_in(run, function, *arguments)`, where `run()` is the ordinary call."""
    thread = threading.get_ident()

    def diverted(function: Any) -> Any:
        forward, takes_context = function.forward, function.setup_context is torch.autograd.Function.setup_context

        @functools.wraps(forward)
        def run(*args: Any, **kwargs: Any) -> Any:
            ordinary = functools.partial(forward, *args, **kwargs)
            return (
                stand_in(ordinary, function, *args[takes_context:]) if threading.get_ident() == thread else ordinary()
            )

        return staticmethod(run)

    # Many models keep `apply` under a name of their own, and in newer releases it is in C. It still looks up `forward`.
    forwards = {each: diverted(each) for each in _heirs(torch.autograd.Function) if hasattr(each, "symbolic")}
    with contextlib.ExitStack() as stack:
        for function, forward in forwards.items():
            stack.enter_context(replaced(function, "forward", forward))
        yield


def _heirs(kind: type[object]) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _heirs(child)


def as_onnx(examples: dict[type, Any], _run: Any, function: Any, *args: Any) -> Any:
    """One op that holds the symbolic's graph. `examples` has what each Function returned in an eager run."""
    if function not in examples:
        raise NoStandInError(f"the example does not reach {function.__name__}", "use an example that does")
    results, spec = private.tree_flatten(examples[function])
    tensors = [each for each in args if isinstance(each, Tensor)]
    if not all(map(torch.is_tensor, results)) or any(
        isinstance(each, torch.SymInt) for each in private.tree_leaves(args)
    ):
        raise NoStandInError(f"{function.__name__} takes a dynamic size, or returns a non-tensor", "use tensors")
    declared = [_declaration(f"input{index}", each) for index, each in enumerate(tensors)]
    with private.outside_the_capture():
        model = _written_by(function, args, declared, results)
    return spec.unflatten(_GRAPH(tensors, model.SerializeToString().hex()))


def _declaration(name: str, tensor: Tensor) -> ir.Value:
    dims = [size if isinstance(size, int) else f"{name}:{axis}" for axis, size in enumerate(tensor.shape)]
    return ir.val(name, onnx_dtype(tensor.dtype), dims)


def _written_by(function: Any, args: Sequence[Any], inputs: list[ir.Value], results: list[Tensor]) -> onnx.ModelProto:
    graph = private.new_script_graph()
    context = private.new_symbolic_context(graph, graph.block(), OPSET, None, {}, {}, set())
    values: dict[int, ir.Value] = {}

    def handle(declared: ir.Value) -> Any:
        value = graph.addInput()
        assert declared.dtype is not None and declared.shape is not None
        like = torch.TensorType.create_from_tensor(torch.empty(0, dtype=torch_dtype(declared.dtype)))
        value.setType(like.with_sizes([dim if isinstance(dim, int) else None for dim in declared.shape]))
        values[value.unique()] = declared
        return value

    remaining = iter(inputs)
    returned = function.symbolic(
        context, *(handle(next(remaining)) if torch.is_tensor(each) else each for each in args)
    )
    nodes = [node for each in graph.nodes() if (node := _node(each, values)) is not None]
    outputs = [values[each.unique()] for each in private.tree_leaves(returned)]
    if len(outputs) != len(results):
        raise NoStandInError(f"the symbolic of {function.__name__} returns the wrong number of tensors", _REMEDY)
    nodes += [ir.node("Identity", [each]) for each in outputs]
    outputs = [node.outputs[0] for node in nodes[-len(outputs) :]]
    imports = {node.domain: 1 for node in nodes} | {"": OPSET}
    for output, result in zip(outputs, results, strict=True):
        output.dtype, output.shape = onnx_dtype(result.dtype), ir.Shape([None] * result.dim())
    written = ir.Graph(inputs, outputs, nodes=nodes, opset_imports=imports, name=function.__name__)
    return onnx.shape_inference.infer_shapes(ir.to_proto(ir.Model(written, ir_version=9)), data_prop=True)


def _node(node: Any, values: dict[int, ir.Value]) -> ir.Node | None:
    domain, _, op_type = node.kind().partition("::")
    if node.mustBeNone():  # An optional input that is left out.
        return None
    if domain in ("aten", "prim") or list(node.blocks()):
        raise NoStandInError(f"a symbolic writes {node.kind()}, which is not a plain ONNX op", _REMEDY)
    attributes = {name: getattr(node, node.kindOf(name))(name) for name in node.attributeNames()}
    attributes = {
        name: ir.tensor(to_array(each)) if torch.is_tensor(each) else each for name, each in attributes.items()
    }
    inputs = [values.get(each.unique()) for each in node.inputs()]
    made = ir.node(
        op_type, inputs, attributes, domain="" if domain == "onnx" else domain, num_outputs=node.outputsSize()
    )
    for ours, theirs in zip(made.outputs, node.outputs(), strict=True):
        values[theirs.unique()] = ours
        if made.domain and theirs.type().dtype() and (sizes := theirs.type().varyingSizes()) is not None:
            ours.dtype, ours.shape = onnx_dtype(theirs.type().dtype()), ir.Shape(sizes)  # From `setType`.
    return made


def graph_of(text: str) -> ir.Graph:
    return ir.from_proto(onnx.load_from_string(bytes.fromhex(text))).graph


def _shapes(tensors: list[Tensor], text: str) -> list[Tensor]:
    """A size that ONNX's inference does not tie to an input's is only known at run time."""
    sizes = {f"input{index}:{axis}": size for index, each in enumerate(tensors) for axis, size in enumerate(each.shape)}

    def size_of(dim: Any) -> Any:
        if isinstance(dim, int):
            return dim
        return sizes[dim.value] if dim.value in sizes else torch.library.get_ctx().new_dynamic_size()

    outputs: Sequence[Any] = graph_of(text).outputs
    return [torch.empty([*map(size_of, each.shape)], dtype=torch_dtype(each.dtype)) for each in outputs]


def _run(*_: Any) -> NoReturn:
    raise RuntimeError("torch cannot run the ONNX ops of a symbolic")


_GRAPH = define("symbolic(Tensor[] inputs, str graph) -> Tensor[]", _run, _shapes)
