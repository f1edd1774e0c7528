"""The stage that edits a capture's ends."""

from __future__ import annotations

from onnxport._commands.ends.cutting import started_after
from onnxport._commands.ends.feeding import with_inputs_edited
from onnxport._commands.ends.options import Ends
from onnxport._model.capture import Capture
from onnxport._model.options import several
from onnxport._plugins.manager import Plugins


def edited(capture: Capture, plugins: Plugins, ends: Ends) -> Capture:
    capture = with_inputs_edited(capture, ends)
    if layers := several(ends.start_after):
        capture = started_after(capture, plugins.registry(capture.framework), layers)
    return capture
