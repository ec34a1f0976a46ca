"""The type of an op's result, and how it is rounded."""

import pytest
import torch
from torch.nn import functional as F

import tilecast as tc
from tilecast import ops


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("bfloat16", "bfloat16", "bfloat16"),
        ("bfloat16", "float16", "float32"),
        ("float16", "int32", "float16"),
        ("bfloat8_b", "bfloat8_b", "bfloat8_b"),
        ("bfloat8_b", "bfloat4_b", "bfloat16"),
        ("uint8", "int16", "int16"),
        ("float64", "bfloat16", "float64"),
        ("bfloat16", 0.5, "bfloat16"),
        ("uint8", 3, "uint8"),
        ("int32", 0.5, "float32"),
    ],
)
def test_the_type_of_a_result(a, b, result):
    graph = tc.Graph()
    other = graph.input("b", [4], b) if isinstance(b, str) else b
    assert (graph.input("a", [4], a) + other).dtype == result


def test_a_result_is_rounded_once():
    random = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(it, generator=random).bfloat16() for it in [(15, 18), (7, 18), (7,)]
    )
    exact = F.linear(x.double(), weight.double(), bias.double())
    operands = [*map(tc.tensor, (x, weight, bias))]
    assert torch.equal(ops.linear(*operands).torch(), exact.bfloat16())
    torch.testing.assert_close(ops.linear(*operands, dtype="float32").torch(), exact.float())


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_integers_do_not_wrap_on_the_way_to_a_wider_type(dtype):
    x = tc.tensor([-128] * 4096, "int8")
    assert ops.matmul(x, x, dtype=dtype).numpy() == 128 * 128 * 4096
    assert ops.add(x, x, dtype=dtype).numpy()[0] == -256


def test_a_float64_result_is_computed_in_float64():
    assert ops.divide(tc.tensor(1.0), 3, dtype="float64").numpy() == 1 / 3


@pytest.mark.parametrize("op", [ops.floor, ops.ceil, ops.round, ops.trunc])
def test_rounding_leaves_integers_alone(op):
    assert op(tc.tensor(2**40 + 1)).numpy().item() == 2**40 + 1


def test_a_padded_mask_stays_bool():
    padded = ops.pad(tc.tensor([True]), [(1, 0)])
    assert (padded.dtype, padded.numpy().tolist()) == ("bool", [False, True])
