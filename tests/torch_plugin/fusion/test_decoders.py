import functools

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch

import onnxport
from onnxport.plugin import Dynamic, Pass
from onnxport_torch._capture.axes import Axis
from tests.torch_plugin.fusion import layers
from tests.torch_plugin.fusion.harness import Exported, masks, session_of

IN_PLACE = "onnxport.cache_in_place"
# Batch, new tokens and past. The kernel takes no batch with a past and several new tokens.
SIZES = [(1, 1, 0), (1, 7, 0), (1, 1, 30), (1, 5, 9), (2, 12, 0), (2, 1, 11), (3, 4, 8), (1, 700, 0)]


@functools.cache
def exported(options=(), kind=layers.Decoder, **settings):
    model, new = kind(**settings), {0: "batch", 1: "length"}
    total = Axis(((Dynamic("past", may_be_empty=True), 1), (Dynamic("length"), 1)))
    dynamic = [new, {0: "batch", 1: total}, new, *[{0: "batch", 2: "past"}] * 2]
    return Exported(model, *model.inputs(2, 3, 5), dynamic=dynamic, **dict(options))


def agrees_everywhere(file):
    for batch, length, past in SIZES:
        for mask in masks(batch, past + length):
            file.agrees(*file.original.inputs(batch, length, past, mask))


slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"window": 6, "turn": layers.neighbours},
        {"softcap": 0.5, "turn": layers.partly},
        {"prefix": 9, "groups": 1},
        slow({"window": layers.TABLE}),
        slow({"eager": True, "groups": 4}),
        slow({"turn": layers.as_complex}),
    ],
)
def test_a_fused_decoder_agrees_for_any_mask(settings):
    file = exported(**settings)
    assert file.ops["GroupQueryAttention"] and file.ops["SkipSimplifiedLayerNormalization"] == 1
    assert not file.outer_ops["Softmax"] and not file.ops["Neg"] and file.ops["RotaryEmbedding"] == 2
    assert file.model.metadata_props[IN_PLACE] == "1"
    agrees_everywhere(file)


def test_the_window_reaches_the_kernel():
    nodes = exported(window=6, turn=layers.neighbours).model.graph.all_nodes()
    (node,) = (each for each in nodes if each.op_type == "GroupQueryAttention")
    assert node.attributes["local_window_size"].value == 6


@pytest.mark.parametrize("turn", [layers.unequal_halves, slow(layers.backwards)])
def test_what_only_resembles_a_rotation_stays(turn):
    file = exported(turn=turn)
    assert file.ops["GroupQueryAttention"] and not file.ops["RotaryEmbedding"]
    agrees_everywhere(file)


@pytest.mark.parametrize(("batch", "length", "past", "padded"), [(1, 9, 0, 0), (1, 1, 9, 0), (2, 1, 9, 3)])
def test_ordinary_runs_take_the_fused_op(tmp_path, batch, length, past, padded):
    file, mask = exported(), torch.ones(batch, past + length, dtype=torch.bool)
    mask[0, :padded] = False
    session = session_of(file.proto, enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session.run(None, file.feeds(file.original.inputs(batch, length, past, mask)))
    events = (tmp_path / session.end_profiling()).read_text()
    assert '"GroupQueryAttention"' in events and '"Softmax"' not in events


@pytest.mark.parametrize(("batch", "length", "past"), [(1, 6, 0), (1, 1, 9), (2, 6, 0), (2, 1, 9), (2, 3, 9)])
def test_the_cache_can_be_one_long_buffer(batch, length, past):
    file, total = exported(), past + length
    for mask in masks(batch, total):
        inputs = file.original.inputs(batch, length, past, mask)
        with torch.no_grad():
            expected = file.original(*inputs)
        feeds, binding = file.feeds(inputs), file.session.io_binding()
        names, outputs = list(feeds), [each.name for each in file.session.get_outputs()]
        for name in names[:3]:
            binding.bind_cpu_input(name, np.ascontiguousarray(feeds[name]))
        binding.bind_output(outputs[0])
        buffers = [
            np.pad(feeds[name], [(0, 0), (0, 0), (0, 20 - past), (0, 0)], constant_values=np.nan) for name in names[3:]
        ]
        for name, output, buffer in zip(names[3:], outputs[1:], buffers, strict=True):
            shared = onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
            binding.bind_ortvalue_input(name, shared)
            binding.bind_ortvalue_output(output, shared)
        file.session.run_with_iobinding(binding)
        results = [binding.get_outputs()[0].numpy(), *(buffer[:, :, :total] for buffer in buffers)]
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"target": None}, set()),
        ({"target": None, "opset": 23}, {"Attention", "RMSNormalization", "RotaryEmbedding"}),
        slow({"target": "onnxruntime@1.17"}, set()),
        slow({"target": None, "opset": 13}, set()),
    ],
)
def test_without_onnxruntimes_own_ops(options, wanted):
    file = exported(tuple(options.items()))
    assert not any(node.domain for node in file.model.graph.all_nodes()) and IN_PLACE not in file.model.metadata_props
    assert wanted == file.ops.keys() & {"Attention", "RMSNormalization", "RotaryEmbedding"}
    assert not any(node.op_type == "Expand" and len(node.outputs[0].shape) == 5 for node in file.model.graph)
    agrees_everywhere(file)


@pytest.mark.slow
@pytest.mark.parametrize("with_bias", [False, True])
def test_verification_reaches_each_fused_branch(with_bias):
    def spoil(model):
        for node in model.graph.all_nodes():
            if node.op_type == "GroupQueryAttention" and (len(node.inputs) > 10) == with_bias:
                node.attributes["scale"] = ir.AttrFloat32("scale", 0.26)

    class Spoiler:
        @onnxport.hookimpl
        def onnxport_passes(self):
            return [Pass("spoil", spoil, order=600)]

    with pytest.raises(onnxport.MismatchError):
        exported((("verify", True), ("plugins", (Spoiler(),))))


class Tied(layers.Decoder):
    def __init__(self):
        super().__init__()
        self.tokens = torch.nn.Embedding(3000, layers.WIDTH)

    def forward(self, ids, *rest):
        x, *cache = super().forward(self.tokens(ids), *rest)
        return torch.nn.functional.linear(x / 8, self.tokens.weight), *cache

    def inputs(self, batch, length, *rest):
        return torch.randint(3000, (batch, length)), *super().inputs(batch, length, *rest)[1:]


def test_a_tied_table_is_stored_once_as_the_head_reads_it():
    file = exported(kind=Tied)
    shapes = [each.shape.numpy() for each in file.model.graph.initializers.values()]
    assert [shape for shape in shapes if 3000 in shape] == [(1, layers.WIDTH, 3000)]
    for sizes in (1, 1, 4), (2, 1, 4), (2, 5, 0):
        file.agrees(*file.original.inputs(*sizes))
