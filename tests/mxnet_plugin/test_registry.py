"""Holds the translators against what the real libraries register."""

import functools
import importlib
import inspect
import keyword
import math
import pkgutil
import re
import runpy
from collections import defaultdict
from pathlib import Path

import pytest

from onnxport import OnnxportError
from onnxport._plugins.manager import Plugins
from onnxport_mxnet._symbols.attributes import parse_attribute
from onnxport_mxnet._symbols.op_facts import canonical_name
from tests.mxnet_plugin import ops
from tests.mxnet_plugin.symbols import VERSIONS, registered_ops

_INPUT_TYPE = re.compile("NDArray|Symbol")
_DEFAULT = re.compile(r"optional, default='?(.*?)'?$")


@functools.cache
def translators():
    return {op: entry.translator for op, entry in Plugins().registry("mxnet").entries.items()}


def declared_attributes():
    """Yields (op, its translator, {attribute: [its declaration in each version]}) for each translated op."""
    declarations = defaultdict(lambda: defaultdict(list))
    for version in VERSIONS:
        for name, op in registered_ops(version).items():
            for attribute, declaration in op["arguments"].items() if name == op["name"] else ():
                if not _INPUT_TYPE.match(declaration):
                    declarations[name][attribute].append(declaration)
    for name, attributes in sorted(declarations.items()):
        if (translator := translators().get(name)) and not translator.refusal:
            yield name, translator, attributes


def parameter_for(translator, attribute):
    return translator.signature.parameters.get(attribute + "_" * keyword.iskeyword(attribute))


def assert_none(problem, items, separator=" "):
    if items:
        pytest.fail(f"{len(items)} {problem}:\n{separator.join(items)}", pytrace=False)


def same_value(ours, theirs):
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(same_value, ours, theirs))
    if isinstance(ours, int | float) and isinstance(theirs, float):
        # MXNet prints the float32 nearest to what its source says.
        return math.isclose(ours, theirs, rel_tol=1e-7) or (math.isnan(ours) and math.isnan(theirs))
    return ours == theirs


def states_default(parameter, text):
    # None stands for "not given" where MXNet writes that as nothing, or where its two versions disagree.
    if parameter.default is None and text in ("None", "[]", "()", ""):
        return True
    try:
        return same_value(parameter.default, parse_attribute(text, parameter.annotation))
    except OnnxportError:
        return False


@pytest.mark.parametrize("version", VERSIONS)
def test_every_op_has_a_translator_or_a_reason(version):
    missing = {canonical_name(name) for name in registered_ops(version)} - translators().keys()
    assert_none("ops have neither a translator nor a reason", sorted(missing))


def test_every_alias_leads_to_its_op():
    # MXNet 2 renamed some ops, so a name may stand for one of two.
    meanings = defaultdict(set)
    for version in VERSIONS:
        for name, op in registered_ops(version).items():
            meanings[name].add(op["name"])
    wrong = [name for name in meanings if canonical_name(name) not in meanings[name]]
    assert_none("aliases lead to another op than in MXNet", wrong)


def test_every_translated_name_exists_in_mxnet():
    known = {canonical_name(name) for version in VERSIONS for name in registered_ops(version)}
    known.add("CuDNNBatchNorm")  # Only builds with cuDNN register it.
    known.add("WarpCTC")  # Only builds with the warp-ctc plugin do.
    unknown = [op for op in translators() if canonical_name(op.partition(".")[0]) not in known]
    assert_none("translated ops are not registered in MXNet", unknown)


def test_every_attribute_is_taken_or_ignored():
    problems = []
    for op, translator, attributes in declared_attributes():
        kinds = {parameter.kind for parameter in translator.signature.parameters.values()}
        handled = {*translator.ignores, *(attributes if inspect.Parameter.VAR_KEYWORD in kinds else ())}
        if left := [name for name in attributes if name not in handled and not parameter_for(translator, name)]:
            problems.append(f"{op}({', '.join(left)})")
    assert_none("translators neither take nor ignore these attributes", problems, "\n")


def test_defaults_are_those_of_mxnet():
    problems = []
    for op, translator, attributes in declared_attributes():
        for name, declarations in attributes.items():
            parameter = parameter_for(translator, name)
            defaults = {match[1] for match in map(_DEFAULT.search, declarations) if match}
            if not parameter or not defaults or (len(defaults) > 1 and parameter.default is None):
                continue
            if not any(states_default(parameter, text) for text in defaults):
                ours = "no default" if parameter.default is parameter.empty else repr(parameter.default)
                problems.append(f"{op}.{name}: {ours}, but MXNet has {' or '.join(sorted(defaults))}")
    assert_none("defaults differ", problems, "\n")


def test_every_translated_op_has_a_case():
    modules = [importlib.import_module(f"{ops.__name__}.{info.name}") for info in pkgutil.iter_modules(ops.__path__)]
    tested = {canonical_name(op) for module in modules for case in getattr(module, "CASES", ()) for op in case.ops}
    translated = {canonical_name(op) for op, translator in translators().items() if not translator.refusal}
    tested.add("WarpCTC")  # MXNet runs it only as an equal graph, which has tests of its own.
    assert_none("translated ops are in no CASES list", sorted(op for op in translated - tested if "." not in op))


def test_the_page_of_ops_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "mxnet_ops_page.py"))
    if script["PAGE"].read_text("utf-8") != script["page"]():
        pytest.fail("docs/mxnet-ops.md is stale; run python scripts/mxnet_ops_page.py", pytrace=False)
