import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxport import InputError
from onnxport.plugin import input_specs


def described(inputs):
    return [(spec.name, str(spec.shape), spec.dtype and spec.dtype.numpy().name) for spec in input_specs(inputs)]


@pytest.mark.parametrize(
    "shape",
    ["1,3,224,224", "1x3x224x224", "1X3X224X224", "(1, 3, 224, 224)", "[1,3,224,224]", "1 3 224 224", " 1, 3,224,224,",
     "(1L, 3L, 224L, 224L)", "1 x 3 x 224 x 224", "1\u00d73\u00d7224\u00d7224"],
)  # fmt: skip
def test_shapes_as_people_type_them(shape):
    assert described(f"data:{shape}") == [("data", "[1,3,224,224]", None)]
    assert described([shape]) == [(None, "[1,3,224,224]", None)]
    assert described([f"{shape}:fp16"]) == [(None, "[1,3,224,224]", "float16")]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("data:batchx3x8x8", [("data", "[batch,3,8,8]", None)]),
        ("data:Nx3xHxW", [("data", "[N,3,H,W]", None)]),
        ("ids:batch,max_len:int64", [("ids", "[batch,max_len]", "int64")]),
        ("ids:max_len", [("ids", "[max_len]", None)]),
        ("boxes:batch", [("boxes", "[batch]", None)]),
        ("x:0:1,3", [("x:0", "[1,3]", None)]),
        ("x:0:batch", [("x:0", "[batch]", None)]),
        ("0:1,3:float32", [("0", "[1,3]", "float32")]),
        ("données:-1,?", [("données", "[batch,données_dim1]", None)]),
        ("scale::float64", [("scale", "[]", "float64")]),
        ((1, 3), [(None, "[1,3]", None)]),
        ([(1, 3), (None, 2)], [(None, "[1,3]", None), (None, "[batch,2]", None)]),
        ({"a": (("n", 2), np.int32), "b": "n,4"}, [("a", "[n,2]", "int32"), ("b", "[n,4]", None)]),
        (np.zeros((2, 3), "f"), [(None, "[2,3]", "float32")]),
    ],
)
def test_forms_of_inputs(inputs, expected):
    assert described(inputs) == expected


def test_a_dimension_may_carry_a_size_to_try():
    (spec,) = input_specs("data:1,3,height=224,width = 100")
    assert [(dim.name, dim.example) for dim in spec.dims[2:]] == [("height", 224), ("width", 100)]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["data"], "'data' has no shape"),
        ("data:1,3.5", "'3.5' in the shape of 'data'"),
        ("data:1,,3", "'' in the shape of 'data'"),
        ("data:1,-2", "'-2' in the shape of 'data'"),
        ("data:1,3:float33", "'float33' is not a dtype"),
        ("data:1,3:object", "'object' is not a dtype"),
        ("data=1,3", "write NAME:SHAPE"),
        ("data:99999999999999", "above the limit"),
        (["a:1", "a:2"], "'a' is given twice"),
        ([object()], "give an array or a shape"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(InputError, match=message):
        input_specs(inputs)


@settings(derandomize=True, max_examples=500)
@given(st.text("ax:,()[]=-?0123 L.\u0663\u00b2", max_size=16))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(InputError):
        (spec,) = input_specs(text)
        assert all(not isinstance(dim, int) or dim >= 0 for dim in spec.dims)
