"""Commands about the installed plugins."""

import json

import typer

from onnxport._cli import options as flags
from onnxport._cli.terminal import console, working
from onnxport._plugins import Plugins
from onnxport._summary import printable

app = typer.Typer()


@app.callback(invoke_without_command=True)
def list_plugins(context: typer.Context, plugin: flags.PluginFiles = None, as_json: flags.AsJson = False) -> None:
    """List the plugins and the hooks that each implements."""
    if context.invoked_subcommand:
        return
    with working(as_json=as_json):
        plugins = Plugins(plugin or ())
    rows = []
    for name in sorted(plugins.origins.keys() | plugins.broken.keys()):
        callers = plugins.manager.get_hookcallers(plugins.manager.get_plugin(name)) if name in plugins.origins else None
        hooks = sorted(caller.name.removeprefix("onnxport_") for caller in callers or ())
        rows.append(
            {"name": name, "from": plugins.origins.get(name), "hooks": hooks, "broken": plugins.broken.get(name)}
        )
        if not as_json:
            detail = f"broken: {plugins.broken[name]}" if name in plugins.broken else ", ".join(hooks)
            console().print(printable(f"{name:<12}{plugins.origins.get(name, ''):<20}{detail}"))
    if as_json:
        print(json.dumps(rows, indent=2))
