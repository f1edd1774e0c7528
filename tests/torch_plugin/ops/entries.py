"""The entries of torch's operator database that each family of translators answers for."""

ENTRIES = {
    "unary": """abs acos acosh angle asin asinh atan atanh ceil cos cosh deg2rad digamma erf erfinv exp exp2 expm1 floor
        frac frexp isfinite isinf isnan isneginf isposinf lgamma log log10 log1p log2 logit nan_to_num neg rad2deg
        reciprocal round round.decimals_0 round.decimals_3 round.decimals_neg_3 rsqrt sgn sigmoid sign signbit sin sinc
        sinh sqrt square tan tanh trunc""",
    "arithmetic": """add sub rsub mul div.no_rounding_mode div.trunc_rounding div.floor_rounding true_divide
        floor_divide fmod remainder pow float_power maximum minimum max.binary min.binary fmax fmin atan2 copysign gcd
        lcm heaviside hypot logaddexp logaddexp2 nextafter xlogy special.xlog1py ldexp addcmul addcdiv lerp clamp
        clamp_min clamp_max __radd__ __rdiv__ __rmul__ __rmod__ __rpow__ __rsub__""",
    "logic": """eq ne lt le gt ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        bitwise_not bitwise_left_shift bitwise_right_shift __rand__ __ror__ __rxor__ where isclose isin""",
    "activations": """nn.functional.relu nn.functional.relu6 nn.functional.selu nn.functional.mish
        nn.functional.hardswish nn.functional.leaky_relu nn.functional.prelu nn.functional.elu nn.functional.celu
        nn.functional.gelu nn.functional.silu nn.functional.hardsigmoid nn.functional.softplus nn.functional.logsigmoid
        nn.functional.hardshrink nn.functional.softshrink nn.functional.threshold nn.functional.glu
        nn.functional.hardtanh nn.functional.softsign nn.functional.tanhshrink""",
    "reductions": """sum nansum count_nonzero prod mean nanmean amax amin aminmax argmax argmin max.reduction_with_dim
        max.reduction_no_dim min.reduction_with_dim min.reduction_no_dim any all var var.unbiased std std.unbiased
        var_mean var_mean.unbiased std_mean std_mean.unbiased logsumexp linalg.vector_norm dist renorm""",
    "scans": "cumsum cumprod cummax cummin logcumsumexp diff",
    "sorting": "sort argsort topk kthvalue median nanmedian mode quantile nanquantile",
    "searching": """nonzero argwhere nonzero_static searchsorted bucketize unique unique_consecutive
        nn.functional.one_hot""",
    "binning": "bincount histc histogram histogramdd _segment_reduce.lengths _segment_reduce.offsets",
    "views": """view view_copy view_as reshape reshape_as flatten unflatten ravel squeeze squeeze.multiple squeeze_copy
        unsqueeze unsqueeze_copy permute permute_copy transpose transpose_copy t t_copy T H mT mH movedim expand
        expand_as expand_copy broadcast_to broadcast_tensors repeat tile flip roll meshgrid.list_of_tensors""",
    "slices": """slice select narrow narrow_copy split split.list_args unsafe_split split_with_sizes
        split_with_sizes_copy chunk unsafe_chunk unbind unbind_copy cat stack slice_scatter select_scatter""",
    "strided": """unfold unfold_copy diagonal diagonal_copy linalg.diagonal diagonal_scatter diag_embed diag trace
        tril_indices triu_indices as_strided as_strided_copy as_strided_scatter""",
    "indexing": """__getitem__ index_put index_select gather take take_along_dim put masked_fill masked_select
        masked_scatter index_fill repeat_interleave tril triu _unsafe_masked_index""",
    "scatter": """scatter scatter_add scatter_reduce.sum scatter_reduce.prod scatter_reduce.mean scatter_reduce.amin
        scatter_reduce.amax index_add index_copy index_reduce.mean index_reduce.prod index_reduce.amin
        index_reduce.amax""",
    "creation": """full full_like new_full zeros zeros_like new_zeros ones ones_like new_ones fill scalar_tensor arange
        linspace linspace.tensor_overload logspace logspace.tensor_overload eye""",
    "conversions": """clone contiguous alias_copy positive conj conj_physical resolve_conj resolve_neg real to bool byte
        char short int long half float double""",
}
