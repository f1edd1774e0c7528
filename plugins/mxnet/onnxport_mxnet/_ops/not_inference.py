"""Ops that have no place in a model that is run for inference, each with the reason that users are given."""

from __future__ import annotations

from pathlib import Path

from onnxport.plugin import refuses

_OPTIMISER_STEPS = """
    _adabelief_update _adamw_update _contrib_group_adagrad_update
    _mp_adabelief_update _mp_adamw_update _multi_adabelief_update _multi_adamw_update
    _multi_lamb_update _multi_lans_update _multi_mp_adabelief_update _multi_mp_adamw_update _multi_mp_lamb_update
    _multi_mp_lans_update _sparse_adagrad_update adam_update ftml_update ftrl_update lamb_update_phase1
    lamb_update_phase2 mp_lamb_update_phase1 mp_lamb_update_phase2 mp_nag_mom_update mp_sgd_mom_update mp_sgd_update
    multi_mp_sgd_mom_update multi_mp_sgd_update multi_sgd_mom_update multi_sgd_update nag_mom_update
    preloaded_multi_mp_sgd_mom_update preloaded_multi_mp_sgd_update preloaded_multi_sgd_mom_update
    preloaded_multi_sgd_update rmsprop_update rmspropalex_update sgd_mom_update sgd_update signsgd_update
    signum_update multi_lars reset_arrays
"""

NOT_INFERENCE = [
    refuses(
        *Path(__file__).with_name("gradient_ops.txt").read_text("ascii").split(),
        reason="it computes a gradient; export the forward graph",
    ),
    refuses(
        *_OPTIMISER_STEPS.split(),
        reason="it is an optimiser's step, which changes weights in place; export the forward graph",
    ),
    refuses(
        "_contrib_calibrate_entropy",
        reason="it finds thresholds while a model is being quantized; export the quantized model",
    ),
    refuses(
        "_cvcopyMakeBorder",
        "_cvimdecode",
        "_cvimread",
        "_cvimresize",
        "_imdecode",
        reason="it loads or prepares an image outside the graph; do that before calling the model",
    ),
    refuses(
        "_onehot_encode",
        "_set_value",
        "fill_element_0index",
        reason="it writes into an existing NDArray, and MXNet cannot run it in a graph",
    ),
    refuses(
        "CuDNNBatchNorm",
        reason="it ran only on cuDNN 4, and stores `moving_inv_var` where BatchNorm has a variance; "
        "convert those weights and replace the op with BatchNorm",
    ),
    refuses(
        "_CrossDeviceCopy",
        reason="MXNet makes it while it runs a graph; export the symbol that the model saves",
    ),
    refuses(
        "_npi_share_memory",
        reason="it asks where two arrays lie in memory, which has no meaning in ONNX",
    ),
    refuses(
        "Custom",
        reason="its code is Python that the model file does not hold. Its op_type follows the dot; map it in a plugin, "
        'as in `@translates("Custom.proposal") def proposal(op, *inputs, **attributes): return apply_op(op, '
        '"_contrib_Proposal", *inputs, ...)`, and load that with --plugin my_ops.py. The manual\'s MXNet page has '
        "the whole example",
    ),
    refuses(
        "_CustomFunction",
        "_NDArray",
        "_Native",
        reason="its code is Python that the model file does not hold; "
        "write a translator for it and load that with --plugin my_ops.py",
    ),
]
