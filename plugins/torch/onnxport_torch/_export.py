"""The call that stands in for `torch.onnx.export`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import onnxport

if TYPE_CHECKING:
    from onnxport import Program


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
    dynamo: bool = True,
    verify: bool = True,
    **options: Any,
) -> Program:
    if opset_version is not None:
        options["opset"] = opset_version
    return onnxport.export(
        model,
        args,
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
