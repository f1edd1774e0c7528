"""Chooses the passes of an export, and runs them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Sequence

import onnx_ir as ir

from onnxport._model.contracts import Pass, PassContext, Target
from onnxport._model.errors import InputError, OnnxportError, PluginError
from onnxport._optimise import PASSES
from onnxport._plugins.manager import Plugins


def all_passes(plugins: Plugins, target: Target) -> list[Pass]:
    passes = [*plugins.all("onnxport_passes"), *target.passes]
    return sorted(passes, key=lambda each: each.order)


def exact_passes(passes: Sequence[Pass], *, optimize: bool) -> list[Pass]:
    return [each for each in passes if not each.lossy and (each.required or optimize)]


def lossy_passes(passes: Sequence[Pass], names: Collection[str]) -> list[Pass]:
    """Only those that the user names."""
    known = [each.name for each in passes if each.lossy]
    if unknown := set(names).difference(known):
        raise InputError(f"there is no lossy pass '{min(unknown)}'; choose from: {', '.join(known)}")
    return [each for each in passes if each.lossy and each.name in names]


def run_passes(model: ir.Model, passes: Sequence[Pass], context: PassContext) -> ir.Model:
    for each in passes:
        if each not in PASSES:
            _protect_weights(model)
        try:
            notes = each.run(model, context) if takes_context(each) else each.run(model)
            context.notes.extend([notes] if isinstance(notes, str) else notes or ())
        except (OnnxportError, MemoryError):
            raise
        except Exception as error:
            remedy = "leave it out" if each.lossy or each.required else "try --no-optimize"
            raise PluginError(f"the pass '{each.name}' failed: {error!r}; {remedy}") from error
    return model


def takes_context(each: Pass) -> bool:
    try:
        inspect.signature(each.run).bind(None)
    except TypeError:
        return True
    except ValueError:  # It is not written in Python.
        return False
    return False


def _protect_weights(model: ir.Model) -> None:
    """Weights may share memory with the original, which would follow an edit in place and then agree with the file."""
    for graph in model.graphs():
        for weight in graph.initializers.values():
            tensor = weight.const_value
            if isinstance(tensor, ir.LazyTensor):
                load = functools.partial(_read_only, tensor)
                weight.const_value = ir.LazyTensor(load, tensor.dtype, tensor.shape, name=tensor.name)
            elif isinstance(tensor, ir.Tensor):
                weight.const_value = _read_only(tensor)


def _read_only(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    view = tensor.numpy().view()
    view.flags.writeable = False
    return ir.Tensor(view, tensor.dtype, name=tensor.name)
