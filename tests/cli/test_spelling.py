"""Tensors that are spelled out on the command line."""

import pytest

import tilecast as tc
from tilecast.cli.spelling import parse_tensor


@pytest.mark.parametrize(
    "values",
    [
        "1 2 3 4 5 6",
        "1,2,3,4,5,6",
        " 1, 2, 3, 4, 5, 6, ",
        "1,2,3\r\n4,5,6\r\n",
        "[1 2 3 4 5 6]",
        "[1 2 3][4 5 6]",
        "[1,2,3] [4,5,6]",
        "[[1., 2., 3.],\n [4., 5., 6.]]",
        "[[[1 2 3][4 5 6]]]",
    ],
)
def test_spellings_of_one_tensor(values):
    assert parse_tensor(f"1x2x3xf32={values}").tolist() == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("2x2xf32=1,5 2,5", "'1,5' could be one number or several"),
        ("2x2xf32=[-1,5e3, 2,5]", "'-1,5e3' could be one number"),
        ("3xf32=7 1.000,5", "'1.000,5' could be one number"),
        ("4xi32=1,000,000 2", "'1,000,000' could be one number"),
        ("2xf32=1,,2", "a value is missing"),
        ("2xf32=,5", "a value is missing"),
        ("2x2xf32=[[1 2 3][4]]", "differ in length or depth"),
        ("2x2xf32=[1 2] 3 4", "differ in length or depth"),
        ("2x2xf32=[[1][]]", "differ in length or depth"),
        ("3x2xf32=[[1 2 3][4 5 6]]", r"the shape \[2, 3\], and the tensor \[3, 2\]"),
        ("2x2xf32=[[1 2][3 4]", "never closed"),
        ("f32=" + "[" * 66, "nest over 64 deep"),
        ("2x2xf32=1 2][3 4", "has no"),
        ("2x2xf32=[]", "takes 4 values or one, and has 0"),
        ("f16=70000", "does not fit f16"),
        ("bf16=1e39", "does not fit bf16"),
        ("f64=-1e400", "does not fit f64"),
    ],
)
def test_what_could_be_misread_is_refused(text, problem):
    with pytest.raises(tc.InputError, match=problem):
        parse_tensor(text)


def test_the_limits_of_a_type_are_taken():
    assert parse_tensor("3xf16=65504 -inf Infinity").tolist() == [65504, -1e999, 1e999]
