import onnxport


@torch.library.custom_op("mine::softcap", mutates_args=())
def softcap(x: torch.Tensor, limit: float) -> torch.Tensor:
    return torch.tanh(x / limit) * limit


softcap.register_fake(lambda x, limit: torch.empty_like(x))


@onnxport.translates("mine::softcap")
def translate_softcap(op, x, limit):
    return op.Tanh(x / limit) * limit


onnxport_torch.export(lambda x: softcap(x, 2.0), (torch.randn(4),), plugins=[translate_softcap])
