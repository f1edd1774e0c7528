"""The built-in passes."""

from onnxport._contracts import Pass
from onnxport._optimise.dead_code import remove_dead_code
from onnxport._optimise.legalise import legalise

PASSES = [
    Pass("remove dead code", remove_dead_code, order=0, required=True),
    Pass("legalise dtypes", legalise, order=100, required=True),
    Pass("remove dead code", remove_dead_code, order=900, required=True),
]
