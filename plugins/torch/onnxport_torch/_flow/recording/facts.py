"""What is known of sizes on the path that is being recorded.

torch keeps one set of facts for a whole capture, and answers open questions from the example. Here a fact that is
learnt in a region ends with it, and a side that the example does not take gets example sizes of its own.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import sympy
import torch

from onnxport_torch._base import private
from onnxport_torch._capture.assumptions import INSIDE_AN_OP, Guards
from onnxport_torch._flow.places.refusal import IN_PLAIN_SOURCE, RefusalError
from onnxport_torch._flow.places.source import is_check, is_installed, is_models

# Stands for a size that depends on data, where one of torch's ops asks whether it is 0, 1 or otherwise special.
_ORDINARY_SIZE = 61
_MUCH_LARGER = 2**16
_CALLS_TO_AN_ANSWER = 9
# By the names of torch's sympy functions.
_ROUNDINGS, _RATIOS = ("TruncToInt", "FloorToInt", "CeilToInt", "RoundToInt"), ("IntTrueDiv", "FloatTrueDiv")
_QUOTIENT = "FloorDiv"
_LAYERS = str(Path(torch.nn.__file__).parent)


def asker() -> Any:
    """The frame that needs the truth of a symbolic condition, seen from a stand-in for torch's answer."""
    frame: Any = inspect.currentframe()
    for _ in range(_CALLS_TO_AN_ANSWER):
        if (frame := frame.f_back) is None or frame.f_code is torch.SymBool.__bool__.__code__:
            break
    else:
        return None
    while frame and frame.f_code.co_filename == torch.__file__ and frame.f_code.co_name == "__bool__":
        frame = frame.f_back
    return frame


def users_frame() -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((frame for frame in frames if is_models(frame.f_code.co_filename)), None)


def is_condition(formula: Any) -> bool:
    return bool(formula.is_Boolean or formula.is_Relational)


def formula_of(number: Any) -> Any:
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def holds_from_two(formula: Any) -> bool | None:
    """The value of a condition on the inputs' sizes, if it is the same wherever none of them is 1."""
    return holds_from(2, formula)


def holds_from(least: int, formula: Any) -> bool | None:
    larger = {each: sympy.Dummy(integer=True, nonnegative=True) + least for each in formula.free_symbols}
    decided = formula.xreplace(larger)
    return bool(decided) if decided in (sympy.true, sympy.false) else None


def unless_it_is_one(formula: Any, example: Mapping[Any, Any]) -> bool | None:
    """The usual answer to whether a count, as of chunks, is 1, if only the example is so small that it is."""
    if not formula.is_Relational or not formula.free_symbols <= example.keys():
        return None
    counts = [count for count, limit in (formula.args, formula.args[::-1]) if limit in (1, 2)]
    # A question about strides has the count as a factor.
    quotients = [each for each in formula.atoms(sympy.Function) if type(each).__name__ == _QUOTIENT]
    for count in counts + quotients * (len(quotients) == 1):
        if count.is_Atom or not count.is_integer or count.xreplace(example) != 1:
            continue
        cases = [formula.xreplace({count: sympy.Integer(each)}) for each in (1, 2, 3)]
        if any(case.free_symbols & count.free_symbols for case in cases):
            continue
        at_one, at_two, at_more = (bool(case.xreplace(example)) for case in cases)
        larger = {symbol: size * _MUCH_LARGER for symbol, size in example.items()}
        return at_two if at_one != at_two == at_more and count.xreplace(larger) > 1 else None
    return None


class Facts:
    def __init__(self, *, generalises: bool = True) -> None:
        """With `generalises`, torch's ops are not told of a count that is 1 only in the example."""
        self._generalises, self.has_generalised = generalises, False
        self._mode: Any = None
        self._env: Any = None
        self._path: list[Any] = []
        self._taken: set[Any] = set()
        """The conditions of the path. torch concludes nothing from one with an `or`."""
        self._outer: list[set[Any]] = []
        self.inside_op = False
        """Whether one of torch's ops is running, whose questions only concern the shape of its result."""
        self.read_from_data: set[Any] = set()
        """Numbers that stay what the data says, though torch takes two sizes that broadcast for equal."""
        self.special_at_one: set[Any] = set()
        """The sizes for which a library's branch on a size of 1 is recorded like any other."""
        self._abbreviations: dict[Any, Any] = {}
        """For each symbol that stands for a formula, that formula."""
        self.assumed: Guards = {}
        """Conditions that hold in the example, and whose other side verification should try."""

    @contextlib.contextmanager
    def in_charge(self, fake_mode: Any) -> Iterator[None]:
        self._mode, self._env = fake_mode, fake_mode.shape_env
        with private.overriding(self._env, evaluate=self._evaluate, replace=self._replace):
            yield

    def symbols(self) -> set[Any]:
        return set(self._env.var_to_range)

    def limit(self, size: Any, least: int, most: int | None) -> None:
        if formula_of(size).is_Symbol:
            self._learn(formula_of(size >= least))
            self._learn(formula_of(size <= most) if most else sympy.true)

    def abbreviated(self, number: Any) -> Any:
        """`number`, under a symbol of its own if it is rounded from a ratio of sizes, as a resized image's side is.

        torch can conclude nothing from such a formula, and each layer after it would take seconds to try.
        """
        if not isinstance(number, torch.SymInt) or not self._is_opaque(formula := formula_of(number)):
            return number
        short = torch.scalar_tensor(number, dtype=torch.int64).item()  # type: ignore[arg-type]
        self._abbreviations[formula_of(short)] = formula
        self.read_from_data.add(formula_of(short))
        if (lowest := self._env.bound_sympy(formula).lower).is_Integer:
            self._learn(formula_of(short >= int(lowest)))
        return short

    def _is_opaque(self, formula: Any) -> bool:
        if type(formula).__name__ not in _ROUNDINGS:
            return False
        ratios = (each for each in formula.atoms(sympy.Function) if type(each).__name__ in _RATIOS)
        return any(each.args[1].free_symbols for each in ratios) or bool(
            formula.free_symbols & self._abbreviations.keys()
        )

    def decided(self, condition: Any) -> bool | None:
        """The value of `condition`, if it follows from the facts."""
        if (formula := formula_of(condition)) in self._taken or ~formula in self._taken:
            return formula in self._taken
        known = private.decided(self._env, formula)
        return None if known is None else bool(known)

    def unless_one(self, condition: Any) -> bool | None:
        formula = formula_of(condition)
        return holds_from_two(formula) if self._is_of_inputs(formula) else None

    def unless_empty(self, condition: Any) -> bool | None:
        """The value of a condition on counts that depend on data, if it is the same wherever none of them is 0."""
        formula, ranges = formula_of(condition), self._env.var_to_range
        if self._is_of_inputs(formula) or not all(each.is_integer for each in formula.free_symbols):
            return None
        is_on_counts = all(ranges[each].lower >= 0 and ranges[each].upper > 1 for each in formula.free_symbols)
        return holds_from(1, formula) if is_on_counts else None

    def doubt(self, condition: Any) -> None:
        formula = formula_of(condition)
        if self._is_of_inputs(formula):
            self._assume(formula if self._in_example(formula) else ~formula)

    def take(self, condition: Any) -> None:
        """Takes `condition` for true from here to the end of the region."""
        formula = formula_of(condition)
        self._taken.add(formula)
        if self._is_of_inputs(formula):
            self._path.append(formula)
            if (example := self._example_for(formula)) is None:
                return
            self._env.backed_var_to_val.update(example)
        self._learn(formula)

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        env, path, taken = self._env, self._path.copy(), self._taken.copy()
        tables = [env.var_to_range, env.backed_var_to_val]
        saved, axioms, divisible = [table.copy() for table in tables], env.axioms.copy(), env.divisible.copy()
        self._outer.append(self.symbols())
        self._mode.epoch += 1  # Or torch would reuse what it has read from a tensor that a loop changes.
        try:
            yield
        finally:
            self._outer.pop()
            self._path, self._taken, env.axioms, env.divisible = path, taken, axioms, divisible
            for table, contents in zip(tables, saved, strict=True):
                table.update(contents)
            private.forget_conclusions(env)
            # Or torch would reuse a size that was only computed in the region.
            env.fake_tensor_cache.clear()
            self._mode.epoch += 1

    def _is_of_inputs(self, formula: Any) -> bool:
        return bool(formula.free_symbols <= self._env.backed_var_to_val.keys())

    def _in_example(self, formula: Any, changes: dict[Any, Any] | None = None) -> bool:
        return bool(self._example_value(formula, changes))

    def _example_value(self, formula: Any, changes: dict[Any, Any] | None = None) -> Any:
        values = self._env.backed_var_to_val | (changes or {})
        for symbol in formula.free_symbols - values.keys():
            bounds, meaning = self._env.var_to_range[symbol], self._abbreviations.get(symbol)
            usual = _ORDINARY_SIZE if meaning is None else self._example_value(meaning, changes)
            values[symbol] = sympy.Integer(min(max(usual, bounds.lower), bounds.upper))
        return formula.xreplace(values)

    def _example_for(self, formula: Any) -> dict[Any, Any] | None:
        """Changes to the example's sizes that lead along the whole path."""
        symbols, present = sorted(formula.free_symbols, key=str), self._env.backed_var_to_val
        numbers = [*(present[each] for each in symbols), *sorted(map(abs, formula.atoms(sympy.Integer)))]
        sizes = [number + step for step in (0, 1, -1, 2, 3) for number in numbers]
        sizes += [sympy.Integer(size) for size in (*range(2, 65), *(2**power for power in range(7, 21)), 1)]
        groups = [[], *([each] for each in symbols), symbols]
        path = list(map(self._env.replace, self._path))  # A size that equals another then changes with it.
        for size, group in itertools.product(dict.fromkeys(sizes), groups):
            changes = dict.fromkeys(group, size)
            if all(size in self._env.var_to_range[each] for each in group):
                with contextlib.suppress(ArithmeticError):
                    if all(self._in_example(step, changes) for step in path):
                        return changes
        return None

    def _learn(self, formula: Any) -> None:
        for part in sympy.And.make_args(sympy.to_nnf(formula, simplify=False)):
            if private.decided(self._env, part) is None:
                private.learn(self._env, part)

    def _assume(self, formula: Any) -> None:
        condition = sympy.Or(*(~step for step in self._path), formula)
        self.assumed.setdefault(condition, INSIDE_AN_OP if self.inside_op else "")

    def _replace(self, original: Any, symbol: Any, *args: Any) -> None:
        """Tensors remember a replacement, so it cannot end with a region."""
        if symbol in self._env.replacements:  # torch is only shortening a chain of earlier ones.
            original(symbol, *args)
        elif symbol not in self.read_from_data and (not self._outer or symbol not in self._outer[-1]):
            original(symbol, *args)
            # torch would blame its own frame, or one of ours.
            if frame := users_frame():
                line = traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
                self._env.replacements_slocs[symbol] = private.SourceLocation(line, None)

    def _evaluate(self, original: Any, formula: Any, *args: Any, **kwargs: Any) -> Any:
        if (known := private.decided(self._env, formula)) is not None:
            return known
        of_inputs = self._is_of_inputs(formula)
        if not is_condition(formula):
            if of_inputs and (self._outer or not formula.is_Symbol):
                raise RefusalError(
                    "a step that needs a dynamic size as a plain number",
                    "leave that axis fixed, or compute this step with torch's ops",
                )
            return original(formula, *args, **kwargs)
        if not of_inputs and not self._is_about_shapes(formula):
            return original(formula, *args, **kwargs)
        if not self.inside_op and (frame := asker()) and is_models(file := frame.f_code.co_filename):
            is_shortcut = is_installed(file) and holds_from_two(formula) is not None
            if not is_shortcut and not is_check(file, frame.f_lineno):
                raise RefusalError("a branch on a dynamic size in this place", IN_PLAIN_SOURCE)
        if self._generalises and (usual := unless_it_is_one(formula, self._env.backed_var_to_val)) is not None:
            self.has_generalised = True
            self._assume(formula if usual else ~formula)
            return sympy.true if usual else sympy.false
        answer = self._in_example(formula)
        fact = formula if answer else ~formula
        self._assume(fact)
        # Other answers are guesses, which must not decide the model's own branches.
        if of_inputs and isinstance(fact, sympy.Eq):
            self._learn(fact)
        return sympy.true if answer else sympy.false

    def _is_about_shapes(self, formula: Any) -> bool:
        ranges = self._env.var_to_range
        if not all(each.is_integer and ranges[each].upper != 1 for each in formula.free_symbols):
            return False
        return self.inside_op or ((frame := asker()) is not None and frame.f_code.co_filename.startswith(_LAYERS))
