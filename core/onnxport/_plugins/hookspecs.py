"""Every hook. Plugins implement them with `@onnxport.hookimpl` and register in the entry-point group `onnxport`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import typer

    from onnxport._model.arrays import Array
    from onnxport._model.capture import Capture
    from onnxport._model.contracts import Check, Component, Framework, Library, Pass, Probe, Reference, Runtime, Target
    from onnxport._model.findings import Finding
    from onnxport._model.translator import Translator

# A plugin states the version that it was written for as ONNXPORT_API. Every earlier version keeps working.
API_VERSION = 2

hookspec = pluggy.HookspecMarker("onnxport")
hookimpl = pluggy.HookimplMarker("onnxport")


@hookspec
def onnxport_frameworks() -> Iterable[Framework] | None:
    """The frameworks that this plugin can capture."""


@hookspec
def onnxport_libraries() -> Iterable[Library] | None:
    """The libraries whose models this plugin turns into bundles."""


@hookspec(firstresult=True)
def onnxport_capture(framework: str, model: Any, inputs: Any, options: Any, structure_only: bool) -> Capture | None:
    """The graph of `model`, if `framework` is this plugin's. `options` is an instance of `Framework.options`.

    If `structure_only`, the model is only inspected, and may lack its weights.
    """


@hookspec(firstresult=True)
def onnxport_outline(framework: str, model: Any, inputs: Any, options: Any) -> Capture | None:
    """A capture with no nodes, of a model that `onnxport_capture` refused: its inputs, and its outputs' names.

    That is enough for `onnxport_reference`, and so to compare the model with a file.
    """


@hookspec
def onnxport_translators(framework: str) -> Iterable[Translator] | None:
    """Translators for the ops of `framework`."""


@hookspec(firstresult=True)
def onnxport_reference(capture: Capture) -> Reference | None:
    """The original model, ready to run, if `capture` is this plugin's."""


@hookspec
def onnxport_runtimes() -> Iterable[Runtime] | None:
    """Ways to run an ONNX file."""


@hookspec
def onnxport_targets(version: str | None, device: str) -> Iterable[Target] | None:
    """Places to deploy to. `version` is what follows the @ in `--target`; leave out those that do not have it.

    `device` is what follows the colon. Unless a target states that device, its runtime is asked for it.
    """


@hookspec
def onnxport_probes(capture: Capture, example: Mapping[str, Array], seed: int) -> Iterable[Probe] | None:
    """Further inputs to try. `example` is a set that the model accepts."""


@hookspec
def onnxport_judge(
    inputs: Mapping[str, Array], expected: Mapping[str, Array], actual: Mapping[str, Array]
) -> Iterable[Finding] | None:
    """Findings on one probe. They replace the comparison value by value, for the outputs that they name."""


@hookspec
def onnxport_checks() -> Iterable[Check] | None:
    """Tests that every verified file must pass."""


@hookspec
def onnxport_passes() -> Iterable[Pass] | None:
    """Rewrites of the ONNX model."""


@hookspec
def onnxport_components() -> Iterable[Component] | None:
    """What the plugin needs, found or missing."""


@hookspec
def onnxport_commands(app: typer.Typer) -> None:
    """Adds commands to the command line."""
