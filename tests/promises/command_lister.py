"""A plugin whose command prints all commands with their arguments and flags, as JSON."""

import json

import typer

from onnxport import hookimpl


def describe(parameter):
    default = parameter.default
    return {
        "required": parameter.required,
        "repeats": parameter.multiple or parameter.nargs == -1,
        "takes a value": not getattr(parameter, "is_flag", False),
        "choices": sorted(str(getattr(each, "value", each)) for each in parameter.type_descriptor.choices or ()),
        "default": default if isinstance(default, int | float | str) and default is not False else None,
    }


def walk(words, command, context):
    arguments = [describe(each) for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.get_params(context) if each.param_type_name == "option"]
    flags = {flag: describe(each) for each in options for flag in (*each.opts, *each.secondary_opts)}
    yield " ".join(words), {"arguments": arguments, "flags": flags}
    for name in command.list_commands(context) if hasattr(command, "list_commands") else ():
        if name != context.info_name:
            yield from walk([*words, name], command.get_command(context, name), context)


@hookimpl
def onnxport_commands(app):
    @app.command()
    def list_commands(context: typer.Context):
        print(json.dumps(dict(walk(["onnxport"], context.find_root().command, context))))
