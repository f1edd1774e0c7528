"""The call that stands in for `torch.onnx.export`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import onnxport
from onnxport_torch._plugin import require_torch

if TYPE_CHECKING:
    from onnxport import Program

# torch's other arguments: the one value that is honoured, and what to do in place of another.
_ONLY: dict[str, tuple[object, str]] = {
    "dynamo": (True, "models are always captured with torch.export"),
    "export_params": (True, "the weights are always in the model"),
    "keep_initializers_as_inputs": (False, "pass the weights to the model as inputs"),
    "do_constant_folding": (True, "pass optimize=False"),
    "custom_translation_table": (None, "write the op with @onnxport.translates, and pass it in plugins=[...]"),
    "custom_opsets": (None, "pass allow_domains=[...]"),
    "export_modules_as_functions": (False, "node names carry the module's path"),
    "training": ("EVAL", "call model.eval()"),
    "operator_export_type": ("ONNX", "write the op with @onnxport.translates, and pass it in plugins=[...]"),
    "autograd_inlining": (True, "an autograd function is always exported as its forward"),
    "report": (False, "read the result's .report"),
    "profile": (False, "use a profiler around the call"),
    "dump_exported_program": (False, "call torch.export.export and torch.export.save"),
    "artifacts_dir": (".", "pass reproducer=FOLDER"),
}


def export(
    model: Any,
    args: Any = (),
    f: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    optimize: bool = True,
    external_data: bool | None = None,
    verbose: bool | None = None,
    verify: bool = True,
    **options: Any,
) -> Program:
    """Exports a module, a function or an `ExportedProgram`, and verifies the result against the eager model.

    The arguments are those of `torch.onnx.export`; one that cannot be honoured is an error. A mismatch raises, and
    leaves no file. `verbose` prints the report. `options` go to `onnxport.export`.
    """
    require_torch()
    from onnxport_torch._base.call import Arguments

    for name in _ONLY.keys() & options.keys():
        given, (only, remedy) = options.pop(name), _ONLY[name]
        if getattr(given, "name", given) != only and (given or only):
            raise onnxport.InputError(f"{name}={given!r} is not supported; {remedy}")
    if not isinstance(f, str | os.PathLike | None):
        raise onnxport.InputError(
            f"the argument f is a {type(f).__name__}; give a path, or None and use the result's .model"
        )
    if opset_version is not None:
        options["opset"] = opset_version
    program = onnxport.export(
        model,
        Arguments(args if isinstance(args, tuple) else () if args is None else (args,)),
        f,
        framework="torch",
        optimize=optimize,
        external_data=external_data,
        verify=verify,
        kwargs=kwargs,
        input_names=input_names,
        output_names=output_names,
        dynamic_shapes=dynamic_shapes,
        dynamic_axes=dynamic_axes,
        **options,
    )
    if verbose:
        print(program.report)
    return program
