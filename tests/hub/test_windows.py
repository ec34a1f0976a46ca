"""Sliding windows give back the pages that they hide, and change no result by it."""

import copy

import pytest
import torch
from generation_support import assert_generates_alike, pair, prompts
from support import assert_same_results

import tilecast as tc

WINDOW = 20
MIXED = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
LONG = {"sliding_window": WINDOW, "max_position_embeddings": 1024}


@pytest.fixture(scope="module")
def models():
    return pair("gemma3_text", **MIXED, **LONG)


def read(model, ids, cache=None, chunk=37):
    for part in ids.split(chunk, 1):
        result = model(part, past_key_values=cache, use_cache=True)
        cache = result[1]
    return result.logits[:, -1], cache


def pages_in(cache):
    pools = cache.layers[0].sequences[0].cache.pools
    return [pool.pages_in_use for pool in pools.values()]


@torch.no_grad()
def test_a_window_holds_a_few_pages_at_any_length(models):
    model, source = models
    ids = prompts(1, 900)["input_ids"]
    logits, cache = read(model, ids)
    assert_same_results(logits, source(ids).logits[:, -1], 1e-4)
    assert pages_in(cache) == [15, 3]

    twin = copy.deepcopy(cache)
    with pytest.raises(tc.UnsupportedError, match="sliding window has freed"):
        cache.crop(700)
    cache.crop(-70)
    other = torch.cat([ids[:, :830], ids[:, :100]], 1)
    assert_same_results(read(model, ids[:, :100], cache)[0], source(other).logits[:, -1], 1e-4)
    other = torch.cat([ids, ids[:, :5]], 1)
    assert_same_results(read(model, ids[:, :5], twin)[0], source(other).logits[:, -1], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"num_beams": 3}])
def test_padded_prompts_generate_past_a_freed_page(models, settings):
    assert_generates_alike(models, prompts(2, 205), 12, **settings)


@pytest.mark.slow
@torch.no_grad()
def test_a_window_that_the_mask_ignores_frees_nothing():
    model, source = pair("llama", **LONG)
    ids = prompts(1, 300)["input_ids"]
    logits, cache = read(model, ids)
    assert_same_results(logits, source(ids, use_cache=False).logits[:, -1], 1e-4)
    assert pages_in(cache) == [5]
