"""The default tolerances, as the manual gives them."""

import re
from pathlib import Path

import pytest

from tilecast.ir.dtypes import BF16, F16, F32, F64, I64
from tilecast.runtime.tolerances import dtype_tolerance, precision_tolerance


def test_the_manual_has_the_tolerance_of_each_type():
    page = (Path(__file__).parents[2] / "docs" / "checking.md").read_text()
    listed = re.search(r"\| default tolerance \|(.*)\|", page)[1].split("|")
    assert [*map(float, listed)] == [
        dtype_tolerance([I64, it]) for it in (I64, F64, F32, F16, BF16)
    ]


@pytest.mark.parametrize(
    ("precision", "on_a_cpu", "on_a_gpu"),
    [
        ("float32", (0, 1e-4), (0, 1e-4)),
        ("16bit", (1e-2, 1e-3), (3e-2, 3e-2)),
        ("8bit", (5e-2, 5e-2), (5e-2, 5e-2)),
    ],
)
def test_a_gpu_need_only_be_as_accurate_as_bfloat16(precision, on_a_cpu, on_a_gpu):
    assert precision_tolerance(precision, "cpu") == on_a_cpu
    assert precision_tolerance(precision, "cuda:1") == on_a_gpu
