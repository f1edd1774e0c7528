"""From a user's model to its capture and its reference."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onnxport._commands.ends.options import Ends
from onnxport._commands.stages.settings import Settings, split_options
from onnxport._model.capture import Capture
from onnxport._model.contracts import Framework, Reference
from onnxport._model.edits import Edited
from onnxport._model.errors import InputError, PluginError, UnsupportedError
from onnxport._model.memory import paused_garbage_collection
from onnxport._plugins.manager import Plugins, framework_options
from onnxport._report.errors import NotVerifiedError
from onnxport._verify.probes.data import is_unnamed
from onnxport._verify.sides.original import Original
from onnxport._verify.sides.prepared import Prepared

logger = logging.getLogger("onnxport")


def read_ends(options: Mapping[str, Any], framework: Framework | None) -> tuple[Ends, dict[str, Any]]:
    """The edits among `options`, and the other options."""
    taken, rest = split_options(options, Ends, framework)
    return Ends(**taken), rest


def inputs_implied_by(settings: Settings, ends: Ends | None = None) -> Any:
    """The model's inputs, as far as the user's data or recording shows them."""
    if ends is not None and ends.asked:  # They show what the file takes.
        return None
    if recording := settings.recording:
        arrays = recording.observations[0].inputs
        return {name: (recording.shapes.get(name, each.shape), each.dtype) for name, each in arrays.items()}
    if not settings.data:
        return None
    # Arrays that were made without a thought for dtypes are float64; the model's own dtype is meant.
    specs = {name: array.shape if array.dtype.name == "float64" else array for name, array in settings.data[0].items()}
    return list(specs.values()) if is_unnamed(settings.data[0]) else specs


@paused_garbage_collection()
def capture_model(
    plugins: Plugins,
    framework: Framework,
    model: Any,
    inputs: Any,
    options: Mapping[str, Any],
    implied: Any = None,
    *,
    structure_only: bool = False,
) -> Capture:
    """Where the user describes no inputs, the model's own word goes first, and then `implied`."""
    logger.info("Reading the model")
    hook = functools.partial(plugins.hook.onnxport_capture, structure_only=structure_only)
    if (capture := _ask(hook, framework, model, inputs, options, implied)) is None:
        raise PluginError(f"no plugin captures models of the framework '{framework.name}'")
    return capture


def capture_or_outline(
    plugins: Plugins, framework: Framework, model: Any, inputs: Any, options: Mapping[str, Any], implied: Any = None
) -> Capture:
    """A model that cannot be captured can still be run, and so be compared."""
    try:
        return capture_model(plugins, framework, model, inputs, options, implied)
    except (UnsupportedError, InputError) as refusal:
        if (outline := _ask(plugins.hook.onnxport_outline, framework, model, inputs, options, implied)) is None:
            raise
        reason = str(refusal).splitlines()[0]
        outline.notes.append(f"the model was run without a capture, so no layers were compared ({reason})")
        return outline


def _ask(
    hook: Callable[..., Capture | None],
    framework: Framework,
    model: Any,
    inputs: Any,
    options: Mapping[str, Any],
    implied: Any,
) -> Capture | None:
    ask = functools.partial(hook, framework=framework.name, model=model, options=framework_options(framework, options))
    try:
        return ask(inputs=inputs)
    except InputError:
        if inputs is not None or not implied:
            raise
        return ask(inputs=implied)


@contextlib.contextmanager
def started_reference(plugins: Plugins, capture: Capture, *, needed: bool = True) -> Iterator[Callable[[], Reference]]:
    """Starts the reference early, so that it loads while the export runs. A failure waits until it is asked for."""
    reference: Reference | None = None
    failure = NotVerifiedError(f"no plugin can run models of {capture.framework}")
    try:
        reference = _reference_of(plugins, capture) if needed else None
    except NotVerifiedError as error:
        failure = error

    def require() -> Reference:
        if reference is None:
            raise failure
        return reference

    try:
        yield require
    finally:
        if reference is not None:
            reference.close()


def _reference_of(plugins: Plugins, capture: Capture) -> Reference | None:
    reference: Reference | None
    if not isinstance(capture, Edited):
        reference = plugins.hook.onnxport_reference(capture=capture)
    elif (reference := _reference_of(plugins, capture.base)) and capture.prepare:
        reference = Prepared(Original(reference), capture.prepare)
    return reference
