"""One node as a model of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch

from onnxport import UnsupportedError
from onnxport.plugin import Size
from onnxport_torch._base.call import Arguments, FlatModel
from onnxport_torch._base.private import tree_flatten, tree_leaves
from onnxport_torch._capture.graph import CALL, OpCall
from onnxport_torch._capture.programs import example_size

NO_TRANSLATOR = "no translator; you can supply one with --plugin"


class SingleOp:
    """Its inputs are the node's tensors, then for each dynamic integer an empty tensor of that length."""

    def __init__(self, node: ir.Node) -> None:
        call: OpCall = node.meta[CALL]
        self.op = call.op
        self._leaves, self._spec = tree_flatten(call.arguments)
        examples = tree_leaves(call.examples)
        if len(examples) != len(self._leaves):
            raise UnsupportedError(NO_TRANSLATOR)
        pairs = list(zip(self._leaves, examples, strict=True))
        self.tensors: list[ir.Value] = [leaf for leaf in self._leaves if isinstance(leaf, ir.Value)]
        self.sizes: list[Size] = [leaf for leaf in self._leaves if isinstance(leaf, Size)]
        self._examples = [example for leaf, example in pairs if isinstance(leaf, ir.Value)]
        self._size_examples = [example for leaf, example in pairs if isinstance(leaf, Size)]
        described = [
            (leaf.dtype, str(leaf.shape), getattr(example, "dtype", None)) if isinstance(leaf, ir.Value) else repr(leaf)
            for leaf, example in pairs
        ]
        self.key = (self.op, str(self._spec), tuple(described))

    @property
    def dims(self) -> list[dict[int, Size]]:
        """The dynamic axes of each input."""
        shapes = [enumerate(value.shape or ()) for value in self.tensors]
        own = [{axis: dim for axis, dim in shape if isinstance(dim, Size)} for shape in shapes]
        return own + [{0: size} for size in self.sizes]

    def zeros(self, growth: int = 0) -> list[torch.Tensor]:
        """Inputs in the shapes of the example, or with each of its dynamic dimensions larger by `growth`."""
        if not all(map(torch.is_tensor, self._examples)):
            raise UnsupportedError("it takes a number that is only known at run time")
        shapes = [(example.shape, example.dtype) for example in self._examples]
        shapes += [((size, 0), torch.float32) for size in self._size_examples]
        return [torch.zeros([example_size(size, growth) for size in shape], dtype=dtype) for shape, dtype in shapes]

    def model(self, function: Callable[..., Any], example: Sequence[torch.Tensor]) -> FlatModel:
        """Calls `function` with the node's arguments."""

        if not self.sizes:  # Then the interpreter of Python's control flow sees `function` itself.
            tensors = iter(example)
            leaves = (next(tensors) if isinstance(leaf, ir.Value) else leaf for leaf in self._leaves)
            args, kwargs = self._spec.unflatten(leaves)
            return FlatModel(function, Arguments(tuple(args), dict(kwargs)))

        def call(*inputs: torch.Tensor) -> Any:
            tensors, sizes = iter(inputs), (each.shape[0] for each in inputs[len(self.tensors) :])
            args, kwargs = self._spec.unflatten(
                next(tensors) if isinstance(leaf, ir.Value) else next(sizes) if isinstance(leaf, Size) else leaf
                for leaf in self._leaves
            )
            return function(*args, **kwargs)

        return FlatModel(call, Arguments(tuple(example)))
