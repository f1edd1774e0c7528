"""Passes that put fused ops in the place of a transformer's layers, as far as the target has them."""

from onnxport._fuse.activations import fuse_activations
from onnxport._fuse.attention import fuse_attention
from onnxport._fuse.masks import simplify_masks
from onnxport._fuse.normalisation import fuse_normalisation
from onnxport._fuse.tied_head import stream_tied_head
from onnxport._model.contracts import Pass

FUSIONS = [
    Pass("simplify masks", simplify_masks, order=425),
    Pass("fuse activations", fuse_activations, order=430),
    Pass("fuse attention", fuse_attention, order=440),
    Pass("fuse normalisation", fuse_normalisation, order=450),
    Pass("stream tied head", stream_tied_head, order=460),
]
