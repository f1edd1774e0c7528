from onnxport import Builder, Value, translates


@translates("Activation", override=True)
def activation(op: Builder, x: Value, *, act_type: str) -> Value:
    assert act_type == "relu"
    return op.Max(x, 0)
