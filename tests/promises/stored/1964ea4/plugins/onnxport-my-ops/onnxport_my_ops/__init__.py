"""Translates a custom op. Rename it, and change its attributes and body to match yours."""

from onnxport import Builder, Value, hookimpl, translates

ONNXPORT_API = 1


# For a torch.library op, the name is "namespace::op" and the framework below is "torch".
@translates("my_ops_swish")
def swish(op: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return x * op.Sigmoid(x * beta)


@hookimpl
def onnxport_translators(framework: str) -> list[object]:
    return [swish] if framework == "mxnet" else []
