import base64
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from tiny_models import from_config

import tilecast as tc
from tilecast.bench.generation.gguf_file import write_gguf
from tilecast.bench.generation.llama_cpp import LlamaBuild, LlamaPlayer
from tilecast.bench.generation.player import Times
from tilecast.bench.generation.referee import GenerationReferee
from tilecast.bench.generation_workload import GenerationWorkload, Passages
from tilecast.bench.results import Contestant, Entry, Results, Run
from tilecast.checking.divergence import mean_divergence

CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "vocab_size": 301,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,  # or all its distributions would be flat
}
SCALED = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
SCALED |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


@pytest.fixture
def build():
    if not (program := shutil.which("llama-perplexity")):
        pytest.skip("llama.cpp's programs are not on the path")
    return LlamaBuild(Path(program).parent)


def results_with(prompt_seconds):
    def run(engine, precision, prompt, token, divergence, size):
        times = {"seconds": [token], "prompt_seconds": [prompt]}
        return Run(Contestant(engine, precision), divergence=divergence, weight_bytes=size, **times)

    runs = [
        run("tilecast", "4bit", prompt_seconds, 0.01, 0.1, 900),
        run("llama.cpp", "Q8_0", 9, 0.04, 0, 2000),
        run("llama.cpp", "Q4_0", 3, 0.02, 0.4, 1000),
    ]
    entry = Entry("chat", "chat", 1, runs=runs, prompt_tokens=512)
    return Results(1, "today", "a machine", "cpu", 1, {"4bit": 0.5}, [entry])


def test_a_precision_is_set_against_the_mode_with_as_many_bits(bench):
    results_with(1).save(Path("results.json"))
    status, printed = bench("--show", "results.json", "--report", "page.html")
    assert status == 0 and printed.count("as fast as") == 1
    lead = "2.00 times as fast as llama.cpp Q4_0 in decoding, and 3.00 in the prompt"
    assert f"{lead}, with 0.25 of its KL, with 0.90 of its bytes" in printed
    (source,) = re.findall('src=".*?,(.*?)"', Path("page.html").read_text())
    chart = set(ElementTree.fromstring(base64.b64decode(source)).itertext())
    assert {"llama.cpp Q8_0", "decoding, tokens a second", "KL divergence, nats a token"} <= chart


def test_a_slower_prompt_is_a_regression(bench):
    results_with(1).save(Path("before.json"))
    results_with(2).save(Path("after.json"))
    status, printed = bench("--show", "after.json", "--baseline", "before.json")
    assert status == 1 and re.search("REGRESSION.* 2.00 times .* for the prompt", printed)


def test_each_phase_gets_its_faster_kind_of_attention(monkeypatch, tmp_path):
    times = {"on": Times(1, 4), "off": Times(2, 3)}
    monkeypatch.setattr(LlamaPlayer, "_times", lambda _, setting: times[setting])
    player = LlamaPlayer("Q8_0", None, 1, 1, tmp_path, LlamaBuild(tmp_path))
    player._flash_attention = set(times)
    assert player.take_turn() == (1, 3)
    times["on"] = Times(1, 2)
    assert player.take_turn() == (1, 2) and player._flash_attention == {"on"}


@pytest.mark.slow
def test_a_model_generates_beside_transformers(bench, quick, saved_entries):
    Path("config.json").write_text(json.dumps(CONFIG))
    flags = "config.json", "--length", "9", "--rounds", "2", "--results", "results.json"
    status, printed = bench(*flags, "--generate", "3", "--precision", "8bit", "--from-pytorch")
    assert status == 0 and "as fast as torch float32 in decoding" in printed
    ours, through_generate, theirs = saved_entries()[0].finished
    assert theirs.divergence < 1e-9 < ours.divergence < 1e-2
    assert through_generate.divergence == pytest.approx(ours.divergence, rel=0.1)
    assert 0 < ours.weight_bytes < theirs.weight_bytes and len(ours.prompt_seconds) == 2
    assert "takes 64 tokens in all" in bench(*flags, "--generate", "56")[1]


def test_a_model_that_llama_cpp_would_get_wrong_is_refused(tmp_path):
    pytest.importorskip("gguf")
    for kind, changes in {"gpt2": {}, "llama": {"hidden_act": "gelu"}}.items():
        with pytest.raises(tc.UnsupportedError, match="cannot write a"):
            write_gguf(from_config(kind, "AutoModelForCausalLM", **changes), tmp_path / "m.gguf")


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_parameters": SCALED, "tie_word_embeddings": True},
        {"model_type": "qwen2"},
        {"model_type": "qwen3", "head_dim": 64},
    ],
)
def test_llama_cpp_is_given_the_same_model_and_the_same_measure(build, tmp_path, changes):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | changes))
    work = GenerationWorkload(str(tmp_path / "config.json"), 9, 3)
    passages = GenerationReferee(work, tmp_path, tmp_path, torch.get_num_threads()).passages()

    def divergence(passages: Passages, folder):
        folder.mkdir()
        player = LlamaPlayer("F32", passages, 3, 1, folder, build)
        player.start()
        assert min(player.take_turn()) > 0
        return player.quality().divergence

    assert divergence(passages, tmp_path / "exact") < 1e-4
    logits = np.load(passages.logits)
    noisy = logits + np.random.default_rng(0).normal(0, 0.3, logits.shape).astype("f4")
    np.save(passages.logits, noisy)
    expected = mean_divergence(noisy, logits)
    assert divergence(passages, tmp_path / "noisy") == pytest.approx(expected, rel=0.02)
