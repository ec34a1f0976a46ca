"""Pipelines and their engine, against transformers."""

import numpy as np
import pytest
import torch
from tiny_models import from_config, saved, saved_whisper, word_tokenizer
from transformers.models.mamba import modeling_mamba

import tilecast as tc

PROMPTS = [[5, 9, 7], [*range(10, 76)]]  # the second passes the end of a page
THREE = {"max_new_tokens": 3, "min_new_tokens": 3}


def expected(source, prompt, **settings):
    ids = torch.tensor([prompt])
    tokens = source.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0].tolist()
    return tokens[1 if source.config.is_encoder_decoder else len(prompt) :]


def assert_generates_alike(pipe, source, prompts=PROMPTS, **settings):
    actual = [made.tokens for made in pipe.generate(prompts, **THREE, **settings)]
    assert actual == [expected(source, prompt, **THREE, **settings) for prompt in prompts]


@pytest.mark.slow
def test_a_language_model_with_shared_prefixes_and_new_weights(tmp_path):
    source = saved(tmp_path, "llama", "AutoModelForCausalLM")
    pipe = tc.pipeline(tmp_path, device="cuda")
    assert "cublas_matmul" in pipe.explain()
    assert_generates_alike(pipe, source)
    made = pipe.generate([*PROMPTS[1], 8], **THREE)
    assert made.cached_tokens and made.tokens == expected(source, [*PROMPTS[1], 8], **THREE)
    assert_generates_alike(pipe, source, PROMPTS[:1], num_beams=2)
    pipe.update_weights((other := from_config("llama", "AutoModelForCausalLM")).state_dict())
    pipe.save(tmp_path / "m.tcast")
    for each in pipe, tc.pipeline(tmp_path / "m.tcast"):
        assert_generates_alike(each, other, PROMPTS[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "auto_class", "changes"),
    [
        ("t5", "AutoModelForSeq2SeqLM", {"decoder_start_token_id": 1}),
        ("mixtral", "AutoModelForCausalLM", {"num_local_experts": 4}),
        ("mamba", "AutoModelForCausalLM", {"state_size": 4}),
        (
            "lfm2",
            "AutoModelForCausalLM",
            {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
        ),
    ],
)
def test_other_kinds_of_generator(tmp_path, kind, auto_class, changes):
    if kind == "mamba" and not hasattr(modeling_mamba, "mamba_scan_forward"):
        pytest.skip("this transformers cannot go on from Mamba's state with several tokens")
    source = saved(tmp_path, kind, auto_class, **changes)
    assert_generates_alike(tc.pipeline(tmp_path, device="cuda"), source, [[5, 9, 7], [8]])


def test_embeddings(tmp_path):
    source, texts = saved(tmp_path, "bert"), ["w1 w2", "w3 w4 w5 w6 w7"]
    states = (source(**word_tokenizer()(text, return_tensors="pt"))[0] for text in texts)
    means = torch.cat([state.mean(1) for state in states]).detach()
    pipe = tc.pipeline(tmp_path, device="cuda")
    assert "cublas_matmul" in pipe.explain()
    np.testing.assert_allclose(pipe(texts), means, atol=1e-5)


@pytest.mark.slow
def test_transcription(tmp_path):
    source, extractor = saved_whisper(tmp_path)
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, 9000).astype(np.float32)
    features = extractor(sound, sampling_rate=16000, return_tensors="pt").input_features
    settings = {"max_new_tokens": 3, "suppress_tokens": [*range(90, 200)]}
    heard = tc.pipeline(tmp_path, device="cuda").transcribe(sound, **settings)
    assert heard.tokens == source.generate(features, **settings)[0].tolist()


@pytest.mark.slow
def test_a_server(tmp_path):
    pytest.importorskip("openai")  # which a GPU's machine may lack
    from serving_support import byte_tokenizer, chat_model, expected_text, serving

    (source := chat_model()).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    pipe, prompts = tc.pipeline(tmp_path, device="cuda"), ["ab", "Hello"]
    with tc.Engine(pipe) as engine, serving({"m": engine}) as site:
        answer = site.client.completions.create(
            model="m", prompt=prompts, max_tokens=3, temperature=0
        )
    texts = [choice.text for choice in answer.choices]
    assert texts == [expected_text(source, prompt, 3) for prompt in prompts]
