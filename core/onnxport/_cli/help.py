"""Plain help. Boxes cut long words short, and importing what draws them would double the time of `--help`."""

import functools
import re
from typing import Any

from typer.core import TyperGroup

# How typer shows the type of a parameter that has no metavar.
_TYPE = re.compile(r" <(?:list\[)?([^>\]]+)\]?>")
_WORDS = {"path": "PATH", "int": "INTEGER", "float": "NUMBER", "str": "TEXT"}


class Commands(TyperGroup):
    """The root. It sees to the help of every command below it, a plugin's included."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _tidy(self)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = args[0]
        if name not in self.commands and not ctx.resilient_parsing:
            groups = [group for group, each in self.commands.items() if name in getattr(each, "commands", ())]
            if groups:
                choices = "".join(f"\n  {ctx.command_path} {group} {name}" for group in groups)
                ctx.fail(f"No such command {name!r}. Did you mean one of these?{choices}")
        return super().resolve_command(ctx, args)


def _tidy(command: Any) -> None:
    command.format_options = functools.partial(_format_options, command)
    for each in getattr(command, "commands", {}).values():
        # Without a short help, the first sentence is cut to fit one line.
        each.short_help = each.short_help or re.split(r"(?<=\.)\s|\n\n", each.help or "")[0]
        _tidy(each)


def _format_options(command: Any, ctx: Any, formatter: Any) -> None:
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for parameter in command.get_params(ctx):
        if record := parameter.get_help_record(ctx):
            is_argument = parameter.param_type_name == "argument"
            title = getattr(parameter, "rich_help_panel", None) or ("Arguments" if is_argument else "Options")
            name = _TYPE.sub("" if is_argument else _metavar, record[0])
            sections.setdefault(title, []).append((name, record[1]))
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
    if isinstance(command, TyperGroup):
        command.format_commands(ctx, formatter)


def _metavar(shown: re.Match[str]) -> str:
    return f" {_WORDS.get(shown[1].lower().removesuffix(' range'), shown[1])}"
