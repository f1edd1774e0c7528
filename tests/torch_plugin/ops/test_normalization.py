import pytest
import torch
from torch import nn

from tests.torch_plugin.harness import check

LAYERS = {
    "batch": lambda: nn.BatchNorm1d(4),
    "batch_statistics": lambda: nn.BatchNorm1d(4, track_running_stats=False),
    "instance": lambda: nn.InstanceNorm1d(4, affine=True),
    "tracked_instance": lambda: nn.InstanceNorm1d(4, track_running_stats=True),
    "group": lambda: nn.GroupNorm(2, 4),
    "group_per_channel": lambda: nn.GroupNorm(4, 4),
    "layer": lambda: nn.LayerNorm([4, 6]),
    "rms": lambda: nn.RMSNorm(6),
    "weight": lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 3), dim=2),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_layers(name, dtype):
    layer = LAYERS[name]()
    for tensor in layer.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    # Small inputs make the epsilon count.
    x = torch.randn(3, 4, 6) * torch.tensor([1, 1e-2, 30])[:, None, None]
    check(layer.to(dtype), x.to(dtype), dynamic=[[0]], others=[(x[1:].to(dtype),)], tolerance=_tolerance(dtype))


def _tolerance(dtype):
    return (1e-2, 2e-2) if dtype == torch.float16 else None


def test_rms_norm_is_one_node_where_onnx_has_it():
    program = check(nn.RMSNorm(6), torch.randn(2, 6), opset_version=23)
    assert [node.op_type for node in program.model.graph] == ["RMSNormalization"]


def test_native_ops_with_their_statistics():
    def normalise(x, weight):
        return torch.native_group_norm(x, weight, None, 3, 4, 6, 2, 0.1), torch.native_layer_norm(
            x.mT, [4], weight, None, 0.1
        )

    check(normalise, torch.randn(3, 4, 6), torch.randn(4))
