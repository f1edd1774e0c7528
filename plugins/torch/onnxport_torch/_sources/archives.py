"""Programs that torch.export has already captured, the .pt2 files that hold them, and TorchScript files."""

from __future__ import annotations

import io
import json
import zipfile
from pathlib import Path

import torch
from torch.export import ExportedProgram

from onnxport import InputError
from onnxport_torch._base import private
from onnxport_torch._base.call import Arguments, by_parameter
from onnxport_torch._base.process import quiet
from onnxport_torch._base.trees import leaves, name_of
from onnxport_torch._capture.programs import example_size, tensor_inputs, user_inputs
from onnxport_torch._capture.tracing import first_line
from onnxport_torch._sources.source import Source

# The layout of torch 2.7 and earlier. Its weights, constants and inputs are pickles, even where they end in .json.
_OLD_PROGRAM, _OLD_PREFIX = "serialized_exported_program.json", "serialized_"


def of_program(program: ExportedProgram) -> Source:
    with quiet():
        model = program.module(check_guards=False)
    if program.example_inputs is not None:
        return Source(model, Arguments(*program.example_inputs), program)
    examples = [node.meta.get("val") for node in user_inputs(program)]
    zeros = [
        torch.zeros(list(map(example_size, each.shape)), dtype=each.dtype, device=each.device)
        if isinstance(each, torch.Tensor)
        else each
        for each in examples
    ]
    arguments = Arguments(*program.call_spec.in_spec.unflatten(zeros))
    return Source(
        model, arguments, program, made_up=[name_of(path) for path, _ in leaves(by_parameter(model, arguments))]
    )


def fitted_to(program: ExportedProgram, arguments: Arguments) -> Arguments:
    """`arguments` in the order of the program's inputs. Raises if they are not what it was captured for."""
    keywords = program.call_spec.in_spec.child(1).context
    positional = program.call_spec.in_spec.child(0).num_children
    names = list(
        by_parameter(program.module(check_guards=False), Arguments((None,) * positional, dict.fromkeys(keywords)))
    )
    given = dict(zip(names, arguments.args, strict=False)) | dict(arguments.kwargs)
    if len(names) == positional + len(keywords) and given.keys() == set(names):
        arguments = Arguments(
            tuple(given[name] for name in names[:positional]), {name: given[name] for name in keywords}
        )
    nodes, tensors = tensor_inputs(program), arguments.tensors()
    if len(nodes) != len(tensors):
        raise InputError(
            f"the program takes {len(nodes)} tensors: {', '.join(node.name for node in nodes)}; give one for each"
        )
    for node, tensor in zip(nodes, tensors, strict=True):
        wanted = node.meta["val"]
        fixed = all(a == b for a, b in zip(wanted.shape, tensor.shape, strict=False) if isinstance(a, int))
        if not fixed or wanted.dim() != tensor.dim() or wanted.dtype != tensor.dtype:
            raise InputError(
                f"the program was captured for '{node.name}' as {wanted.dtype}{list(wanted.shape)}, "
                f"not {tensor.dtype}{list(tensor.shape)}; leave the inputs out, or capture it again"
            )
    return arguments


def read_archive(path: Path, allow_pickle: bool) -> ExportedProgram:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if not any(name.endswith("archive_format") or name == _OLD_PROGRAM for name in names):
                raise zipfile.BadZipFile
            # torch's reader ignores case, and of two members with one name it may take the other.
            if len({name.lower() for name in names}) < len(names):
                raise InputError(f"'{path}' is damaged: two of its members have the same name; save it again")
            risky = None if allow_pickle else next((name for name in names if _runs_code(archive, name)), None)
        if risky:
            raise InputError(
                f"'{path}' holds pickled objects or compiled code ({risky}), which run when it is loaded; "
                "if you trust its author, pass --allow-pickle"
            )
        with quiet(), path.open("rb") as file:
            return torch.export.load(file)
    except zipfile.BadZipFile:
        raise InputError(
            f"'{path}' is not a whole .pt2 file of torch.export.save; "
            f"if it holds weights, name the code that builds the model, as in model.py:build --weights {path.name}"
        ) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"torch {torch.__version__} cannot load '{path}': {first_line(error)}") from error


def is_torchscript_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    except (zipfile.BadZipFile, OSError):
        return False


def read_torchscript(path: Path, allow_pickle: bool) -> torch.nn.Module:
    if not allow_pickle:
        raise InputError(
            f"'{path}' holds TorchScript code, which runs when it is loaded; "
            "if you trust its author, pass --allow-pickle"
        )
    try:
        with quiet():
            model: torch.nn.Module = private.load_script(path, map_location="cpu")
    except (RuntimeError, ValueError) as error:
        raise InputError(f"torch {torch.__version__} cannot load '{path}': {first_line(error)}") from error
    return model.eval()


def _runs_code(archive: zipfile.ZipFile, member: str) -> bool:
    name = member.lower()
    is_pickle = name.endswith(".pt") or (name.startswith(_OLD_PREFIX) and member != _OLD_PROGRAM)
    if is_pickle and (data := archive.read(member)):
        try:
            torch.load(io.BytesIO(data), weights_only=True)
        except Exception:  # Whatever the reason, torch tries again with plain pickle.
            return True
    elif name.endswith(("_weights_config.json", "_constants_config.json")):
        entries = json.loads(archive.read(member))["config"].values()
        if any(
            each.get("use_pickle") or each["path_name"].startswith(("custom_obj_", "opaque_obj_")) for each in entries
        ):
            return True
    return "/aotinductor/" in name
