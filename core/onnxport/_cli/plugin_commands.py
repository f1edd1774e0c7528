"""Commands about the installation and its plugins."""

import dataclasses
import json
import platform
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onnxport._cli import options as flags
from onnxport._cli.terminal import say, working
from onnxport._model.contracts import Component
from onnxport._model.errors import OnnxportError
from onnxport._plugins.manager import Plugins
from onnxport._report.printable import printable

app = typer.Typer()

_LISTED = {
    "frameworks": "framework",
    "libraries": "library",
    "runtimes": "runtime",
    "targets": "target",
    "checks": "check",
    "passes": "pass",
}
# These need a model to be called on.
_NAMED = {"probes": "probes", "judge": "a judge"}


def _things(plugins: Plugins) -> Iterator[tuple[str, str]]:
    """All but translators: each plugin's name, with one thing that it provides."""
    for hook, kind in _LISTED.items():
        arguments = {"version": None, "device": "cpu"} if hook == "targets" else {}
        for plugin, thing in plugins.provided(f"onnxport_{hook}", **arguments):
            yield plugin, f"{'lossy pass' if kind == 'pass' and thing.lossy else kind} {thing.name}"
    for name, caller in vars(plugins.hook).items():
        for each in caller.get_hookimpls():
            if each.wrapper or each.hookwrapper:
                yield each.plugin_name, f"a wrapper of {name}"
            elif text := _NAMED.get(name.removeprefix("onnxport_")):
                yield each.plugin_name, text


def _describe(plugins: Plugins) -> list[dict[str, Any]]:
    provides = defaultdict[str, list[str]](list, {name: [] for name in sorted({*plugins.origins, *plugins.broken})})
    overrides = defaultdict[str, list[str]](list)
    for plugin, thing in dict.fromkeys(_things(plugins)):
        provides[plugin].append(thing)
    for framework in plugins.frameworks():
        try:
            registry = plugins.registry(framework)
        except OnnxportError as error:
            provides[framework].append(f"no translators: {error}")
            continue
        counts = Counter(entry.plugin for entry in registry.entries.values() if not entry.translator.refusal)
        for plugin, count in counts.items():
            provides[plugin].append(f"translators for {count} {framework} ops")
        for op, earlier in registry.overridden.items():
            overrides[registry.entries[op].plugin].append(f"{op} from {earlier.plugin}")
    origins = {
        name: f"{package.name} {package.version}" if package else "given for this run"
        for name, package in plugins.origins.items()
    }
    return [
        {"name": name, "from": origins.get(name), "broken": plugins.broken.get(name)}
        | {"provides": provided, "overrides": overrides[name]}
        for name, provided in provides.items()
    ]


@app.callback(invoke_without_command=True)
def list_plugins(context: typer.Context, plugin: flags.PluginFiles = None, as_json: flags.AsJson = False) -> None:
    """Show what each plugin provides and overrides."""
    if context.invoked_subcommand:
        return
    with working(as_json=as_json, on_models=False):
        rows = _describe(Plugins(plugin or ()))
    lines = []
    for row in rows:
        origin = f" ({row['from']})" if row["from"] else ""
        lines.append(f"{row['name']} is broken: {row['broken']}" if row["broken"] else row["name"] + origin)
        lines += [*(f"  {thing}" for thing in row["provides"]), *(f"  overrides {op}" for op in row["overrides"])]
    say(json.dumps(rows, indent=2) if as_json else printable("\n".join(lines)))


@app.command()
def new(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The plugin's name. The package is onnxport_NAME.")],
    kind: Annotated[Literal["op", "framework"], typer.Option(help="What the plugin adds.")] = "op",
    folder: Annotated[Path | None, typer.Option(help="Where to write it.", show_default="onnxport-NAME")] = None,
) -> None:
    """Write a working plugin package, with tests, to start from."""
    with working(on_models=False):
        from onnxport._commands.scaffold import write_package

        # A framework's name becomes a command.
        commands = getattr(context.find_root().command, "commands", ()) if kind == "framework" else ()
        written = write_package(name, kind, folder, taken=[*Plugins().origins, *commands])
    say(printable(f"Wrote {written}. In it, run: pip install -e '.[test]' && pytest"))


def doctor(as_json: flags.AsJson = False) -> None:
    """Say what is installed and what is missing."""
    with working(as_json=as_json, on_models=False):
        plugins = Plugins()
        components = [Component("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")]
        components += [component for _, component in plugins.provided("onnxport_components")]
        components += [
            Component(f"plugin {name}", None, f"it is broken: {why}") for name, why in plugins.broken.items()
        ]
    if as_json:
        say(json.dumps(list(map(dataclasses.asdict, components)), indent=2))
    for each in () if as_json else components:
        say(printable(f"{'ok' if each.found else 'missing':<9}{each.name:<24}{each.found or each.remedy}"))
