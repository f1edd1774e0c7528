"""Each target in its very runtime, which is downloaded the first time."""

import platform

import numpy as np
import onnx_ir as ir
import pytest

import onnxport
from onnxport._targets.choice import DEFAULT_TARGET
from tests.core.building import export_function
from tests.core.op_cases import Data, case
from tests.targets.cases import FIXED, FLOWS, POOLS, TRAPS, check, target_named

pytestmark = pytest.mark.slow
_IN_OLD_RELEASES = ("ReduceSumSquare-noop", "ceil_mode=1-count_include_pad=1")
# Forms that have no rewrite yet, and that only verification refuses.
STILL_WRONG = {
    "opencv@4.8": (),
    "opencv@4.14": (),
    "opencv@5": ("Reshape-allowzero", "ScatterElements-reduction=max"),
    "onnxruntime@1.15": _IN_OLD_RELEASES,
    "onnxruntime@1.17": _IN_OLD_RELEASES,
    "web": (),
    "openvino": ("DFT",),
}


@pytest.mark.parametrize("name", STILL_WRONG)
def test_each_op_is_right_or_refused(name):
    target, refused, wrong = target_named(name), [], []
    for each in FIXED:
        if any(form in str(each) for form in STILL_WRONG[name]):
            continue
        try:
            check(each, target, target.runtime)
        except onnxport.UnsupportedError as error:
            refused += [] if "an input of three axes" in str(error) else [each]
        except (AssertionError, RuntimeError) as error:
            wrong.append(f"{each}: {str(error)[:200]}")
    assert not wrong
    assert not [str(each) for each in TRAPS if str(each) in map(str, refused)]


@pytest.mark.parametrize("function", FLOWS)
@pytest.mark.parametrize("name", ["opencv@4.14", "opencv@5"])
def test_branches_and_loops_run(name, function):
    plain, fitted = (export_function(function, {"x": (4, 3)}, target=target) for target in (None, name))
    x = np.linspace(-1, 2, 12, dtype="f").reshape(4, 3)
    np.testing.assert_allclose(fitted(x), plain(x), rtol=1e-5)


@pytest.mark.parametrize("name", ["onnxruntime@1.17", "onnxruntime@1.21", "opencv@4.14"])
def test_a_default_export_pools_rightly_elsewhere(name):
    for each in POOLS:
        check(each, DEFAULT_TARGET, target_named(name).runtime)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors divide by zero quietly")
def test_a_crash_on_one_input_is_an_error_of_that_run():
    program = export_function(lambda op, x: 12 / x, {"x": ((2,), "int32")}, target="onnxruntime@1.17")
    with pytest.raises(RuntimeError, match="it crashes"):
        program(np.int32([3, 0]))
    assert program(np.int32([3, 4]))[0].tolist() == [4, 3]


def test_a_default_export_of_integers_runs_in_the_oldest_reader():
    runtime, x = target_named("onnxruntime@1.17").runtime, Data((2, 5))
    check(case("Add", x, x), DEFAULT_TARGET, runtime, ir.DataType.UINT8)
    check(case("Max", x, x), DEFAULT_TARGET, runtime, ir.DataType.UINT8)
    check(case("ArgMax", x, axis=1), DEFAULT_TARGET, runtime, ir.DataType.INT64)


def test_an_old_release_copies_a_sequence_of_no_steps():
    inputs = {"x": (3, 2), "lengths": ((2,), "int64")}
    program = export_function(lambda op, x, lengths: op.ReverseSequence(x, lengths), inputs, target="onnxruntime@1.17")
    assert program(np.float32([[1, 2], [3, 4], [5, 6]]), np.array([0, 2]))[0].tolist() == [[1, 4], [3, 2], [5, 6]]
