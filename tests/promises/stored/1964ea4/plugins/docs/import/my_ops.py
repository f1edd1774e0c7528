from onnxport import Builder, Value, translates


@translates("onnx::Relu", override=True)
def relu(op: Builder, x: Value) -> list[Value]:
    return op.custom("mxnet", "Activation", [x], [(x.dtype, x.dims)], act_type="relu")
