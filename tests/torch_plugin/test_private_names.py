"""torch's private names are all in one file, which says clearly when one is gone."""

import ast
import re
import runpy
from pathlib import Path

import pytest
import torch

import onnxport
import onnxport_torch
from onnxport_torch._base import private

NAMED_TUPLES = {"_fields", "_replace", "_asdict"}


def is_private(name):
    return re.fullmatch(r"_[A-Za-z]\w*", name) is not None


def own_names(tree):
    """The methods and attributes that a file defines."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def names_used(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = [*filter(None, (getattr(node, "module", None) or "").split(".")), *alias.name.split(".")]
                yield from path if path[0] == "torch" else ()
        elif isinstance(node, ast.Call) and re.search(r"(get|set|has)attr$|\.object$", ast.unparse(node.func)):
            yield from (str(each.value) for each in node.args[1:2] if isinstance(each, ast.Constant))


def foreign_private_names(code):
    tree = ast.parse(code)
    return set(filter(is_private, names_used(tree))) - set(own_names(tree)) - NAMED_TUPLES


@pytest.mark.parametrize(
    "code",
    ["import torch._C", "from torch.utils import _pytree", "op._schema", "self._modules", "getattr(m, '_orig_mod')"],
)
def test_the_search_finds_a_private_name(code):
    assert foreign_private_names(code)


def test_no_other_file_uses_a_private_name():
    files = set(Path(onnxport_torch.__file__).parent.rglob("*.py")) - {Path(private.__file__)}
    found = {str(file): foreign_private_names(file.read_text()) for file in files}
    assert {file: names for file, names in found.items() if names} == {}


def test_a_missing_name_is_a_clear_error(monkeypatch):
    monkeypatch.delattr(torch._ops, "HigherOrderOperator")
    with pytest.raises(onnxport.PluginError) as caught:
        runpy.run_path(private.__file__)
    for part in ("torch._ops.HigherOrderOperator", torch.__version__, "pip install 'torch=="):
        assert part in str(caught.value)


def test_a_missing_attribute_is_a_clear_error():
    with pytest.raises(onnxport.PluginError, match=r"has no 'OpOverload\._schema'.*upgrade onnxport"):
        private.schema_of(object())
