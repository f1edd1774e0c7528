"""Runs the statements of one call. Those without control flow are left to Python."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from onnxport_torch._flow.places.refusal import RefusalError, Site
from onnxport_torch._flow.places.source import JUMPS
from onnxport_torch._flow.recording.joining import Variables
from onnxport_torch._flow.recording.lists import series_of
from onnxport_torch._flow.recording.regions import RESULT, Action, RaisedError, Recorder, both, either, negated

# A jump is a variable like any other, so that it can be taken on some paths only.
CONTINUED, BROKE, RETURNED, _GOING, _ITEM = (
    "<continued>",
    "<broke>",
    "<returned>",
    "<going>",
    "<item>",
)
_MOST_GUARDED_PASSES = 512


@dataclass(frozen=True)
class Handler:
    """The `except` clauses of a running `try`."""

    kinds: tuple[Any, ...]
    depth: int
    """How many regions are around it."""


class Call:
    def __init__(
        self, recorder: Recorder, handlers: list[Handler], file: str, variables: Variables, roots: Sequence[Any]
    ) -> None:
        self._recorder, self._handlers, self._file = recorder, handlers, file
        self._variables, self._roots = variables, roots

    def run(self, statements: Sequence[ast.stmt]) -> Any:
        self._variables.update(dict.fromkeys((CONTINUED, BROKE, RETURNED), False))
        self._block(statements)
        return self._variables[RESULT]

    def _site(self, node: ast.stmt) -> Site:
        return Site(self._file, node.lineno, node.col_offset)

    def _evaluate(self, node: ast.expr | ast.stmt) -> Any:
        return eval(_compiled(node, self._file), self._variables)  # The model's own code, which Python would run too.

    def _assign(self, target: ast.expr, value: Any) -> None:
        self._variables[_ITEM] = value
        self._evaluate(_assignment(target))
        del self._variables[_ITEM]

    def _jumped(self) -> Any:
        return functools.reduce(either, (self._variables[name] for name in (CONTINUED, BROKE, RETURNED)))

    def _resumed(self, action: Action) -> None:
        """Runs `action` where it is known that no jump was taken."""
        self._variables.update(dict.fromkeys((CONTINUED, BROKE, RETURNED), False))
        action()

    def _only_if(self, condition: Any, action: Action, node: ast.stmt, *, widens_zero: bool = False) -> None:
        sides = [lambda: self._resumed(action), lambda: None]
        self._recorder.branch(condition, sides, self._roots, self._site(node), widens_zero=widens_zero)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        waiting = list(statements)
        while waiting:
            if (jumped := self._jumped()) is not False:
                rest = functools.partial(self._block, waiting)
                self._at(waiting[0], self._only_if, negated(jumped), rest, waiting[0])
                return
            statement = waiting.pop(0)
            if isinstance(statement, ast.If):
                waiting = self._at(statement, self._if, statement, waiting)
            else:
                self._at(statement, self._statement, statement)

    def _at(self, node: ast.stmt, method: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `method` from the statement's own line, which errors and recorded ops then name."""
        return eval(_call_at(self._file, node.lineno), {"method": method, "arguments": arguments})

    def _if(self, node: ast.If, rest: list[ast.stmt]) -> list[ast.stmt]:
        """Gives the statements that remain to be run."""
        site = self._site(node)
        condition = self._recorder.settled(self._evaluate(node.test), site)
        if isinstance(condition, bool):
            return [*(node.body if condition else node.orelse), *rest]
        is_split = site in self._recorder.plan.split
        only_returns = bool(rest) and isinstance(rest[0], ast.Return) and isinstance(rest[0].value, ast.Name)
        takes_rest = (
            is_split or only_returns or any(side and isinstance(side[-1], JUMPS) for side in (node.body, node.orelse))
        )
        sides = [functools.partial(self._block, [*side, *rest * takes_rest]) for side in (node.body, node.orelse)]
        self._recorder.splittable.add(site)
        self._recorder.branch(condition, sides, self._roots, site, widens_zero=is_split)
        return [] if takes_rest else rest

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Return(value):
                self._variables.update({RESULT: value and self._evaluate(value), RETURNED: True})
            case ast.Break():
                self._variables[BROKE] = True
            case ast.Continue():
                self._variables[CONTINUED] = True
            case ast.For() | ast.While():
                self._for(node) if isinstance(node, ast.For) else self._while(node)
                is_finished, self._variables[BROKE] = negated(self._jumped()), False
                if node.orelse:
                    self._only_if(is_finished, lambda: self._block(node.orelse), node)
            case ast.With():
                self._with(node)
            case ast.Try():
                self._try(node)
            case ast.Raise():
                self._raise(node)
            case _:
                self._evaluate(node)

    def _pass(self, node: ast.For | ast.While, item: Any = None) -> Any:
        """One pass through the body of a loop. Gives whether another may follow."""
        if isinstance(node, ast.For):
            self._assign(node.target, item)
        self._resumed(lambda: self._block(node.body))
        self._variables[CONTINUED] = False
        return self._goes_on(node)

    def _goes_on(self, node: ast.For | ast.While) -> Any:
        going = negated(self._jumped())
        if isinstance(node, ast.For):
            return going
        self._variables[_GOING] = False
        self._only_if(going, lambda: self._variables.update({_GOING: self._evaluate(node.test)}), node)
        return self._recorder.settled(self._variables.pop(_GOING), self._site(node))

    def _while(self, node: ast.While) -> None:
        going = self._goes_on(node)
        while going is True:
            going = self._pass(node)
        if going is not False:
            self._loop(node, None, going, lambda _: None)

    def _for(self, node: ast.For) -> None:
        items = self._recorder.own(self._evaluate(node.iter))
        if (series := series_of(items)) is not None:
            self._loop(node, series.count, True, series.at)
            return
        guarded = 0
        for position, item in enumerate(items):
            if (going := self._goes_on(node)) is not True:
                guarded += 1
                if guarded == 1 and self._counts_on(node, items, position, item, going):
                    return
                if guarded > _MOST_GUARDED_PASSES:
                    advice = "loop over a range or a tensor, and keep the loop's state in tensors"
                    raise RefusalError("a long loop that may stop at any pass", advice, place=self._site(node))
            self._only_if(going, functools.partial(self._pass, node, item), node)
            if self._jumped() is True:
                return

    def _counts_on(self, node: ast.For, items: Any, position: int, item: Any, going: Any) -> bool:
        """Records the rest of a counting loop that may now stop as one loop, if its body allows."""
        if isinstance(items, itertools.count):
            step = next(items) - item
            self._loop(node, None, going, lambda index: item + index * step)
        elif isinstance(items, range):
            try:
                self._loop(node, len(items) - position, going, lambda index: item + index * items.step, peels=False)
            except Exception:
                return False
        return isinstance(items, itertools.count | range)

    def _loop(
        self, node: ast.For | ast.While, count: Any, going: Any, at: Callable[[Any], Any], *, peels: bool = True
    ) -> None:
        def from_second() -> None:
            if (again := self._pass(node, at(0))) is not False:
                self._loop(node, count if count is None else count - 1, again, lambda index: at(index + 1), peels=False)

        try:
            self._recorder.loop(count, going, lambda index: self._pass(node, at(index)), self._roots, self._site(node))
        except Exception:
            if not peels:
                raise
            # The first pass often differs in kind: it finds a state of None, or a sum of 0.
            self._only_if(both(going, count is None or count > 0), from_second, node, widens_zero=True)

    def _with(self, node: ast.With) -> None:
        with contextlib.ExitStack() as stack:
            for item in node.items:
                value = stack.enter_context(self._evaluate(item.context_expr))
                if item.optional_vars:
                    self._assign(item.optional_vars, value)
            self._block(node.body)

    def _try(self, node: ast.Try) -> None:
        kinds = tuple(self._evaluate(each.type) if each.type else BaseException for each in node.handlers)
        try:
            self._handlers.append(Handler(kinds, self._recorder.depth))
            try:
                self._block(node.body)
            finally:
                self._handlers.pop()
        except Exception as error:
            clause = next(
                (each for each, kind in zip(node.handlers, kinds, strict=True) if isinstance(error, kind)), None
            )
            # Running the model would not raise these, or not on every path.
            is_ours = isinstance(error, RefusalError | RaisedError | GuardOnDataDependentSymNode)
            if clause is None or is_ours or error is self._recorder.escaped:
                raise
            self._variables.update({clause.name: error} if clause.name else {})
            self._block(clause.body)
        else:
            self._block(node.orelse)
        finally:
            jumps = {name: self._variables[name] for name in (CONTINUED, BROKE, RETURNED)}
            self._resumed(lambda: self._block(node.finalbody))
            self._variables.update(jumps if self._jumped() is False else {})

    def _raise(self, node: ast.Raise) -> None:
        if self._recorder.depth and node.exc:
            # Its message is not built, since that often formats a tensor.
            raised = self._evaluate(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
            kind = raised if isinstance(raised, type) else type(raised) if isinstance(raised, Exception) else Exception
            handler = next((each for each in reversed(self._handlers) if issubclass(kind, each.kinds)), None)
            if handler is None:
                raise RaisedError
            if handler.depth != self._recorder.depth:
                feature = "an exception that is raised on some paths only, and caught"
                raise RefusalError(feature, "use if and else in place of try", place=self._site(node))
        self._evaluate(node)


@functools.lru_cache(maxsize=4096)
def _call_at(file: str, line: int) -> CodeType:
    return compile(ast.increment_lineno(ast.parse("method(*arguments)", mode="eval"), line - 1), file, "eval")


@functools.lru_cache(maxsize=4096)
def _assignment(target: ast.expr) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([target], ast.Name(_ITEM, ast.Load())), target))


@functools.lru_cache(maxsize=4096)
def _compiled(node: ast.expr | ast.stmt, file: str) -> CodeType:
    flags = __future__.annotations.compiler_flag
    # A string at the start of a module would become its `__doc__`.
    tree = (
        ast.Expression(node)
        if isinstance(node, ast.expr)
        else ast.Module([ast.copy_location(ast.Pass(), node), node], [])
    )
    code: CodeType = compile(tree, file, "eval" if isinstance(node, ast.expr) else "exec", flags, dont_inherit=True)
    return code
