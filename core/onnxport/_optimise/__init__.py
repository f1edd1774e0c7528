"""The built-in passes."""

from onnxport._model.contracts import Pass
from onnxport._optimise.channel_scaling import fuse_channel_scaling
from onnxport._optimise.common_subexpressions import merge_common_subexpressions
from onnxport._optimise.constants import fold_constants
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.gemm import fuse_gemm
from onnxport._optimise.half_precision import FLOAT16_PASS
from onnxport._optimise.identities import remove_identities
from onnxport._optimise.layout import simplify_layout
from onnxport._optimise.legalise import legalise
from onnxport._optimise.padding import fuse_padding
from onnxport._optimise.portable_pooling import make_pooling_portable
from onnxport._optimise.reciprocals import shield_integer_reciprocals

PASSES = [
    Pass("remove dead code", remove_dead_code, order=0, required=True),
    Pass("legalise dtypes", legalise, order=100, required=True),
    # Before folding, so that a weight that several layers transpose is transposed once, or not at all.
    Pass("remove identities", remove_identities, order=200),
    Pass("fuse Gemm", fuse_gemm, order=210),
    Pass("simplify layout", simplify_layout, order=220),
    Pass("merge common subexpressions", merge_common_subexpressions, order=230),
    Pass("fold constants", fold_constants, order=300),
    Pass("remove identities", remove_identities, order=310),
    Pass("simplify layout", simplify_layout, order=320),
    Pass("fuse padding", fuse_padding, order=400),
    Pass("fuse channel scaling", fuse_channel_scaling, order=410),
    Pass("merge common subexpressions", merge_common_subexpressions, order=420),
    Pass("make pooling portable", make_pooling_portable, order=880, required=True),
    Pass("shield integer reciprocals", shield_integer_reciprocals, order=890, required=True),
    Pass("remove dead code", remove_dead_code, order=900, required=True),
    FLOAT16_PASS,
]
