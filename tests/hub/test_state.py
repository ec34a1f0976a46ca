"""Generating with experts, recurrent state and scaled RoPE, against transformers' own."""

import copy
import re

import pytest
import torch
from generation_support import assert_generates_alike, pair, prompts
from support import assert_same_results

import tilecast as tc
from tilecast.runtime.kv_cache.sequences import KVCache

slow = pytest.mark.slow
DELTA_NET = {
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
    "head_dim": 16,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
MAMBA_2 = {"num_heads": 8, "n_groups": 2, "state_size": 8, "chunk_size": 4}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.0, 2, 3, 4]}


@pytest.fixture(scope="module")
def mamba():
    torch.manual_seed(0)
    return pair("mamba2", initializer_range=0.3, **MAMBA_2)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("lfm2", {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}),
        pytest.param("qwen3_next", DELTA_NET, marks=slow),
        pytest.param("mamba", {"state_size": 4}, marks=slow),
        pytest.param("mixtral", {"num_local_experts": 4}, marks=slow),
    ],
)
def test_one_program_serves_every_length(kind, changes):
    models = pair(kind, initializer_range=0.2, **changes)
    for batch, length in (1, 1), (3, 70):
        assert_generates_alike(models, prompts(batch, length))
    assert len(models[0].programs) == 1


@pytest.mark.slow
def test_beams_fork_recurrent_state(mamba):
    assert_generates_alike(mamba, prompts(2, 11), num_beams=3)
    assert "linear_recurrence" in mamba[0].programs[0].explain()


def test_recurrent_state_goes_on_by_several_tokens_but_not_back(mamba):
    model, source = mamba
    ids = prompts(1, 9)["input_ids"]
    with torch.no_grad():
        expected = source(ids).logits
    cache = model(ids[:, :5], use_cache=True)[1]
    with pytest.raises(tc.UnsupportedError, match="cannot go back"):
        cache.crop(-1)
    for each in copy.deepcopy(cache), cache:
        assert_same_results(model(ids[:, 5:], cache_params=each).logits, expected[:, 5:], 1e-4)


def test_padding_in_a_ragged_batch_leaves_state_alone(mamba):
    model, source = mamba
    ids, cache = prompts(3, 9)["input_ids"], KVCache()
    model(ids[:, :2], use_cache=True)
    program, sequences = model.programs[0], [cache.sequence() for _ in ids]
    with torch.no_grad():
        expected = source(ids).logits
    for counts in [4, 1, 0], [1, 3, 2], [1, 1, 1]:
        before = [sequence.length for sequence in sequences]
        past, new = max(before), max(counts)
        step = torch.stack(
            [row[start : start + new] for row, start in zip(ids, before, strict=True)]
        )
        columns = torch.arange(past + new) - past
        mask = (columns >= -torch.tensor(before)[:, None]) & (
            columns < torch.tensor(counts)[:, None]
        )
        given = {
            "input_ids": step,
            "attention_mask": mask.long(),
            "logits_to_keep": torch.arange(new),
        }
        logits = program(**given, sequences=sequences, counts=counts)["logits"]
        for row, (start, count) in enumerate(zip(before, counts, strict=True)):
            assert_same_results(logits[row, :count], expected[row, start : start + count], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "dynamic", "factor": 4.0},
        pytest.param(
            LONG_ROPE | {"factor": 4.0, "original_max_position_embeddings": 8}, marks=slow
        ),
    ],
)
def test_rope_that_changes_with_the_length(rope):
    rope = rope | {"rope_theta": 100.0}
    models = pair("llama", max_position_embeddings=8, rope_parameters=rope, initializer_range=0.3)
    assert_generates_alike(models, prompts(2, 5), tokens=9)
    assert_generates_alike(models, prompts(1, 20))


WINDOWED = {"sliding_window": 4, "layer_types": ["sliding_attention"]}
LATENT = {"kv_lora_rank": 6, "q_lora_rank": 6, "qk_rope_head_dim": 8, "qk_nope_head_dim": 4}


@slow
@pytest.mark.parametrize(
    ("kind", "attention", "changes"),
    [
        ("gemma2", "eager", WINDOWED | {"attn_logit_softcapping": 0.1}),
        ("gpt_oss", "eager", WINDOWED | {"num_local_experts": 4}),
        ("deepseek_v3", "sdpa", LATENT | {"v_head_dim": 12, "num_key_value_heads": 4}),
    ],
)
def test_caps_sinks_and_latent_attention_read_the_cache_in_place(kind, attention, changes):
    models = pair(kind, attention=attention, initializer_range=0.3, **changes)
    assert_generates_alike(models, prompts(3, 70))
    steps = models[0].programs[0].explain()
    assert "packed_attention" in steps
    whole = (line for line in steps.splitlines() if re.search(r"float32.*(past|pages)", line))
    assert [line.split("->")[0].split()[-1] for line in whole] == ["put"] * 2
