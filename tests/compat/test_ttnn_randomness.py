"""Random ops, by their statistics."""

import pytest
import torch
from ttnn_support import put, put_integers, ttnn

COUNT = 4000


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda x: ttnn.randn(x.shape, x.device(), seed=1), 0, 1),
        (lambda x: ttnn.uniform(x, **{"from": 2, "to": 5}, seed=1), 3.5, 0.75),
        (lambda x: ttnn.bernoulli(x, seed=1), 0.25, 0.1875),
    ],
)
def test_draws_have_their_distribution_and_follow_their_seed(device, draw, mean, variance):
    first, second = (ttnn.to_torch(draw(put(torch.full([COUNT], 0.25), device))) for _ in range(2))
    assert torch.equal(first, second)
    assert first.float().mean() == pytest.approx(mean, abs=0.05)
    assert first.float().var() == pytest.approx(variance, rel=0.1)


def test_no_draw_is_rounded_up_to_the_end_of_its_range(device):
    assert ttnn.to_torch(ttnn.rand([COUNT], device, seed=1)).max() < 1


@pytest.mark.parametrize(
    ("k", "p", "chances"),
    [(4, 1, [1, 4, 2, 3]), (3, 1, [0, 4, 2, 3]), (4, 0.6, [0, 4, 0, 3]), (4, 0, [0, 1, 0, 0])],
)
def test_sampling_draws_from_the_best_scores(device, k, p, chances):
    scores = torch.tensor([1.0, 4, 2, 3]).log().expand(1, 1, COUNT, 4) / 2
    indices = put_integers(torch.arange(10, 14).expand(scores.shape), device)
    settings = (put(torch.full([COUNT], float(number)), device) for number in (k, p, 2))
    drawn = ttnn.to_torch(ttnn.sampling(put(scores, device), indices, *settings, seed=1))
    shares = (drawn.flatten() - 10).bincount(minlength=4) / COUNT
    assert shares.tolist() == pytest.approx([chance / sum(chances) for chance in chances], abs=0.03)
