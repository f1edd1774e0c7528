"""Copies a captured graph into one where each node knows its scope, and no write shows through another tensor.

torch would take a write on one side of a branch to be seen by the other. Here a tensor that a region writes to
becomes one of that region's results.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx

from onnxport_torch._base import private
from onnxport_torch._capture.graph import WRAPPERS
from onnxport_torch._capture.locations import source_line
from onnxport_torch._capture.mutation import casts_by_itself, functional_twin, writes
from onnxport_torch._flow.graphs.scopes import CROSSING, SCOPE, Region, Scope, crossing, scope_of
from onnxport_torch._flow.graphs.views import Memory, View, is_view, memory_of, rejoining, undoing
from onnxport_torch._flow.places.refusal import RefusalError
from onnxport_torch._flow.recording import markers

_SHAPE_CHANGES = ("squeeze_", "unsqueeze_", "t_", "transpose_")
_OUT_OF_PLACE = "compute a new tensor in place of the write, as in x = x + y"


def _refusal(feature: str, node: fx.Node, advice: str = _OUT_OF_PLACE) -> RefusalError:
    return RefusalError(feature, advice, place=source_line(node))


class Flattener:
    def __init__(self, module: fx.GraphModule) -> None:
        self.graph, self.main = fx.Graph(), Scope()
        self.attributes: dict[str, Any] = {}
        self._scope = self.main
        self._regions: dict[int, Region] = {}
        self._crossed: list[Memory] = []
        self._carried: dict[Memory, Memory] = {}
        # For each scope, what it has written to: the content before it, and the content that it leaves.
        self._before: dict[Scope, dict[Memory, fx.Node]] = defaultdict(dict)
        self._after: dict[Scope, dict[Memory, fx.Node]] = defaultdict(dict)
        self._last_write: dict[Memory, fx.Node] = {}
        given = [self._copy(node, (), {}) for node in module.graph.find_nodes(op="placeholder")]
        results = self._run(module, [Memory(node, self.main) for node in given])
        self.outputs = [self._read(each) if isinstance(each, Memory | View) else each for each in results]
        self.written = {node.name for node in self._before[self.main].values() if node.op == "placeholder"}
        spoilt = (memory for each in self._crossed for memory in each.may_be if memory.spoilt_by)
        self.written |= {memory.content.name for memory in spoilt if memory.content.op == "placeholder"}

    def _run(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        env: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                env[node] = operator.attrgetter(str(node.target))(module)
            elif node.op == "call_function":
                env[node] = self._call(node, *fx.node.map_arg((node.args, node.kwargs), env.__getitem__))
        return [env.get(leaf, leaf) for leaf in private.tree_leaves(module.graph.output_node().args[0])]

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        name = getattr(node.target, "__name__", "")
        if node.target is markers.mark:
            return self._mark(node, *args)
        if node.target is markers.cross:
            return self._cross(node, *args)
        if name in WRAPPERS:
            if casts_by_itself(node):
                raise _refusal("autocast in a model with dynamic branches or loops", node, "cast the tensors yourself")
            body, *operands = args[WRAPPERS[name] :]
            return self._run(body, operands)
        if node.target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        if writes(node):
            return self._write_op(node, args, kwargs)
        copy = self._copy(node, args, kwargs)
        is_result = node.target is operator.getitem and isinstance(args[0], Memory)
        return View(args[0], copy) if is_view(node) and not is_result else Memory(copy, self._scope)

    def _copy(self, node: fx.Node, args: Any, kwargs: Any) -> fx.Node:
        def argument(each: Any) -> Any:
            if isinstance(each, fx.GraphModule | torch.Tensor):
                self.attributes[name := f"attribute_{len(self.attributes)}"] = each
                return self._add("get_attr", name, (), {})
            if not isinstance(each, Memory | View):
                return each
            if node.target is torch.ops.aten.sym_size.int:  # No write changes a size.
                return each.node if isinstance(each, View) else each.content
            return self._read(each)

        args, kwargs = fx.node.map_aggregate((args, kwargs), argument)
        return self._add(node.op, node.target, args, node.meta, kwargs, node.name)

    def _add(self, op: str, target: Any, args: Any, meta: Any, kwargs: Any = None, name: str | None = None) -> fx.Node:
        node = self.graph.create_node(op, target, tuple(args), kwargs, name)
        node.meta = {**meta, SCOPE: self._scope}
        return node

    def _derived(self, target: Any, args: Any, like: fx.Node, line: fx.Node) -> fx.Node:
        meta = {key: line.meta[key] for key in ("stack_trace", "nn_module_stack") if key in line.meta}
        return self._add("call_function", target, args, {**meta, "val": like.meta["val"]})

    def _read(self, tensor: Memory | View) -> fx.Node:
        if isinstance(tensor, Memory):
            if tensor.spoilt_by:
                raise _refusal("a write to a tensor that is another one too, but only on some paths", tensor.spoilt_by)
            return tensor.content
        base, view = self._read(tensor.base), tensor.node
        # A view from before a loop must be taken again inside it, where the base may be one that the loop changes.
        if (
            view.args[0] is not base
            or not self._scope.sees(scope_of(view))
            or scope_of(view).loop is not self._scope.loop
        ):
            tensor.node = self._add(view.op, view.target, (base, *view.args[1:]), view.meta, view.kwargs)
        return tensor.node

    def _write_op(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        op: Any = node.target
        target: Any = args[0] if args else None
        if torch.Tag.inplace_view in op.tags and op.overloadpacket.__name__ in _SHAPE_CHANGES:
            if scope_of(self._read(target)) is not self._scope or memory_of(target).scope is not self._scope:
                raise _refusal("a change of a tensor's shape in place, inside a branch or a loop", node)
            view = self._copy(node, args, kwargs)
            view.target = getattr(getattr(torch.ops.aten, op.overloadpacket.__name__[:-1]), private.overload_name(op))
            return View(target, view)
        if not isinstance(target, Memory | View) or functional_twin(op) is None:
            raise _refusal(f"{op} in a model with dynamic branches or loops", node)
        old = self._read(target)
        own = self._derived(torch.ops.aten.clone.default, [old], old, node)
        self._write(target, self._copy(node, (own, *args[1:]), kwargs), node)
        self._spoil_aliases(memory_of(target), node)
        return target

    def _write(self, tensor: Memory | View, content: fx.Node, cause: fx.Node) -> None:
        if isinstance(tensor, Memory):
            self._before[self._scope].setdefault(tensor, tensor.content)
            tensor.content, self._last_write[tensor] = content, cause
            return
        base = self._read(tensor.base)
        if tensor.node.target is operator.getitem and isinstance(tensor.base, View) and (join := rejoining(base)):
            # One of the pieces of a split.
            pieces = [
                self._add("call_function", operator.getitem, [base, index], {"val": piece})
                for index, piece in enumerate(base.meta["val"])
            ]
            pieces[tensor.node.args[1]] = content  # type: ignore[index]
            whole = self._read(tensor.base.base)
            self._write(tensor.base.base, self._derived(join[0], [pieces, join[1]], whole, cause), cause)
            return
        if (undo := undoing(tensor.node, base, content)) is None:
            raise _refusal("a write through this kind of view, in a model with dynamic branches or loops", cause)
        self._write(tensor.base, self._derived(*undo, base, cause), cause)

    def _spoil_aliases(self, written: Memory, cause: fx.Node) -> None:
        reached = {written, *written.may_be}
        for other in {*written.may_be, *(each for each in self._crossed if each.may_be & reached)} - {written}:
            other.spoilt_by = cause

    def _mark(self, node: fx.Node, values: Any, event: str, number: int, part: int) -> None:
        if event == markers.HOLDS:
            self._may_be(memory_of(values[0]), values[1:])
            return
        if event in (markers.BRANCH, markers.LOOP):
            controls = list(map(self._read, values))
            self._regions[number] = Region(self._scope, event == markers.LOOP, controls, node.meta)
        region = self._regions[number]
        scope = region.parts[part]
        if event == markers.REPEAT:
            region.controls.append(self._read(values[0]))
        elif event == markers.ENTER:
            self._scope = scope
            for memory, content in self._after[scope].items():
                memory.content = content
        elif event == markers.LEAVE:
            self._scope = region.outer
            for memory, content in self._before[scope].items():
                self._after[scope][memory], memory.content = memory.content, content
        elif event == markers.END:
            written = dict.fromkeys(memory for each in region.parts for memory in self._before[each])
            outside = [memory for memory in written if region.outer.sees(memory.scope)]
            if region.is_loop:
                self._refuse_carried_aliases(region, written)
            for memory in outside:
                result = self._carry(region, memory) if region.is_loop else self._choose(region, memory)
                self._write(memory, result, self._last_write[memory])

    def _crossing(self, region: Region, role: str, sources: Sequence[fx.Node], meta: Any) -> fx.Node:
        node = self._add("call_function", crossing, sources, {**meta, CROSSING: (role, region)})
        if role in (markers.CHOSEN, markers.FINAL):
            region.results.append(node)
        elif role == markers.INDEX:
            region.index = node
        return node

    def _choose(self, region: Region, memory: Memory) -> fx.Node:
        sides = [self._after[part].get(memory, memory.content) for part in region.parts]
        return self._crossing(region, markers.CHOSEN, sides, {"val": memory.content.meta["val"]})

    def _carry(self, region: Region, memory: Memory) -> fx.Node:
        (body,), initial = region.parts, memory.content
        meta = {"val": initial.meta["val"]}
        readers = [user for user in initial.users if scope_of(user).sees(body)]
        carried = self._crossing(region, markers.CARRIED, [initial], meta)
        carried.meta[SCOPE] = body
        for reader in readers:
            if reader.meta.get(CROSSING) != (markers.CARRIED, region):
                reader.replace_input_with(initial, carried)
        return self._crossing(region, markers.FINAL, [carried, self._after[body][memory]], meta)

    def _cross(self, node: fx.Node, sources: Any, _shape: Any, role: str, number: int) -> Memory:
        region = self._regions[number]
        if role == markers.CHOSEN:
            contents = [self._read_in(part, source) for part, source in zip(region.parts, sources, strict=True)]
        elif role == markers.FINAL:
            (body,), (carried, result) = region.parts, sources
            carried = memory_of(carried)  # After an op that returns its input, such as `to`, torch has a view here.
            contents = [self._before[body].get(carried, carried.content), self._read_in(body, result)]
            self._carried[carried] = memory_of(result)
        else:
            contents = [self._read_in(region.outer, sources[0], enters=False)]
        memory = Memory(self._crossing(region, role, contents, node.meta), self._scope)
        self._may_be(memory, sources)
        return memory

    def _may_be(self, memory: Memory, others: Sequence[Memory | View]) -> None:
        memory.may_be |= {each for other in map(memory_of, others) for each in (other, *other.may_be)}
        self._crossed.append(memory)

    def _read_in(self, scope: Scope, tensor: Memory | View, *, enters: bool = True) -> fx.Node:
        """`tensor` as `scope` leaves it. If it cannot be read, only a result that is used is an error."""
        present, self._scope = self._scope, scope
        memory = memory_of(tensor)
        content, spoilt_by = memory.content, memory.spoilt_by
        memory.content, memory.spoilt_by = self._after[scope].get(memory, content) if enters else content, None
        found = self._read(tensor)
        if spoilt_by:
            found = self._derived(spoilt, [found], found, spoilt_by)
        self._scope, memory.content, memory.spoilt_by = present, content, spoilt_by
        return found

    def _refuse_carried_aliases(self, loop: Region, written: Iterable[Memory]) -> None:
        """A write in one pass must not reach what an earlier pass has left in another variable."""
        results = {carried: result for carried, result in self._carried.items() if carried.scope is loop.parts[0]}
        for memory in (each for each in written if each in results or loop.outer.sees(each.scope)):
            source = results.get(memory, memory)
            for carried, result in results.items():
                is_read = len(self._before[carried.scope].get(carried, carried.content).users) > 1
                if carried is not memory and is_read and {result, *result.may_be} & {source, *source.may_be}:
                    raise _refusal("a write in a loop to a tensor that two variables hold", self._last_write[memory])


def spoilt(tensor: object) -> None:
    """The target of a node for a tensor that a write may or may not have reached."""
