"""Commands about the installation and its plugins."""

import dataclasses
import json
import platform
from collections import Counter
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


def _describe(plugins: Plugins) -> list[dict[str, Any]]:
    provides: dict[str, list[str]] = {name: [] for name in sorted(plugins.origins.keys() | plugins.broken.keys())}
    overrides: dict[str, list[str]] = {name: [] for name in provides}
    for kind, hook in {"framework": "frameworks", "runtime": "runtimes", "check": "checks", "pass": "passes"}.items():
        for plugin, name in dict.fromkeys(
            (plugin, thing.name) for plugin, thing in plugins.provided(f"onnxport_{hook}")
        ):
            provides[plugin].append(f"{kind} {name}")
    for framework in plugins.frameworks():
        try:
            registry = plugins.registry(framework)
        except OnnxportError as error:
            provides.setdefault(framework, []).append(f"no translators: {error}")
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
        | {"provides": provided, "overrides": overrides.get(name, [])}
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
        lines.append(f"{row['name']} is broken: {row['broken']}" if row["broken"] else f"{row['name']} ({row['from']})")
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
