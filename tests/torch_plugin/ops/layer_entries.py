"""The entries of torch's operator database that the layers and the heavier mathematics answer for."""


def _layers(names):
    return [f"nn.functional.{name}" for name in names.split()]


def _with_ranks(names, ranks="123"):
    return _layers(" ".join(f"{name}{rank}d" for name in names.split() for rank in ranks))


def _under(prefix, names):
    return [f"{prefix}{name}" for name in names.split()]


LAYER_ENTRIES = {
    "interpolation": [
        *_under("nn.functional.interpolate.", "nearest nearest-exact linear bilinear bicubic trilinear area"),
        *_layers("upsample_nearest upsample_bilinear"),
        "_upsample_bilinear2d_aa",
    ],
    "images": [
        *_layers("grid_sample pixel_shuffle pixel_unshuffle channel_shuffle unfold"),
        *("grid_sampler_2d", "grid_sampler_3d"),
    ],
    "pooling": _with_ranks("max_pool avg_pool adaptive_avg_pool adaptive_max_pool max_unpool"),
    "convolution": _with_ranks("conv conv_transpose"),
    "padding": [*_under("nn.functional.pad.", "constant reflect replicate replicate_negative circular")],
    "normalization": [
        *_layers("batch_norm instance_norm layer_norm group_norm rms_norm"),
        *("native_batch_norm", "native_layer_norm", "softmax", "softmax.with_dtype", "log_softmax"),
        "torch.ops.aten._safe_softmax.default",
    ],
    "attention": _layers("scaled_dot_product_attention"),
    "products": [
        *_layers("linear bilinear embedding embedding_bag"),
        *("matmul", "mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "einsum", "tensordot"),
    ],
    "losses": _layers(
        """mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits nll_loss
        cross_entropy"""
    ),
    "distances": ["cdist", *_layers("pdist cosine_similarity")],
    "linalg": [
        *_under(
            "linalg.",
            """inv inv_ex solve solve_ex solve_triangular det slogdet cholesky cholesky_ex lu lu_factor lu_factor_ex
            lu_solve qr householder_product svdvals eigvalsh pinv pinv.hermitian""",
        ),
        *_under("", "cholesky cholesky_solve cholesky_inverse triangular_solve logdet lu_unpack geqrf ormqr"),
        "matrix_exp",
    ],
    "special": [
        *_under(
            "special.",
            """i0e i1 i1e bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1
            modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 airy_ai
            spherical_bessel_j0 erfcx ndtr log_ndtr ndtri entr zeta hermite_polynomial_h hermite_polynomial_he
            laguerre_polynomial_l legendre_polynomial_p""",
        ),
        *(f"special.{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
        *_under("", "i0 erfc igamma igammac"),
        *_under("polygamma.polygamma_n_", "0 1 2 4"),
    ],
    "fourier": [
        *(f"fft.{name}{axes}" for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for axes in ("", "2", "n")),
        "stft",
    ],
    "complex": _under("", "complex polar view_as_complex cfloat cdouble"),
}
