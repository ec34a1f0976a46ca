"""Whole models on meshes in one process. Each is exported once, and loaded onto each mesh."""

import functools
import re

import numpy as np
import pytest
import tiny_models
import torch
from support import assert_same_results
from tiny_models import from_config, tokens

import tilecast as tc
from tilecast.ir.interpreter import interpret
from tilecast.passes.sharding.report import column_recipes

MODELS = {
    "bert": lambda: tiny_models.bert(num_attention_heads=6, hidden_size=48),
    "t5": lambda: from_config("t5", "AutoModelForSeq2SeqLM"),
    "llama": lambda: from_config(
        "llama",
        "AutoModelForCausalLM",
        num_attention_heads=6,
        num_key_value_heads=3,
        hidden_size=48,
    ),
    "gpt2": lambda: from_config("gpt2", "AutoModelForCausalLM"),
}
# Two for each layer, and a third for the cross-attention of T5's decoder.
ALL_REDUCES = {"bert": 4, "t5": 2 + 3, "llama": 2, "gpt2": 2}


def inputs_for(name, batch, length):
    decoding = {"decoder_input_ids": tokens(batch, 3)["input_ids"]} if name == "t5" else {}
    return tokens(batch, length) | decoding


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(name):
        torch.manual_seed(1)
        model, path = MODELS[name](), tmp_path_factory.mktemp(name) / "model.tcast"
        for parameter in model.parameters():  # biases start as zeros, which would hide a fault
            parameter.data += torch.randn_like(parameter) / 10
        tc.compile(model, inputs_for(name, 2, 5), mesh=tc.Mesh((1, 2))).save(path)
        return model.requires_grad_(False), path

    return save


def assert_agrees(program, model, inputs):
    expected = {name: it for name, it in model(**inputs).items() if torch.is_tensor(it)}
    assert_same_results(dict(program(**inputs)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (1, 8), (8, 4)], ids=str)
@pytest.mark.parametrize("name", ["bert", "t5", "llama"])
def test_a_mesh_gives_the_models_results(saved, name, shape):
    model, path = saved(name)
    program = tc.load(path, mesh=tc.Mesh(shape))
    for batch, length in [(1, 1), (3, 7), (11, 4)]:
        assert_agrees(program, model, inputs_for(name, batch, length))
    plan = program.explain()
    assert f"all-reduces: {ALL_REDUCES[name]}," in plan
    assert ("the batch is split" in plan) == (shape[0] > 1)


def test_one_product_for_queries_keys_and_values_is_split_by_heads(saved):
    model, path = saved("gpt2")
    program = tc.load(path, mesh=tc.Mesh(2))
    assert_agrees(program, model, tokens(3, 7))
    assert "all-reduces: 2," in program.explain()
    fused = model.transformer.h[0].attn.c_attn.weight.numpy()
    held = shards_of(program, 1)["transformer.h.0.attn.c_attn.weight"]
    assert sorted(it.tobytes() for it in held) == sorted(
        fused[:, start : start + 16].tobytes() for start in (16, 48, 80)
    )


def shards_of(program, column):
    """What one column holds of each source weight."""
    held = {}
    for recipe in column_recipes(program._executable.partition, column):
        (array,) = interpret(recipe, weight=program._module.weights.sources.__getitem__)
        held.setdefault(recipe.nodes[0].op.label, []).append(array)
    return held


def test_each_device_holds_its_own_heads_features_and_words(saved):
    model, path = saved("llama")
    program = tc.load(path, mesh=tc.Mesh((1, 4)))
    weights = {name: it.numpy() for name, it in model.state_dict().items()}
    layer = "model.layers.0"
    words = np.array_split(np.arange(tiny_models.VOCABULARY), 4)
    for column in range(4):
        held = shards_of(program, column)
        queries, keys = (slice(size * column, size * column + size) for size in (16, 8))
        features, width = (slice(size * column, size * column + size) for size in (10, 12))
        expected = {
            "model.embed_tokens.weight": lambda it, at=width: it[:, at],
            f"{layer}.mlp.gate_proj.weight": lambda it, at=features: it[at].T,
            f"{layer}.mlp.down_proj.weight": lambda it, at=features: it[:, at].T,
            f"{layer}.post_attention_layernorm.weight": lambda it: it,
            "lm_head.weight": lambda it, at=words[column]: it[at].T,
        }
        attention = {
            f"{layer}.self_attn.q_proj.weight": lambda it, at=queries: it[at].T,
            f"{layer}.self_attn.v_proj.weight": lambda it, at=keys: it[at].T,
            f"{layer}.self_attn.o_proj.weight": lambda it, at=queries: it[:, at].T,
        }
        if column == 3:  # three groups of heads leave it none
            assert held.keys().isdisjoint(attention)
        for name, share in (expected | attention if column < 3 else expected).items():
            np.testing.assert_array_equal(*held[name], share(weights[name]), err_msg=name)


def test_the_plan_shows_shares_and_traffic(saved):
    plan = tc.load(saved("bert")[1], mesh=tc.Mesh((2, 4))).explain()
    assert "mesh 2x4, in one process" in plan
    heads = r"all_reduce -> float32\[s0, s1, 48\], from shares of 2 \+ 2 \+ 1 \+ 1  # .*attention"
    assert len(re.findall(heads, plan)) == 2
    # One embedding and four sums of 48 floats, and 2 logits.
    assert f"results of {(5 * 48 + 2) * 4}*s0*s1 bytes" in plan


def test_devices_in_one_process_share_their_replicas(saved):
    _, path = saved("bert")
    two, sixteen = (tc.load(path, mesh=tc.Mesh((rows, 2)))._executable for rows in (1, 8))
    assert sixteen.weights.nbytes == two.weights.nbytes
    labels = [label for label in sixteen.weights.by_label if "embeddings.LayerNorm.weight" in label]
    assert len(labels) == 1


def test_padding_is_skipped_on_a_mesh(saved):
    model, path = saved("bert")
    spread, inputs = tc.load(path, skip_padding=True, mesh=tc.Mesh((2, 2))), tokens(3, 9)
    expected = model(**inputs).start_logits * inputs["attention_mask"]
    assert_same_results(spread(**inputs)["start_logits"], expected)
    assert "all-reduces: 4," in spread.explain()
    assert "the batch is split" in spread.explain()


def test_weights_are_updated_and_saved_on_a_mesh(saved, tmp_path):
    program = tc.load(saved("t5")[1], mesh=tc.Mesh((2, 2)))
    other, inputs = MODELS["t5"]().requires_grad_(False), inputs_for("t5", 3, 6)
    program.update_weights(other.state_dict())
    assert_agrees(program, other, inputs)
    program.save(tmp_path / "updated.tcast")
    assert_agrees(tc.load(tmp_path / "updated.tcast", mesh=tc.Mesh((8, 4))), other, inputs)


def test_a_bad_sample_in_any_row_is_refused(saved):
    program, inputs = tc.load(saved("bert")[1], mesh=tc.Mesh((2, 2))), tokens(4, 5)
    inputs["input_ids"][3, 1] = 99
    with pytest.raises(tc.InputError, match=r"index 99 is outside.*'input_ids'"):
        program(**inputs)


def test_a_mesh_is_verified_and_profiled(saved):
    model, path = saved("bert")
    program, inputs = tc.load(path, mesh=tc.Mesh((2, 2))), tokens(3, 5)
    assert tc.verify(program, model, inputs).passed
    row = {name: it[:2] for name, it in inputs.items()}  # a profile is of the first
    profiles = program.profile(**inputs), tc.load(path, mesh=tc.Mesh(4)).profile(**row)
    assert len({sum(step.flops for step in it.steps) for it in profiles}) == 1
