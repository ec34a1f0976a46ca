"""The decode loop, against transformers' `generate`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from graph_support import has_block_float
from tiny_models import POSITIONS, from_config, saved, word_tokenizer

import tilecast as tc
from tilecast.runtime.program import Program

TEMPLATE = (
    "{% for m in messages %}{{ m.role == 'user' and 'w1' or 'w2' }} {{ m.content }} {% endfor %}"
)
PROMPTS = [[5, 9, 7], [8], [*range(10, 85)], [4, 4, 6, 4, 4, 6, 4]]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    source, tokenizer = saved(folder, "llama", "AutoModelForCausalLM"), word_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return source, tc.pipeline(folder), folder


def expected(source, prompt, **settings):
    ids = torch.tensor([prompt])
    tokens = source.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0].tolist()
    return tokens[1 if source.config.is_encoder_decoder else len(prompt) :]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 2},
        {"no_repeat_ngram_size": 1, "eos_token_id": [*range(20, 50)], "min_new_tokens": 5},
        {"suppress_tokens": [*range(40)], "begin_suppress_tokens": [*range(40, 80)]},
        {"forced_bos_token_id": 11, "forced_eos_token_id": 12, "min_length": 6},
        {"num_beams": 3},
        {"num_beams": 4, "length_penalty": 2.0, "eos_token_id": [*range(20, 35)]},
        {"num_beams": 2, "early_stopping": True, "eos_token_id": [*range(20, 45)]},
        {"num_beams": 3, "early_stopping": "never", "eos_token_id": [*range(20, 45)]},
    ],
    ids=str,
)
def test_tokens_are_those_of_transformers(llama, settings):
    source, pipe, _ = llama
    settings = {"max_new_tokens": 12} | settings
    actual = [it.tokens for it in pipe.generate(PROMPTS, **settings)]
    assert actual == [expected(source, prompt, **settings) for prompt in PROMPTS]


def test_bad_words(llama):
    source, pipe, _ = llama
    plain = pipe.generate(PROMPTS[0], max_new_tokens=8).tokens
    settings = {"max_new_tokens": 8, "bad_words_ids": [plain[1:3], plain[5:6]]}
    assert pipe.generate(PROMPTS[0], **settings).tokens == expected(source, PROMPTS[0], **settings)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_encoder_and_a_decoder(tmp_path, kind):
    source = saved(tmp_path, kind, "AutoModelForSeq2SeqLM", decoder_start_token_id=1)
    pipe = tc.pipeline(tmp_path)
    for settings in ({"max_new_tokens": 6}, {"max_new_tokens": 6, "num_beams": 3}):
        actual = [it.tokens for it in pipe.generate(PROMPTS, **settings)]
        assert actual == [expected(source, prompt, **settings) for prompt in PROMPTS]


@pytest.mark.slow
def test_a_decoder_with_no_first_token_is_refused(tmp_path):
    saved(tmp_path, "t5", "AutoModelForSeq2SeqLM")
    with pytest.raises(tc.ModelError, match="decoder_start_token_id"):
        tc.pipeline(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_k": 5}, {"top_p": 0.4}, {"min_p": 0.3}, {"top_k": 9, "top_p": 0.7}],
    ids=str,
)
def test_samples_follow_the_distribution_of_transformers(llama, settings):
    source, pipe, _ = llama
    settings = {"do_sample": True, "temperature": 0.7, "top_k": 0, "max_new_tokens": 1} | settings
    ids = torch.tensor(PROMPTS[:1])
    result = source.generate(ids, **settings, output_scores=True, return_dict_in_generate=True)
    chances = result.scores[0][0].softmax(0).numpy()
    drawn = [pipe.generate(PROMPTS[0], seed=seed, **settings).tokens[0] for seed in range(300)]
    shares = np.bincount(drawn, minlength=len(chances)) / len(drawn)
    assert not shares[chances == 0].any()
    assert (abs(shares - chances) <= 4 * np.sqrt(chances / len(drawn)) + 0.01).all()


def test_a_seed_may_come_from_numpy(llama):
    settings = {"temperature": 1, "max_new_tokens": 9}
    assert llama[1]("w1", seed=np.int64(3), **settings) == llama[1]("w1", seed=3, **settings)


def test_log_probabilities_ignore_penalties(llama):
    source, pipe, _ = llama
    made = pipe.generate(
        PROMPTS[0], max_new_tokens=4, logprobs=2, frequency_penalty=9, min_new_tokens=4
    )
    assert len({*made.tokens}) == 4
    logs = source(torch.tensor([PROMPTS[0] + made.tokens])).logits[0, 2:-1].log_softmax(1).detach()
    for row, (token, logprob, likeliest) in zip(logs, made.logprobs, strict=True):
        assert logprob == pytest.approx(row[token].item(), abs=1e-4)
        assert [it for it, _ in likeliest] == row.topk(2).indices.tolist()


def test_a_result_depends_on_nothing_around_it(llama):
    """Not on other threads, on a cache so small that it preempts, or on prompt lookup."""
    pipe = tc.pipeline(llama[2])

    def generate(at, **more):
        settings = {"temperature": 0.3, "seed": at, "min_new_tokens": 70, "max_new_tokens": 70}
        return pipe.generate(PROMPTS[at % 4], logprobs=0, **settings, **more).logprobs

    alone = [*map(generate, range(8))]
    assert [generate(at, prompt_lookup=4) for at in range(8)] == alone
    with ThreadPoolExecutor(8) as threads:
        assert [*threads.map(generate, range(8))] == alone
    pipe.scheduler.capacity = 210
    settings = {"min_new_tokens": 140, "max_new_tokens": 140}
    together = pipe.generate([PROMPTS[0], PROMPTS[1], PROMPTS[3]], **settings)
    assert pipe.scheduler.preemptions
    assert [it.tokens for it in together] == [
        pipe.generate(PROMPTS[at], **settings).tokens for at in (0, 1, 3)
    ]


def test_a_chat_reads_only_its_new_turn(llama):
    source, pipe, _ = llama
    messages = [{"role": "user", "content": "w30 " * 70}]
    first = pipe.generate(messages, max_new_tokens=3)
    messages += [{"role": "assistant", "content": "w7"}, {"role": "user", "content": "w8"}]
    second = pipe.generate(messages, max_new_tokens=5)
    assert second.cached_tokens >= first.prompt_tokens == 71
    assert second.tokens == expected(source, [6, *[35] * 70, 7, 12, 6, 13], max_new_tokens=5)


def test_a_stream_ends_before_its_stop_string(llama):
    pipe, settings = llama[1], {"max_new_tokens": 12, "no_repeat_ngram_size": 1}
    settings["suppress_tokens"] = [*range(15)]
    whole = pipe("w1 w2", **settings)
    assert "".join(pipe.stream("w1 w2", **settings)) == whole
    stop = whole[13:19]  # across two tokens
    assert "".join(pipe.stream("w1 w2", stop=stop, **settings)) == whole[:13]
    assert pipe.generate("w1 w2", stop=[stop], **settings).finish_reason == "stop"


def test_an_abandoned_stream_frees_its_place(llama):
    pipe = llama[1]
    stream = pipe.stream("w1", max_new_tokens=100, suppress_tokens=[*range(5)])
    next(stream)
    stream.close()
    pipe("w2", max_new_tokens=1)
    assert pipe.scheduler.is_idle


def test_new_weights_wait_for_running_requests_and_drop_the_cache(llama):
    source, _, folder = llama
    pipe, other = tc.pipeline(folder), from_config("llama", "AutoModelForCausalLM")
    settings = {"max_new_tokens": 9, "suppress_tokens": [*range(5)]}
    old = pipe(PROMPTS[2], **settings)
    stream = pipe.stream(PROMPTS[2], **settings)
    begun = next(stream)
    pipe.update_weights(other.state_dict())
    assert begun + "".join(stream) == old
    assert pipe.generate(PROMPTS[2], **settings).tokens == expected(other, PROMPTS[2], **settings)
    fresh = tc.pipeline(folder).generate(PROMPTS[2], **settings)
    assert fresh.tokens == expected(source, PROMPTS[2], **settings)


def test_generation_ends_with_the_context(llama):
    made = llama[1].generate([7] * (POSITIONS - 2), min_new_tokens=50)
    assert (len(made.tokens), made.finish_reason) == (3, "length")


@pytest.mark.parametrize(
    ("prompt", "settings", "problem"),
    [
        ([7] * 161, {}, "161 tokens, and the model takes 160"),
        ([99], {}, "no token 99"),
        ([[]], {}, "prompt is empty"),
        ("\udcff", {}, "not valid UTF-8"),
        (3, {}, "the input is int"),
        ([{"content": "w1"}], {}, "not the messages"),
        ("w1", {"logit_bias": {500: 1}}, "no token 500"),
        ("w1", {"temprature": 1}, "did you mean 'temperature'"),
        ("w1", {"top_p": float("nan")}, "top_p is nan"),
        ("w1", {"suppress_tokens": [*range(99)]}, "no token to choose"),
    ],
    ids=lambda it: str(it)[:20].encode(errors="ignore").decode(),
)
def test_bad_input_is_named_and_harms_nothing(llama, prompt, settings, problem):
    source, pipe, _ = llama
    with pytest.raises(tc.Error, match=problem):
        pipe(prompt, **settings)
    assert pipe.generate([8], max_new_tokens=3).tokens == expected(source, [8], max_new_tokens=3)


def test_a_cache_of_16_bits_holds_large_keys_and_values(tmp_path):
    source = saved(tmp_path, "llama", "AutoModelForCausalLM")
    attention = source.model.layers[0].self_attn
    with torch.no_grad():  # past the range of float16
        for name, factor in {"q": 2**-15, "k": 2**15, "v": 2**15, "o": 2**-15}.items():
            getattr(attention, f"{name}_proj").weight *= factor
    source.save_pretrained(tmp_path)
    pipe = tc.pipeline(tmp_path, precision="16bit")
    made = pipe.generate(PROMPTS[2], max_new_tokens=5, min_new_tokens=5, logprobs=0)
    logs = source(torch.tensor([PROMPTS[2] + made.tokens])).logits[0, -6:-1].log_softmax(1).detach()
    expected = logs[range(5), made.tokens]
    np.testing.assert_allclose([it.logprob for it in made.logprobs], expected, atol=3e-3)
    assert ("put -> float16" in pipe.explain()) == has_block_float()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("lfm2", {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}),
        pytest.param("mamba", {"state_size": 4}, marks=pytest.mark.slow),
        pytest.param("mixtral", {"num_local_experts": 4}, marks=pytest.mark.slow),
    ],
)
def test_recurrent_state_and_experts(tmp_path, kind, changes):
    """Such state cannot go back, so only a prompt that extends a whole sequence reuses it."""
    source = saved(tmp_path, kind, "AutoModelForCausalLM", **changes)
    pipe, settings = tc.pipeline(tmp_path), {"max_new_tokens": 5, "min_new_tokens": 5}
    first = [it.tokens for it in pipe.generate(PROMPTS, **settings)]
    assert first == [expected(source, prompt, **settings) for prompt in PROMPTS]
    for prompt, cached in (PROMPTS[2] + first[2] + [9], 79), (PROMPTS[2][:70], 0):
        made = pipe.generate(prompt, prompt_lookup=3, **settings)
        assert made.tokens == expected(source, prompt, **settings)
        assert made.cached_tokens == cached or kind == "mixtral"


def test_an_interrupted_step_leaves_no_state_for_later_prompts(tmp_path, monkeypatch):
    layers = {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
    source = saved(tmp_path, "lfm2", "AutoModelForCausalLM", **layers)
    pipe, run, results = tc.pipeline(tmp_path), Program._run, []

    def interrupted(program, call):
        results.append(run(program, call))
        if len(results) == 2:  # a signal's handler runs as soon as native code returns
            raise KeyboardInterrupt
        return results[-1]

    monkeypatch.setattr(Program, "_run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pipe(PROMPTS[0], min_new_tokens=5)
    (made,) = pipe.generate(longer := [*PROMPTS[0], 9], max_new_tokens=1, logprobs=0).logprobs
    logs = source(torch.tensor([longer])).logits[0, -1].log_softmax(0)
    assert made.logprob == pytest.approx(logs.max().item(), abs=1e-4)
