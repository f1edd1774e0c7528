"""What the tests of the neural network layers share."""

from hypothesis import strategies as st

from tests.mxnet_plugin.comparison import assert_same_layout, assert_same_values
from tests.mxnet_plugin.harness import run_mxnet, run_onnx

FLOATS = st.sampled_from(["float32", "float32", "float64", "float16"])
WIDE_FLOATS = st.sampled_from(["float32", "float32", "float64"])
VERSIONS = st.sampled_from(["1.9", "2.0"])


def ints(draw, count, low, high):
    return tuple(draw(st.integers(low, high)) for _ in range(count))


def check_against(case, equivalent):
    """For a case that MXNet runs only on a GPU: its export must compute what MXNet does for an equivalent graph."""
    for index, pair in enumerate(zip(run_onnx(case), run_mxnet(equivalent), strict=True)):
        assert_same_layout(*pair, f"output {index}")
        assert_same_values(*pair, f"output {index}")


def tolerance_of_sums(dtype):
    """MXNet rounds each partial sum to float16, and ONNX Runtime computes some float64 layers in float32."""
    return {"float16": 3e-2, "float64": 2e-5}.get(dtype)
