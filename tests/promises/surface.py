"""Describes the public surface of the onnxport that runs, as plain data, and finds where it breaks an earlier one."""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path
from unittest import mock

import pluggy
import pytest

import onnxport
import onnxport.plugin
from tests.promises.running import DIGITS, EVERY_HOOK, command_line, load

MODULES = """
    onnxport onnxport.plugin onnxport.functions onnxport.testing onnxport_mxnet onnxport_mxnet.backend onnxport_thinc
    onnxport_torch
""".split()  # noqa: SIM905
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def parameters(function):
    """For each one: its name, its kind, and its default as text, or None."""

    def text(default):
        if default is inspect.Parameter.empty:
            return None
        return repr(default) if isinstance(default, int | float | str | tuple | None) else "an object"

    return [[each.name, each.kind.name, text(each.default)] for each in inspect.signature(function).parameters.values()]


def members(cls):
    """Each public one that onnxport defines, with its parameters if it is a method."""
    found = {field.name: None for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
    for owner in cls.__mro__:
        if owner.__module__.startswith("onnxport"):
            for name, member in vars(owner).items():
                is_operator = name.startswith("__") and inspect.isfunction(member) and is_written(member)
                if name not in found and (is_operator or not name.startswith("_")):
                    # Only pytest calls the conformance kit's tests.
                    is_method = inspect.isroutine(member) and callable(getattr(cls, name)) and name[:5] != "test_"
                    found[name] = parameters(getattr(cls, name)) if is_method else None
    return {name: each for name, each in found.items() if not name.startswith("_") or name.endswith("__")}


def is_written(method):
    """Whether it is an operator of onnxport's own, and not a part of making an object."""
    ours = method.__module__.startswith("onnxport") and not method.__code__.co_filename.startswith("<")
    return ours and method.__name__ not in ("__init__", "__post_init__", "__repr__")


def describe(thing):
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        return {"parameters": parameters(thing)}
    if not inspect.isclass(thing):
        return {}
    bases = [base for base in thing.__mro__[1:] if is_promised(base, thing)]
    described = {"bases": [base.__name__ for base in bases], "members": members(thing)}
    if inspect.isfunction(thing.__init__) and not getattr(thing, "_is_protocol", False):
        described["parameters"] = parameters(thing)
    if issubclass(thing, onnxport.OnnxportError):
        described["exit code"] = thing.exit_code
    return described


def is_promised(base, cls):
    """What another library's classes derive from is that library's affair."""
    if base.__module__.startswith("onnxport"):
        return base.__name__ in (*onnxport.__all__, *onnxport.plugin.__all__)
    return base.__module__ == "builtins" or (base in cls.__bases__ and base.__module__ not in ("typing", "abc"))


def names_of(module_name):
    module = importlib.import_module(module_name)
    return {name: describe(getattr(module, name)) for name in module.__all__}


def plugin_manager():
    """The one that an export makes."""
    add_hookspecs = pluggy.PluginManager.add_hookspecs
    with mock.patch.object(pluggy.PluginManager, "add_hookspecs", autospec=True, side_effect=add_hookspecs) as spy:
        onnxport.export(DIGITS, ["data:1,1,8,8"], verify=False)
    return spy.call_args.args[0]


def hooks():
    specs = {name: caller.spec for name, caller in vars(plugin_manager().hook).items()}
    return {
        name: {"takes": list(spec.argnames), "first result": spec.opts["firstresult"]} for name, spec in specs.items()
    }


def framework_options():
    frameworks = [each for some in plugin_manager().hook.onnxport_frameworks() for each in some]
    keywords = {each.name: parameters(each.options) for each in frameworks if each.name in ("mxnet", "torch")}
    return {
        name: {"parameters": [[keyword, "KEYWORD_ONLY", default] for keyword, _, default in options]}
        for name, options in keywords.items()
    }


def commands():
    return json.loads(command_line("list-commands", installed=[Path(__file__).with_name("command_lister.py")]))


def results():
    """The attributes of the objects that onnxport hands out, many of whose classes have no public name."""
    tiny, given = load(EVERY_HOOK), {}

    def export(translator, **options):
        plugins = [tiny, onnxport.translates("Relu", override=True)(translator)]
        return onnxport.export(tiny.PLAIN, plugins=plugins, **options)

    def error_of(translator):
        with pytest.raises(onnxport.OnnxportError) as raised:
            export(translator)
        return raised.value

    def watched(op, x):
        given.update({"op": op, "value": x})
        return op.Relu(x)

    def refused(op, x):
        raise onnxport.UnsupportedError("not here")

    program = export(watched)
    mismatch, unsupported = error_of(lambda op, x: op.Abs(x)), error_of(refused)
    report = mismatch.report
    given |= {"program": program, "gradient": program.gradient(), "mismatch": mismatch, "report": report}
    given |= {f"report.{rows}[]": getattr(report, rows)[0] for rows in ("inputs", "probes", "layers", "routes")}
    given |= {"report.probes[].outputs[]": program.report.probes[0].outputs[0], "report.diagnosis": report.diagnosis}
    given |= {"unsupported": unsupported, "unsupported.ops[]": unsupported.ops[0]}
    given["imported"] = onnxport.plugin.import_onnx(
        program.save("tiny.onnx"), ["x:1,4"], framework="mxnet", verify=False
    )
    return {
        name: {"members": {key: None for key in getattr(each, "__dict__", ()) if key[0] != "_"} | members(type(each))}
        for name, each in given.items()
    }


PARTS = {name: lambda name=name: names_of(name) for name in MODULES}
PARTS |= {"hooks": hooks, "framework options": framework_options, "commands": commands, "results": results}


def broken_parameters(old, new):
    """What makes a call fail, or mean something else, that was right for the parameters `old`."""
    by_name = {name: (position, kind, default) for position, (name, kind, default) in enumerate(new)}
    kept = set()
    for position, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            same = [index for index, each in enumerate(new) if each[1] == kind]
            if not same or (kind == "VAR_POSITIONAL" and same != [position]):
                yield f"*{name} is gone or has moved"
            continue
        if kind == "POSITIONAL_ONLY" and position < len(new):
            name = new[position][0]
        if name not in by_name:
            yield f"the parameter {name} is gone"
            continue
        kept.add(name)
        new_position, new_kind, new_default = by_name[name]
        if kind in POSITIONAL and (new_kind not in POSITIONAL or new_position != position):
            yield f"the parameter {name} is no longer at position {position}"
        if kind in BY_NAME and new_kind not in BY_NAME:
            yield f"the parameter {name} can no longer be named"
        if default not in (None, new_default):
            yield f"the default of {name} was {default}, and is {new_default}"
    for name, kind, default in new:
        if name not in kept and default is None and not kind.startswith("VAR_"):
            yield f"the new parameter {name} has no default"


def broken_members(old, new):
    for name, was in old.items():
        if name not in new or (was is not None and new[name] is None):
            yield f".{name} is gone"
        elif was is not None:
            yield from (f".{name}: {problem}" for problem in broken_parameters(was, new[name]))


def broken_flags(old, new):
    """Also for a command's arguments, by position."""
    for name, was in old.items():
        if (now := new.get(name)) is None:
            yield f"{name} is gone"
        elif (
            now["required"] > was["required"]
            or now["repeats"] < was["repeats"]
            or now["takes a value"] != was["takes a value"]
            or was["default"] not in (None, now["default"])
            or (now["choices"] and not (was["choices"] and set(was["choices"]) <= set(now["choices"])))
        ):
            yield f"{name} was {was}, and is {now}"
    yield from (f"{name} is new and required" for name, now in new.items() if name not in old and now["required"])


def broken_arguments(old, new):
    return broken_flags(*({f"argument {n}": each for n, each in enumerate(side, start=1)} for side in (old, new)))


def missing(old, new):
    return [f"{name} is missing" for name in old if name not in new]


def changed(old, new):
    return [f"it was {old}, and is {new}"] if old != new else []


RULES = {
    "parameters": broken_parameters,
    "members": broken_members,
    "flags": broken_flags,
    "arguments": broken_arguments,
    "bases": missing,
    "takes": missing,
    "exit code": changed,
    "first result": changed,
}


def breaks(old, new):
    """In words, all in the part `new` that a program written for the part `old` would trip over."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        for aspect, was in old[name].items():
            problems = RULES[aspect](was, new[name][aspect]) if aspect in new[name] else ["gone"]
            found += [f"{name}, {aspect}: {problem}" for problem in problems]
    return sorted(found)
