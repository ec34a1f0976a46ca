"""Small models of the kinds on which compilers tend to give wrong answers."""

import math

import pytest
import torch
from support import as_module, assert_matches_torch
from torch import nn
from torch.nn import functional as F

import tilecast as tc

LOWEST = torch.finfo(torch.float32).min


def heads(length, count=2, size=8):
    return [torch.randn(2, count, length, size) for _ in range(3)]


def by_hand(q, k, v, bias):
    return torch.softmax(q @ k.mT / math.sqrt(8) + bias, -1) @ v


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("shape", [(15, 1), (1, 15)])
def test_a_nan_behind_a_short_mask_spreads_as_in_torch(part, shape):
    tensors = heads(15)
    tensors[part][0, 0, 7, 1] = torch.nan  # whole vectors of hidden keys are passed over
    keep = torch.arange(15).view(shape) < 7
    assert_matches_torch(F.scaled_dot_product_attention, (*tensors, keep))


def test_a_hidden_row_gives_zeros():
    keep = torch.rand(2, 1, 70, 70) < 0.7
    keep[0, 0, 3], keep[1] = False, False
    inputs = (*heads(70), keep)
    result = assert_matches_torch(F.scaled_dot_product_attention, inputs)(*inputs)
    assert not result[0, :, 3].any() and not result[1].any()


@pytest.mark.parametrize("attention", [F.scaled_dot_product_attention, by_hand])
def test_a_row_of_the_lowest_float_stays_finite(attention):
    def masked(q, k, v, keep):
        return attention(q, k, v, torch.where(keep, 0, LOWEST))

    keep = (torch.arange(150) < 20).repeat(2, 1, 150, 1)
    keep[0, 0, 3] = False
    program = assert_matches_torch(masked, (*heads(150), keep))
    assert program(*heads(150), keep).isfinite().all()
    assert_matches_torch(attention, (*heads(150), torch.where(keep, 0, LOWEST)))


def test_two_masks_that_together_hide_a_row():
    def attention(q, k, v, padding):
        causal = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).tril()
        return torch.softmax(torch.where(causal, q @ k.mT + padding, LOWEST), -1) @ v

    assert_matches_torch(attention, (*heads(100), torch.where(torch.arange(100) < 9, LOWEST, 0)))


@pytest.mark.parametrize("kept", [range(90, 150), range(0, 150, 7), [0, 149], [77]], ids=str)
def test_masks_padded_on_the_left_or_with_holes(kept):
    keep = torch.ones(2, 1, 1, 150, dtype=torch.bool)
    keep[0, 0, 0] = torch.isin(torch.arange(150), torch.tensor(kept))
    assert_matches_torch(F.scaled_dot_product_attention, (*heads(150), keep))


@pytest.mark.parametrize(
    "attention",
    [
        lambda q, k, v: torch.softmax(q @ k.mT * 0.9, -1) @ v,
        lambda q, k, v: torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v,
        lambda q, k, v: torch.softmax(q @ k, -1) @ v,
        lambda q, k, v: torch.softmax(q @ k.mT, -2) @ v,
        lambda q, k, v: torch.softmax(q @ k.mT, -1).mT @ v,
        lambda q, k, v: torch.softmax(q.transpose(1, 2) @ k.permute(0, 2, 3, 1), -1) @ v,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, scale=2.0, is_causal=True),
        lambda q, k, v: F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True),
    ],
)
def test_attention_whose_equal_sizes_hide_a_wrong_axis(attention):
    assert_matches_torch(attention, tuple(torch.randn(3, 4, 4, 4, 4)))


def test_an_addend_that_is_no_bias():
    inputs = torch.randn(3, 3), torch.randn(3, 1), torch.randn(1, 4)
    assert assert_matches_torch(lambda a, b, c: a @ b + c, inputs)(*inputs).shape == (3, 4)


def test_layer_norm_over_several_axes():
    norm = nn.LayerNorm((3, 4, 5))
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    assert_matches_torch(norm, (torch.randn(2, 3, 4, 5),), (torch.randn(7, 3, 4, 5),))


def test_layer_norm_of_large_close_numbers():
    x = torch.tensor([[40000.0, 40001, 40002, 40003]])
    result = tc.compile(nn.LayerNorm(4), (x,))(x)
    torch.testing.assert_close(
        result, torch.tensor([[-1.342, -0.447, 0.447, 1.342]]), atol=1e-3, rtol=0
    )


def test_negative_subscripts_wrap_and_others_are_refused():
    x = torch.tensor([10, 20, 30])
    program = tc.compile(as_module(lambda x, at: x[at]), (x, torch.tensor([0, 1])))
    assert program(x, torch.tensor([-1, -3, 2])).tolist() == [30, 10, 30]
    for bad in (3, -4, 2**40):
        with pytest.raises(tc.InputError, match=f"index {bad} is outside a table of 3"):
            program(x, torch.tensor([0, bad]))


def test_integer_division_rounds_as_asked_and_never_traps():
    def divisions(a, b):
        return a // b, torch.div(a, b, rounding_mode="trunc"), a % b

    a, b = torch.tensor([-7, 7, -7, 7]), torch.tensor([2, 2, -2, -2])
    program = tc.compile(as_module(divisions), (a, b))
    assert [it.tolist() for it in program(a, b)] == [[-4, 3, 3, -4], [-3, 3, 3, -3], [1, 1, -1, -1]]
    with pytest.raises(tc.InputError, match="divided by zero"):
        program(a, b * 0)
    assert program(torch.full((4,), -(2**63)), torch.full((4,), -1))[2].tolist() == [0] * 4


@pytest.mark.parametrize("function", [F.gelu, lambda x: F.gelu(x, approximate="tanh"), torch.tanh])
def test_activations_far_from_zero_in_body_and_tail(function):
    program = tc.compile(as_module(function), (torch.ones(35),))
    for value in (*range(8, 17), -13, 1e4, -1e4):
        x = torch.full((35,), float(value))
        torch.testing.assert_close(program(x), function(x), atol=1e-7, rtol=1e-6)


def test_one_bad_row_leaves_the_others_right():
    x = torch.randn(9, 40)
    x[2, 5], x[6, 0] = math.nan, math.inf
    assert_matches_torch(nn.Sequential(nn.Linear(40, 20), nn.ReLU(), nn.LayerNorm(20)), (x,))


def test_an_attention_sink_that_is_turned_off_leaves_the_scores_whole():
    def attend(query, key, value, sinks):
        scores = query @ key.mT
        joined = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
        return joined.softmax(-1)[..., :-1] @ value

    inputs = *torch.randn(3, 2, 4, 7, 16), torch.tensor([0.5, -1e4, -1e9, -torch.inf])
    program = tc.compile(as_module(attend), inputs, check="off")
    assert "attention" in program.explain()
    torch.testing.assert_close(program(*inputs), attend(*inputs), atol=2e-4, rtol=0)
