"""Sampling at a real vocabulary's size, against transformers' warpers in float64."""

import numpy as np
import pytest
import torch
import transformers

from tilecast.pipelines.generation.sampling import choose, likeliest
from tilecast.pipelines.generation.settings import GenerationSettings

DRAWS = 1000
WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


def scores_of(kind, size=20_011):
    random = np.random.default_rng(0)
    scores = random.normal(0, 1 if kind == "flat" else 4, size).astype(np.float32)
    if kind == "masked":
        scores[random.permutation(size)[7:]] = -np.inf
    return scores.round() if kind == "tied" else scores


@pytest.mark.parametrize("kind", ["peaked", "flat", "masked"])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.5},
        {"top_k": 300},
        {"top_p": 0.3},
        {"top_p": 0.97},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "min_p": 0.05},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(kind, settings):
    scores, random = scores_of(kind), np.random.default_rng(1)
    warped = torch.tensor(scores, dtype=torch.float64)[None]
    for name, value in settings.items():
        warped = WARPERS[name](value)(None, warped)
    chances, asked = warped[0].softmax(0).numpy(), GenerationSettings(do_sample=True, **settings)
    drawn = [choose(scores, asked, random) for _ in range(DRAWS)]
    shares = np.bincount(drawn, minlength=len(scores)) / DRAWS
    assert not shares[chances == 0].any()
    for order in slice(None), np.argsort(scores):  # Kolmogorov and Smirnov's test, at 0.1%
        assert abs((shares - chances)[order].cumsum()).max() < 1.95 / DRAWS**0.5


@pytest.mark.parametrize("settings", [{"temperature": 1e-300}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_extreme_settings_give_the_likeliest(settings):
    scores, asked = scores_of("flat") * 1e30, GenerationSettings(do_sample=True, **settings)
    with np.errstate(all="raise"):
        assert choose(scores, asked, np.random.default_rng(0)) == scores.argmax()


@pytest.mark.parametrize("kind", ["peaked", "masked", "tied"])
@pytest.mark.parametrize("size", [1, 9, 257, 20_011])
def test_the_likeliest_are_those_of_a_stable_sort(kind, size):
    scores = scores_of(kind, size)
    for count in 1, 2, 8, 100, 256, 6000:
        assert [*likeliest(scores, count)] == [*np.argsort(-scores, kind="stable")[:count]]
