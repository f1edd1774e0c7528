"""Rewrites expressions so that each question, call and look-up in them goes through `Expressions`."""

from __future__ import annotations

import ast
import copy
from typing import Any

from onnxport_torch._flow.places.source import Definition

HELPER = "<expressions>"
"""The variable that holds the `Expressions` of a call."""


def _helper(method: str, node: ast.expr, *arguments: ast.expr) -> ast.expr:
    place = ast.Constant((node.lineno, node.col_offset))  # type: ignore[arg-type]
    function = ast.Attribute(ast.Name(HELPER, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, [place, *arguments], []), node)


def _later(body: ast.expr, *names: str) -> ast.expr:
    parameters = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(parameters, body), body)


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, first_parameter: str | None) -> None:
        self._first_parameter = first_parameter

    def condition(self, node: ast.expr) -> ast.expr:
        """`node` where only its truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._logic(node, list(map(self.condition, node.values)))
        return _helper("truth", node, self.visit(node))

    def _logic(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        result = operands[-1]
        for operand in reversed(operands[:-1]):
            result = _helper("logic", node, ast.Constant(isinstance(node.op, ast.And)), operand, _later(result))
        return result

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node  # It gets its turn when it is called.

    def visit_Match(self, node: ast.Match) -> ast.AST:
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        has_variables = any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))
        return node if has_variables else self.generic_visit(node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        """It may end up in one of our lambdas, where Python would assign a variable of that lambda."""
        return _helper("assignment", node, ast.Constant(node.target.id), self.visit(node.value))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and isinstance(node.left, ast.Constant):
            return _helper("power", node, node.left, node.right)
        is_repetition = isinstance(node.op, ast.Mult) and isinstance(node.left, ast.List | ast.Tuple)
        return _helper("repetition", node, node.left, node.right) if is_repetition else node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        call = node.value
        is_plain = not any(isinstance(each, ast.NamedExpr) for each in ast.walk(call))
        if not isinstance(call, ast.Call) or not _is_dotted(call.func) or not is_plain:
            return self.generic_visit(node)
        is_message = _helper("is_message", call, copy.deepcopy(call.func))
        node.value = ast.copy_location(ast.BoolOp(ast.Or(), [is_message, self.visit(call)]), call)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(ast.copy_location(plain, node))

    def visit_Assign(self, node: ast.Assign | ast.Return) -> Any:
        """A choice of the whole value becomes a statement, whose sides can be joined later than an expression's."""
        if not isinstance(choice := node.value, ast.IfExp):
            return self.generic_visit(node)
        then, otherwise = copy.deepcopy(node), copy.deepcopy(node)
        then.value, otherwise.value = choice.body, choice.orelse
        return self.visit(ast.copy_location(ast.If(choice.test, [then], [otherwise]), choice))

    visit_Return = visit_Assign

    def visit_If(self, node: ast.If | ast.While) -> ast.AST:
        test, node.test = self.condition(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_While = visit_If

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        error = ast.Call(ast.Name("AssertionError", ast.Load()), [node.msg] if node.msg else [], [])
        failure = ast.copy_location(ast.Raise(ast.copy_location(error, node)), node)
        return ast.copy_location(ast.If(_helper("negation", node.test, self.condition(node.test)), [failure], []), node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        sides = (_later(self.visit(side)) for side in (node.body, node.orelse))
        return _helper("choice", node, self.condition(node.test), *sides)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._logic(node, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _helper("negation", node, self.condition(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return self._chain(node)
        self.generic_visit(node)
        (operator,), (right,) = node.ops, node.comparators
        if isinstance(operator, ast.In | ast.NotIn):
            result = _helper("membership", node, node.left, right)
        elif isinstance(operator, ast.Is | ast.IsNot) and isinstance(right, ast.Constant):
            result = _helper("identity", node, node.left, right)
        elif isinstance(operator, ast.Eq | ast.NotEq):
            return _helper("equality", node, ast.Constant(isinstance(operator, ast.Eq)), node.left, right)
        else:
            return node
        return _helper("negation", node, result) if isinstance(operator, ast.NotIn | ast.IsNot) else result

    def _chain(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` as `(lambda left, middle: left < middle and middle < c)(a, b)`."""
        left, middle = (ast.Name(name, ast.Load()) for name in ("<left>", "<middle>"))
        pair = [ast.Compare(left, node.ops[:1], [middle]), ast.Compare(middle, node.ops[1:], node.comparators[1:])]
        both = ast.copy_location(ast.BoolOp(ast.And(), [ast.copy_location(each, node) for each in pair]), node)
        operands = [self.visit(node.left), self.visit(node.comparators[0])]
        return ast.copy_location(ast.Call(_later(self.visit(both), left.id, middle.id), operands, []), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._first_parameter:
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", self._first_parameter)]
            return node
        self.generic_visit(node)
        node.func = _helper("callee", node.func, node.func)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """A name with one number in it, such as `f"expert_{index}"`."""
        fields = [each for each in node.values if isinstance(each, ast.FormattedValue)]
        if len(fields) != 1 or fields[0].conversion != -1 or fields[0].format_spec:
            return node
        position = node.values.index(fields[0])
        before, after = (ast.JoinedStr(part) for part in (node.values[:position], node.values[position + 1 :]))
        return _helper("text", node, before, self.visit(fields[0].value), after)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        method = "readable" if isinstance(node.ctx, ast.Load) else "writable"
        node.value = _helper(method, node, node.value)
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        is_filtered = isinstance(node, ast.ListComp) and bool(tests := node.generators[-1].ifs)
        if is_filtered:
            node.generators[-1].ifs = []
            test = self.condition(ast.copy_location(ast.BoolOp(ast.And(), tests), tests[0]))
        self.generic_visit(node)
        items, node.generators[0].iter = node.generators[0].iter, ast.Name("<items>", ast.Load())
        result: ast.expr = node
        if is_filtered:
            candidates = ast.GeneratorExp(ast.Tuple([test, _later(node.elt)], ast.Load()), node.generators)
            result = _helper("selection", node, ast.copy_location(candidates, node))
        return _helper("comprehension", node, items, _later(result, "<items>"))

    visit_GeneratorExp = visit_ListComp


def statements_of(definition: Definition) -> list[ast.stmt]:
    """The rewritten body, which ends in a `return`."""
    definition = copy.deepcopy(definition)
    body = definition.body if isinstance(definition.body, list) else []
    result = None if isinstance(definition.body, list) else definition.body
    body.append(ast.copy_location(ast.Return(result), result or body[-1]))
    parameters = [*definition.args.posonlyargs, *definition.args.args]
    rewriter = _Rewriter(parameters[0].arg if parameters else None)
    return [ast.fix_missing_locations(rewriter.visit(statement)) for statement in body]
