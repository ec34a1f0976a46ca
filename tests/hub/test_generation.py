"""`generate` on compiled models, against transformers' own."""

import copy
import re

import pytest
import torch
import transformers
from generation_support import CAUSAL, SEQ2SEQ, assert_generates_alike, pair, prompts
from support import assert_same_results
from tiny_models import POSITIONS

import tilecast as tc
from tilecast.hub.generation import graph_cache
from tilecast.hub.generation.step import cache_argument


@pytest.fixture(scope="module")
def llama():
    torch.manual_seed(0)
    return pair("llama", num_hidden_layers=2, max_position_embeddings=400)


@pytest.mark.parametrize(
    ("kind", "attention", "changes"),
    [
        ("gpt2", "sdpa", {}),
        ("llama", "eager", {"num_key_value_heads": 1}),
        ("mistral", "sdpa", {"sliding_window": 4}),
        ("gptj", "eager", {}),
    ],
)
def test_decoders_on_single_tokens_and_left_padded_batches(kind, attention, changes):
    models = pair(kind, CAUSAL, attention, **changes)
    for batch, length in (1, 1), (3, 7):
        assert_generates_alike(models, prompts(batch, length))
    assert len(models[0].programs) == 1


@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_encoder_decoders(kind):
    models = pair(kind, SEQ2SEQ, decoder_start_token_id=1, forced_eos_token_id=None)
    assert_generates_alike(models, prompts(2, 9, on_left=False))
    assert_generates_alike(models, prompts(1, 1), num_beams=3)
    assert len(models[0].programs) == 2


def test_a_call_with_a_cache_runs_the_encoder_first():
    model, source = pair("t5", SEQ2SEQ)
    inputs = {"inputs_embeds": torch.randn(2, 5, 32), "decoder_input_ids": torch.ones(2, 3).long()}
    ours, theirs = (it(**inputs, use_cache=True) for it in (model, source))
    for name in "logits", "encoder_last_hidden_state":
        assert tc.compare(theirs[name], ours[name])


def test_keys_are_neither_repeated_nor_moved_again(llama):
    assert_generates_alike(llama, prompts(1, 3))
    steps = llama[0].programs[0].explain()
    assert steps.count("packed_attention") == 2
    whole = [line for line in steps.splitlines() if re.search(r"float32.*(past|pages)", line)]
    assert [line.split("->")[0].split()[-1] for line in whole] == ["put"] * 4


def test_the_cache_grows_past_its_first_size(llama):
    assert_generates_alike(llama, prompts(2, 250), tokens=10)


@pytest.mark.parametrize("settings", [{"num_beams": 3}, {"prompt_lookup_num_tokens": 3}])
def test_searches_that_reorder_or_crop_the_cache(llama, settings):
    ids = torch.tensor([[5, 6, 7, 8] * 3])
    assert_generates_alike(llama, {"input_ids": ids}, tokens=12, **settings)


def test_seeded_sampling_is_that_of_transformers(llama):
    inputs, samples = prompts(2, 4), []
    for model in llama:
        torch.manual_seed(1)
        samples.append(model.generate(**inputs, do_sample=True, max_new_tokens=8).tolist())
    assert samples[0] == samples[1]


def test_torch_keeps_to_one_thread_only_while_generating(llama):
    seen = []
    torch.set_num_threads(2)
    note = transformers.LogitsProcessorList(
        [lambda _, x: seen.append(torch.get_num_threads()) or x]
    )
    llama[0].generate(**prompts(1, 3), max_new_tokens=1, logits_processor=note)
    assert [*seen, torch.get_num_threads()] == [1, 2]


def test_a_loop_of_ones_own_may_fork_a_cache(llama):
    model, source = llama
    ids, name = prompts(1, 9)["input_ids"], cache_argument(source)
    with torch.no_grad():
        expected = source(ids).logits
    cache = transformers.DynamicCache()
    assert_same_results(model(ids[:, :5], **{name: cache}).logits, expected[:, :5], 1e-4)
    model(ids[:, :2], **{name: copy.deepcopy(cache)})
    assert_same_results(model(ids[:, 5:], **{name: cache}).logits, expected[:, 5:], 1e-4)
    with pytest.raises(tc.InputError, match="the cache has 1 sequences"):
        model(ids.repeat(2, 1), **{name: cache})


def test_a_second_model_of_the_same_shape_skips_export_and_keeps_its_own_weights(
    llama, monkeypatch
):
    inputs = prompts(2, 4)
    assert_generates_alike(llama, inputs)
    monkeypatch.setattr(graph_cache, "import_step", None)
    torch.manual_seed(5)
    models = pair("llama", num_hidden_layers=2, max_position_embeddings=400)
    assert_generates_alike(models, inputs)
    models[0].programs[0].update_weights(llama[1].state_dict())
    assert_generates_alike((models[0], llama[1]), inputs)


def test_bad_prompts_and_caches_are_refused(llama):
    model, source = llama
    with pytest.raises(tc.InputError, match="the prompt has 401 tokens, and the model takes 400"):
        model.generate(**prompts(1, 401), max_new_tokens=1)
    with pytest.raises(tc.InputError, match="no tokens"):
        model(torch.zeros(1, 0, dtype=torch.long), use_cache=True)
    with pytest.raises(tc.InputError, match="give torch tensors"):
        model([[3, 4]], use_cache=True)
    with pytest.raises(tc.UnsupportedError, match="StaticCache"):
        model.generate(**prompts(1, 3), max_new_tokens=1, cache_implementation="static")
    name, ids = cache_argument(source), prompts(1, 3)["input_ids"]
    with pytest.raises(tc.InputError, match="filled by another model"):
        model(ids, **{name: source(ids, use_cache=True)[name]})


def test_running_out_of_positions_is_an_error_and_no_crash():
    model, _ = pair("gpt2")
    with pytest.raises(tc.InputError, match=str(POSITIONS)):
        model.generate(**prompts(1, POSITIONS - 1), min_new_tokens=5, max_new_tokens=5)
