import onnxport


@onnxport.translates("Activation", override=True)
def wrong_activation(op, x, *, act_type: str):
    return op.LeakyRelu(x)
