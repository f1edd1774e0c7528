"""One bad layer as a model of its own, with a recording of what it should give."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import onnx_ir as ir

from onnxport._io.files import StrPath, writing
from onnxport._io.publishing import saving
from onnxport._io.recordings import load_recording, save_recording
from onnxport._model.arrays import Array
from onnxport._model.errors import InputError
from onnxport._model.recording import Observation, Recording

REPRODUCER_MODEL, REPRODUCER_RECORDING = "model.onnx", "expected.npz"
_LAYER_LABEL = "layer "


def check_reproducer(folder: Path, used: Iterable[StrPath]) -> None:
    """Raises if a reproducer in `folder` would replace one of the `used` paths, or anything but an earlier one."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"'{folder}' is not a folder; give --reproducer a folder of its own")
    model, recording = folder / REPRODUCER_MODEL, folder / REPRODUCER_RECORDING
    taken = {Path(path).resolve() for path in used}
    for file in (folder, model, recording):
        if file.resolve() in taken or (file != folder and file.exists() and not _is_reproducer(folder)):
            raise InputError(f"a reproducer would replace '{file}'; give --reproducer a folder of its own")


def _is_reproducer(folder: Path) -> bool:
    try:
        return load_recording(folder / REPRODUCER_RECORDING).observations[0].label.startswith(_LAYER_LABEL)
    except InputError:
        return False


def write_reproducer(
    folder: Path, model: ir.Model, layer: str, feeds: dict[str, Array], expected: Array, whole: Recording
) -> None:
    """`model` computes the one layer, and gets the shapes of `feeds`."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for value in model.graph.inputs:
        value.shape = ir.Shape(feeds[str(value.name)].shape)
    (output,) = model.graph.outputs
    if output.dtype is None:
        output.dtype = ir.DataType.from_numpy(expected.dtype)
    elif output.dtype == ir.DataType.FLOAT16:  # The layer may be narrower than the original on purpose.
        expected = expected.astype("float16")
    output.shape = ir.Shape([None] * expected.ndim)
    observation = Observation(f"{_LAYER_LABEL}'{layer}'", feeds, {}, [expected])
    with saving(model, folder / REPRODUCER_MODEL):
        recording = Recording(whole.framework, whole.reference, [str(output.name)], [observation])
        save_recording(recording, folder / REPRODUCER_RECORDING)
