"""Each family of probes finds a fault that the example hides, and each excuse clears only the right file."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

import onnxport
from onnxport import translates
from onnxport._verify.judging.tolerance import Noise, Standard, tolerance_for
from tests.core import toy

FLOAT = ir.DataType.FLOAT
RNG = np.random.default_rng(0)
FLOATS, POSITIVE = RNG.standard_normal((2, 6), "f"), RNG.random((2, 6), "f")
IDS, ONES = np.array([[3, 9, 4, 7]]), np.ones((2, 6), "f")


@pytest.fixture
def check(tmp_path):
    """Exports one op, whose translation takes a number that is right in one file and wrong in the other."""

    def run(inputs, function, translation, right, wrong, **options):
        model = toy.Model(("y", "step", list(inputs)), functions={"step": function})

        def export(number):
            plugins = [toy, translates("step")(lambda op, *values: translation(op, number, *values))]
            return onnxport.export(model, inputs, tmp_path / "model.onnx", plugins=plugins, **options)

        assert export(right).report.verified
        with pytest.raises(onnxport.MismatchError):
            export(wrong)

    return run


def test_large_values_reach_a_clip(check):
    check({"x": FLOATS}, lambda x: np.minimum(x, 40), lambda op, top, x: op.Min(x, top), 40.0, 1e30)


def test_small_values_show_an_epsilon(check):
    check({"x": FLOATS + 9}, lambda x: x / (abs(x) + 1e-7), lambda op, eps, x: x / (op.Abs(x) + eps), 1e-7, 1e-6)


def test_a_positive_example_gets_both_signs(check):
    check({"x": POSITIVE}, lambda x: x * 2, lambda op, keeps, x: (x if keeps else op.Abs(x)) * 2, True, False)


def test_a_value_is_put_on_a_threshold(check):
    def translation(op, strict, x):
        return x > 0.37 if strict else x >= 0.37

    check({"x": POSITIVE}, lambda x: x > 0.37, translation, True, False)


def test_a_tie_in_rounding_is_found_behind_a_scale(check):
    def translation(op, to_even, x):
        return op.Round(x * 10) if to_even else op.Floor(x * 10 + 0.5) + op.Round(x * 10) * 0

    check({"x": FLOATS}, lambda x: np.rint(x * 10), translation, True, False)


def test_a_mask_of_ones_gets_padding(check):
    check({"x": FLOATS, "mask": ONES}, np.multiply, lambda op, used, x, mask: x * mask if used else x * 1.5 / 1.5, 1, 0)


def test_a_scalar_takes_each_number_that_the_model_knows(check):
    def translation(op, last, mode):
        return op.cast(op.Equal(mode, 517), FLOAT) + op.cast(op.Equal(mode, 733), FLOAT) * last

    def function(mode):
        return np.float32(mode == 517) + np.float32(mode == 733) * 2

    check({"mode": np.array([5])}, function, translation, 2, 3)


def test_integers_become_negative_and_large(check):
    def translation(op, dtype, ids):
        return op.cast(op.cast(ids, dtype), ir.DataType.INT64) + 1

    for narrow in (ir.DataType.UINT32, FLOAT):
        check({"ids": IDS}, lambda ids: ids + 1, translation, ir.DataType.INT64, narrow)


def test_a_model_that_insists_on_probabilities_gets_others(check):
    def function(p):
        if p.min() < 0 or not np.allclose(p.sum(-1), 1, atol=1e-5):
            raise ValueError("no probabilities")
        return p * p

    check({"p": np.full((2, 4), 0.25, "f")}, function, lambda op, ok, p: p * (p if ok else 0.25), True, False)


def test_a_model_that_is_nan_but_in_a_narrow_range_is_tried_there(check):
    def translation(op, factor, x):
        return (op.Log(x - 270) + op.Sqrt(-x + 420)) * factor

    check({"x": FLOATS}, lambda x: np.log(x - 270) + np.sqrt(420 - x), translation, 1.0, 2.0)


def test_a_length_that_the_model_knows_is_passed(check):
    def translation(op, last, x):
        return x + op.cast(op.Min(op.arange(x.dims[1]), last), FLOAT)

    def function(x):
        return x + np.minimum(np.arange(x.shape[1]), 5000).astype("f")

    check({"x": (1, "length")}, function, translation, 5000, 5001)


@pytest.mark.parametrize("options", [{}, {"fp16": True}, {"rtol": 1e-2}])
def test_a_small_column_in_a_single_row_has_its_own_scale(check, options):
    offsets = np.float32([900] * 5 + [0])

    def translation(op, factor, x):
        return op.Tanh(x * np.float32([1] * 5 + [factor])) + offsets

    check({"x": FLOATS[:1]}, lambda x: np.tanh(x) + offsets, translation, 1, 0.5, **options)


def test_a_nan_of_the_originals_is_left_out_but_not_one_of_the_files(check):
    def translation(op, least, x):
        return op.Sqrt(x) + op.Sqrt(x - least) * 0

    check({"x": POSITIVE + 1}, np.sqrt, translation, 0.0, 0.01)


def test_scores_that_narrowing_makes_equal_do_not_excuse_the_wrong_one_of_equals(check):
    def translation(op, last, x):
        return op.ArgMax(x, axis=1, keepdims=0, select_last_index=last)

    check({"x": FLOATS}, lambda x: x.argmax(1), translation, 0, 1, fp16=True)


def test_two_inputs_are_made_equal(check):
    def translation(op, strict, a, b):
        return op.Where(a > b if strict else a >= b, a, -b)

    check({"a": FLOATS[0, :2], "b": FLOATS[1, :2]}, lambda a, b: np.where(a > b, a, -b), translation, True, False)


def test_terms_that_cancel_among_large_neighbours_are_noise_and_a_flip_beside_large_values_is_not():
    def noise_of(expected, rerun):
        return tolerance_for(expected, expected, Standard(decides=True), Noise([rerun]), None).noise

    heads = (
        np.random.default_rng(0).standard_normal((5, 20, 20), "f") * np.logspace(0, -30, 5, dtype="f")[:, None, None]
    )
    heads[0, 0, 0] = 0
    assert noise_of(heads, heads + 1e-7 * np.abs(heads).mean((1, 2), keepdims=True))

    prices_and_chances = np.stack([np.linspace(1e5, 2e5, 20, dtype="f"), np.linspace(0.1, 0.9, 20, dtype="f")], 1)
    flipped = prices_and_chances.copy()
    flipped[3, 1] += 0.5
    assert noise_of(prices_and_chances, flipped) is None

    masked = np.where(np.tri(40, k=-20), np.random.default_rng(0).random((40, 40), "f"), -1e9).astype("f")
    flipped = masked.copy()
    flipped[25, 3] += 0.5
    assert noise_of(masked, flipped) is None

    # bfloat16 has as many distinct tiny values as large ones, so their median is far below the usual size.
    logits, noise = np.random.default_rng(0).standard_normal((2, 20, 32000), "f")
    logits[:, 7] /= 100
    assert noise_of(logits.astype(ml_dtypes.bfloat16), (logits + 0.03 * noise).astype(ml_dtypes.bfloat16))
