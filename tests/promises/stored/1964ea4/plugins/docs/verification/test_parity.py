def test_digits(assert_parity):  # or: from onnxport.testing import assert_parity
    assert_parity("examples/digits", {"data": ("batch", 1, 8, 8)}, "digits.onnx")
