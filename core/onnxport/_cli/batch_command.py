"""The command for a whole model store."""

from pathlib import Path
from typing import Annotated

import typer

from onnxport._cli import options as flags
from onnxport._cli.terminal import say, working


def batch(
    source: Annotated[Path, typer.Argument(help="A folder of checkpoints, searched to any depth, or a TOML manifest.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the models, batch.json and batch.xml.")],
    inputs: flags.Inputs = None,
    opset: flags.Opset = None,
    target: flags.Target = None,
    target_python: flags.TargetPython = None,
    quantize: flags.Quantize = None,
    budget: flags.Budget = None,
    verify: Annotated[bool | None, typer.Option(help="Compare each with its original.", show_default="verify")] = None,
    strict: flags.Strict = None,
    plugin: flags.PluginFiles = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Local processes.", show_default="cores")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.1, max=1e6, help="Seconds that one model may take.")] = 1800,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Also export what is unchanged.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Export many models. One that fails does not stop the rest, and a rerun skips what is done."""
    with working(as_json=as_json, interrupted="interrupted; run it again to go on", on_models=False):
        from onnxport._commands.batch.outcome import to_json, to_table
        from onnxport._commands.batch.plan import plan
        from onnxport._commands.batch.run import run_batch

        files = [str(file.absolute()) for file in plugin] if plugin else None
        options = flags.given(inputs=inputs, opset=opset, verify=verify, strict=strict, plugins=files)
        options |= flags.given(quantize=quantize, budget=budget, target=target, target_python=target_python)
        tasks = plan(source, out, options)
        outcomes = run_batch(tasks, out, jobs=jobs, timeout=timeout, scheduler=scheduler, force=force)
    say(to_json(outcomes) if as_json else to_table(outcomes))
    raise typer.Exit(min((each.exit_code for each in outcomes if each.exit_code), default=0))
