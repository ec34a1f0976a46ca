"""Sizes that a model computes, slices by or asks about."""

import pytest
import torch
from support import as_module, assert_matches_torch
from tiny_models import from_config
from torch import nn
from torch.nn import functional as F

import tilecast as tc


def attend(q, k):
    return F.scaled_dot_product_attention(q, k, k, is_causal=q.shape[1] > 1)


@pytest.mark.parametrize("example", [(3, 5), (1, 1)])
def test_an_example_of_zeros_does_not_vouch_for_one_query(example):
    program = tc.compile(as_module(attend), [torch.zeros(2, n, 4) for n in example], check="off")
    for queries, keys in (1, 5), (1, 1), (3, 5):
        q, k = torch.randn(2, queries, 4), torch.randn(2, keys, 4)
        try:
            torch.testing.assert_close(program(q, k), attend(q, k))
        except tc.InputError:
            assert (queries, keys) != example


def test_nor_does_an_example_of_equal_tokens():
    def model(ids, more):
        return attend(table[ids], table[more])

    table, zeros = torch.randn(9, 4), torch.zeros(2, 3, dtype=torch.long)
    with pytest.raises(tc.InputError, match="has size 1 on axis 1"):
        tc.compile(as_module(model), (zeros, zeros), check="off")(zeros[:, :1], zeros)


@pytest.mark.slow
def test_segformer_runs_with_its_default_attention():
    sizes = {"depths": [1, 1], "hidden_sizes": [8, 16], "num_attention_heads": [1, 2]}
    sizes |= {"patch_sizes": [7, 3], "strides": [4, 2], "sr_ratios": [2, 1], "mlp_ratios": [2, 2]}
    model = from_config("segformer", num_encoder_blocks=2, **sizes)
    assert_matches_torch(model, (torch.randn(2, 3, 8, 8),))  # the last stage has one query


@pytest.mark.slow
@pytest.mark.parametrize(
    ("feed", "channels"),
    [
        (lambda a, b: torch.cat([a, b], 1), (2, 2)),
        (lambda x: x[:, :4], (6,)),
        (lambda x: x.chunk(2, 1)[1], (8,)),
    ],
)
@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2d(4, 4, 3, groups=2),
        lambda: nn.ConvTranspose2d(4, 2, 2),
        lambda: nn.Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.PReLU(4)),
    ],
)
def test_channels_may_be_joined_or_cut_from_inputs(feed, channels, layer):
    def inputs(batch, side):
        return [torch.randn(batch, n, side, side) for n in channels]

    layer = layer().eval()
    assert_matches_torch(lambda *parts: layer(feed(*parts)), inputs(2, 5), inputs(3, 6))


@pytest.mark.parametrize(
    "cut",
    [
        lambda x, n: x[:, -(n // 2) :],
        lambda x, n: x[:, (n - 4) // 2 : -((n - 4) // 2)],
        lambda x, n: x[:, n // 4 : -(n // 4) : 2],
        lambda x, n: (x[:, :8], x[:, -3:], x[:, 2:5], x[:, n - 6 :], x[:, : n - 6]),
        lambda x, n: x.clone().index_fill(1, torch.tensor([0]), 2)[:, -(n // 3) :].sum(1),
    ],
)
def test_slices_with_computed_bounds_take_every_length(cut):
    others = ((torch.randn(3, n, 2),) for n in (2, 3, 4, 5, 7, 17))
    assert_matches_torch(lambda x: cut(x, x.shape[1]), (torch.randn(2, 12, 2),), *others)


def test_a_centre_crop_joins_a_convolution():
    def model(x):
        inner = shrink(x)
        margin = (x.shape[2] - inner.shape[2]) // 2
        middle = x[:, :, x.shape[2] // 4 : -(x.shape[2] // 4)]
        return shrink(x[:, :, margin:-margin] + inner), shrink(middle)

    shrink = nn.Conv1d(2, 2, 5)
    assert_matches_torch(model, (torch.randn(2, 2, 16),), (torch.randn(3, 2, 21),))


def test_a_computed_slice_may_be_written():
    def model(x):
        y = x * 2
        y[:, -(x.shape[1] // 2) :] = 0
        return y, x[:, -(x.shape[1] // 2)]

    assert_matches_torch(model, (torch.randn(2, 6),), (torch.randn(3, 9),))


@pytest.mark.parametrize(
    ("holds", "refused", "words"),
    [
        (lambda n, m: (n // 5 - 3) // 2 == 2, 60, r"\.shape\[0\] to be 35 to 44"),
        (lambda n, m: n % 4 == 0, 7, "to be a multiple of 4"),
        (lambda n, m: n % 3 == 1, 6, "to be one of 1, 4, 7 and so on"),
        (lambda n, m: n // 8 != 1, 9, "to be 1 to 7, or 16 or more"),
        (lambda n, m: n // 2 > m, 4, r"\(\S+\.shape\[0\] // 2\) > \S+\.shape\[1\]"),
    ],
)
def test_conditions_are_put_in_words(holds, refused, words):
    program = tc.compile(as_module(lambda x: x * 2 if holds(*x.shape) else x), (torch.ones(40, 3),))
    with pytest.raises(tc.InputError, match=words):
        program(torch.ones(refused, 3))
