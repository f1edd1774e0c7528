"""Ways to export an op that has no translator: decompose it alone, or borrow from torch's exporter."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import onnx_ir as ir
from torch.export import ExportedProgram

from onnxport import Builder, UnsupportedError, Value
from onnxport.plugin import Translator
from onnxport_torch._base.private import tree_leaves
from onnxport_torch._base.process import quiet
from onnxport_torch._capture.assumptions import Condition
from onnxport_torch._capture.graph import CALL
from onnxport_torch._capture.programs import weights_of
from onnxport_torch._capture.tracing import Tracer, first_line
from onnxport_torch._fallback.borrowing import borrow
from onnxport_torch._fallback.decomposing import decompose, decomposition_of
from onnxport_torch._fallback.folding import fold
from onnxport_torch._fallback.single_op import NO_TRANSLATOR, SingleOp

Result = TypeVar("Result")


class Fallback:
    """`Capture.fallback`. Nodes with the same op, shapes and constants share the work."""

    def __init__(self, program: ExportedProgram, interpreting: Tracer) -> None:
        self._interpreting = interpreting
        self.folds = True
        self._program = program
        self.conditions: list[Condition] = []
        self._results: dict[object, Any] = {}
        self._decomposing: list[object] = []

    def __call__(self, node: ir.Node, opset: int) -> Iterator[Translator]:
        call = node.meta.get(CALL)
        # An op taken by itself has lost the memory around its input, which these read.
        if call is None or node.op_type.lstrip("_").startswith(("as_strided", "reshape_alias", "resize")):
            return
        # Some of torch's decompositions lead back to the op that they start from.
        if call.op not in self._decomposing and decomposition_of(call.op) is not None:
            yield Translator((), self._decomposed, route="decomposed")
        if call.op.namespace in ("aten", "prims", "torchvision", "quantized_decomposed"):
            yield Translator((), self._borrowed, route="torch exporter")
        if self.folds and call.node.graph is self._program.graph:
            yield Translator((), self._folded, route="constant")

    def _once(self, key: object, make: Callable[[], Result], failure: str) -> Result:
        if key not in self._results:
            try:
                with quiet():
                    self._results[key] = make()
            except MemoryError:
                raise
            except Exception as error:
                reason = f": {error}" if isinstance(error, UnsupportedError) else ""
                self._results[key] = UnsupportedError(f"{NO_TRANSLATOR} ({failure}{reason})")
                self._results[key].add_note(first_line(error))
        if isinstance(self._results[key], UnsupportedError):
            raise self._results[key]
        result: Result = self._results[key]
        return result

    def _decomposed(self, op: Builder, /, *args: Any, **kwargs: Any) -> list[Any]:
        node, single = op.source, SingleOp(op.source)
        graph, conditions = self._once(
            ("decomposed", single.key), lambda: decompose(single, self._interpreting), "decomposing it failed"
        )
        self._decomposing.append(single.op)
        try:
            results = op.inline(graph, _translated(node, single, args, kwargs))
        except UnsupportedError as refusal:
            raise UnsupportedError(
                f"{NO_TRANSLATOR} ({str(refusal).partition(NO_TRANSLATOR)[0]}no translator)"
            ) from None
        finally:
            self._decomposing.pop()
        self.conditions += conditions
        return _for_outputs(node, results)

    def _folded(self, op: Builder, /, *_args: Any, **_kwargs: Any) -> list[Any]:
        node, stored = op.source.meta[CALL].node, weights_of(self._program)
        weights = {each: stored[each.name][1] for each in node.graph.nodes if each.name in stored}
        results = self._once(("constant", node), lambda: fold(node, weights), "it is no constant")
        return _for_outputs(op.source, list(map(op.tensor, results)))

    def _borrowed(self, op: Builder, /, *args: Any, **kwargs: Any) -> list[Any]:
        node, single = op.source, SingleOp(op.source)
        key = ("borrowed", op.opset, single.key)
        graph, checked = self._once(key, lambda: borrow(single, op.opset), "torch's exporter fails on it too")
        if not checked:
            op.note(f"{single.op} was translated by torch's exporter, and could not be checked by itself")
        inputs = _translated(node, single, args, kwargs)
        inputs += [op.full([size, 0], 0.0, ir.DataType.FLOAT) for size in single.sizes]
        return _for_outputs(node, op.embed(graph, inputs))


def _translated(node: ir.Node, single: SingleOp, args: Any, kwargs: Any) -> list[Value]:
    given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, ir.Value)]
    by_source: dict[ir.Value | None, Any] = dict(zip(node.inputs, given, strict=True))
    return [by_source[value] for value in single.tensors]


def _for_outputs(node: ir.Node, results: list[Any]) -> list[Any]:
    """`results`, with a gap for each output that torch leaves undefined."""
    if len(results) != sum(output.type is not None for output in node.outputs):
        raise UnsupportedError(NO_TRANSLATOR)
    remaining = iter(results)
    return [None if output.type is None else next(remaining) for output in node.outputs]
