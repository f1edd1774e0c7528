"""What the core knows of importing into MXNet. This is loaded with the plugin, so it imports its work late."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from onnxport import InputError
from onnxport.plugin import Importer

if TYPE_CHECKING:
    import onnx_ir as ir

    from onnxport.plugin import InputSpec


def checkpoint_files(prefix: Path) -> list[Path]:
    """The symbol and the params of `prefix`, which may also be the name of either."""
    name = re.sub(r"-symbol\.json$|-0000\.params$", "", prefix.name)
    if prefix.is_dir() or not name:
        raise InputError(f"'{prefix}' is a folder; give the start of the files' names too, as in {prefix / 'model'}")
    return [prefix.with_name(f"{name}-symbol.json"), prefix.with_name(f"{name}-0000.params")]


def _save(graph: ir.Graph, prefix: Path) -> Mapping[str, InputSpec]:
    from onnxport_mxnet._importing.checkpoint import Checkpoint

    checkpoint = Checkpoint.of(graph)
    checkpoint.save(*checkpoint_files(prefix))
    return checkpoint.inputs


IMPORTER = Importer(
    checkpoint_files, _save, "The prefix of OUT-symbol.json and OUT-0000.params.", ("mxnet_library", "offline")
)
