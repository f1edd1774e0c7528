"""What a symbol file leaves unsaid about MXNet's ops: other names, implied inputs, labels and output names."""

from __future__ import annotations

import json
from pathlib import Path

# The second names that MXNet 1.9.1 and 2.0 register. A name that either version writes into files is not one of them.
ALIASES: dict[str, str] = json.loads(Path(__file__).with_name("aliases.json").read_bytes())

# Ops that began in MXNet's examples. Today's libmxnet only knows them under contrib.
RENAMED = {name: f"_contrib_{name}" for name in ("MultiBoxDetection", "MultiBoxPrior", "MultiBoxTarget", "Proposal")}

# MXNet 2 saves these attributes of around, sort and argsort under names that it then cannot load.
MISSPELT = {
    ("_npi_around", "decimal"): "decimals",
    ("sort", "is_ascend_s"): "is_ascend",
    ("argsort", "is_ascend_s"): "is_ascend",
}

# Before 0.9, files left out auxiliary states. For each op: how many inputs such a file has, and the rest.
IMPLIED_INPUTS = {
    "BatchNorm": (3, ("moving_mean", "moving_var")),
    "BatchNorm_v1": (3, ("moving_mean", "moving_var")),
    "IdentityAttachKLSparseReg": (1, ("moving_avg",)),
}

# Ops whose second input is a label that the forward pass never reads.
LOSS_HEADS = frozenset(
    {
        "SoftmaxOutput",
        "LinearRegressionOutput",
        "LogisticRegressionOutput",
        "MAERegressionOutput",
        "SVMOutput",
        "WarpCTC",
    }
)
LOSS_MARKERS = frozenset({"MakeLoss", "make_loss"})

_BATCH_NORMS = ("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU")
# The inputs of these from the fourth on are moving statistics.
MOVING_STATISTICS = frozenset(_BATCH_NORMS)
_WITH_WEIGHT_AND_BIAS = ("Convolution", "Convolution_v1", "Deconvolution", "FullyConnected")

# The input positions that hold learned values.
WEIGHT_POSITIONS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_BATCH_NORMS, (1, 2, 3, 4)),
    **dict.fromkeys((*_WITH_WEIGHT_AND_BIAS, "LayerNorm", "InstanceNorm", "GroupNorm"), (1, 2)),
    **dict.fromkeys(("Embedding", "_contrib_SparseEmbedding", "LeakyReLU", "RNN", "UpSampling"), (1,)),
    **dict.fromkeys(("_contrib_DeformableConvolution", "_npx_deformable_convolution"), (2, 3)),
}

_STATISTICS = ("output", "mean", "var")
_OUTPUT_NAMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_BATCH_NORMS, "InstanceNorm"), _STATISTICS),
    **dict.fromkeys(("LayerNorm", "GroupNorm"), ("output", "mean", "std")),
    **dict.fromkeys(("_contrib_Proposal", "_contrib_MultiProposal"), ("output", "score")),
    **dict.fromkeys(
        (
            "BilinearSampler",
            "Correlation",
            "Dropout",
            "GridGenerator",
            "L2Normalization",
            "LRN",
            "LeakyReLU",
            "Pooling",
            "ROIPooling",
            "SpatialTransformer",
            "_contrib_DeformablePSROIPooling",
        ),
        ("output",),
    ),
    "CTCLoss": ("out",),
    "RNN": ("output", "state_output", "statecell_output"),
    "SliceChannel": (),
    "_contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
    "_contrib_hawkesll": ("output", "out_state"),
    "_npi_std": ("std",),
    "_npi_var": ("var",),
}


def canonical_name(op: str) -> str:
    """The name under which MXNet itself saves `op` today."""
    return RENAMED.get(op) or ALIASES.get(op, op)


def output_suffix(op: str, index: int, output_count: int) -> str:
    """What MXNet appends to a node's name to name one of its outputs."""
    if op.startswith("_contrib_quantized_"):
        names: tuple[str, ...] = ("output", "min_output", "max_output")
    else:
        names = _OUTPUT_NAMES.get(op, ("output",) if output_count == 1 else ())
    return names[index] if index < len(names) else f"output{index}"


def onnx_output_name(node_name: str, suffix: str) -> str:
    """The name that `mx.onnx` gives an output: `fc1` for `fc1_output`, `split1` for `split_output1`."""
    if suffix.startswith("output"):
        return node_name + suffix.removeprefix("output")
    rnn_states = {"state_output": "1", "statecell_output": "2"}
    return node_name + rnn_states.get(suffix, f"_{suffix.removesuffix('_output')}")
