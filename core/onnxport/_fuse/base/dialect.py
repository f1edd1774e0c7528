"""Which fused ops a target has."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import DataType

from onnxport._model.contracts import Target
from onnxport._translate.building import schemas

MICROSOFT = "com.microsoft"
# From these releases of ONNX Runtime on, MultiHeadAttention broadcasts its bias rightly, GroupQueryAttention takes a
# bias and sinks, and a sum and a plain normalisation are faster than the op for both.
_MULTI_HEAD, _GROUPED, _FAST_NORMALISATION = (1, 21), (1, 23), (1, 30)


@dataclass(frozen=True)
class Dialect:
    target: Target
    opset: int

    @staticmethod
    def of(model: ir.Model, target: Target) -> Dialect:
        return Dialect(target, model.opset_imports[""])

    def has_standard(self, op_type: str) -> bool:
        """Whether the opset has the op, and the target runs it in float32."""
        if schemas.signature(op_type, self.opset) is None:
            return False
        if self.target.kernels is None:
            return True
        kernels = self.target.kernels(op_type, self.opset)
        return any(DataType.FLOAT in dtypes for kernel in kernels for dtypes in kernel.values())

    @property
    def has_standard_attention(self) -> bool:
        return self.has_standard("Attention") and self.has_standard("RotaryEmbedding")

    @property
    def runs_on_onnxruntime(self) -> bool:
        """A file without a target is tuned for it too."""
        return self.target.name in ("default", "onnxruntime", "web")

    @property
    def has_own_ops(self) -> bool:
        """Whether it is ONNX Runtime, on a device that has float32 kernels for its own ops."""
        target = self.target
        return target.name == "onnxruntime" and target.device in ("cpu", "cuda") and target.version >= _MULTI_HEAD

    @property
    def is_own_cpu(self) -> bool:
        return self.has_own_ops and self.target.device == "cpu"

    @property
    def normalises_faster_alone(self) -> bool:
        return self.is_own_cpu and self.target.version >= _FAST_NORMALISATION

    @property
    def has_grouped_attention(self) -> bool:
        """Only the CPU has a float32 kernel."""
        return self.is_own_cpu and self.target.version >= _GROUPED
