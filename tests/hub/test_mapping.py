"""Weights that stay in the checkpoint's files, against those that transformers loads."""

import copy
import os
import pickle
from functools import partial

import numpy as np
import peft
import pytest
import torch
import transformers
from tiny_models import from_config, tokens

import tilecast as tc
from tilecast.frontends.pytorch.mapped import MappedParameter
from tilecast.hub.loading import load_model
from tilecast.runtime.weights import strips

WIDE = {"hidden_size": 64, "intermediate_size": 80, "head_dim": 16}


def stored(folder, kind, dtype=torch.bfloat16, **changes):
    """In shards. Gives the model as transformers loads it in float32."""
    model = from_config(kind, "AutoModelForCausalLM", **changes)
    model.to(dtype).save_pretrained(folder, max_shard_size="20KB")
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def are_mapped(model):
    return {type(it) is MappedParameter for it in model.parameters() if it.ndim > 1}


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("gemma", torch.bfloat16),
        ("gpt2", torch.float16),
        ("mixtral", torch.bfloat16),
        ("opt", torch.float32),
    ],
)
def test_tensors_are_those_that_transformers_loads(tmp_path, kind, dtype):
    """Gemma computes a buffer, and Mixtral's experts are merged."""
    expected, model = (
        stored(tmp_path, kind, dtype),
        load_model("AutoModelForCausalLM", str(tmp_path)),
    )
    assert are_mapped(model) == {True}
    assert model.generation_config == expected.generation_config
    for listed in ("named_parameters", "named_buffers"):
        tensors = [dict(getattr(it, listed)()) for it in (model, expected)]
        torch.testing.assert_close(*tensors, rtol=0, atol=0)


def test_a_model_runs_mapped_and_still_takes_any_edit(tmp_path):
    expected, inputs = stored(tmp_path, "llama"), tokens(2, 5)
    model = tc.from_pretrained(tmp_path)
    torch.testing.assert_close(model(**inputs).logits, expected(**inputs).logits)
    assert are_mapped(model) == {True}
    for it in (model, expected):
        it.lm_head.weight.data[3] += 1e-3  # finer than bfloat16
    torch.testing.assert_close(model(**inputs).logits, expected(**inputs).logits)
    assert len(model.programs) == 1


@pytest.mark.parametrize(
    "use", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)), torch.nn.Parameter]
)
def test_a_mapped_parameter_copies_as_a_plain_one(tmp_path, use):
    expected, model = stored(tmp_path, "llama"), load_model("AutoModelForCausalLM", str(tmp_path))
    assert torch.equal(use(model.lm_head.weight), expected.lm_head.weight)


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "use",
    [
        torch.tensor,
        torch.ones(1).new_tensor,
        partial(torch.as_tensor, dtype=torch.float64),
        partial(torch.asarray, copy=True, requires_grad=False),
        torch.Tensor,
    ],
)
def test_a_use_that_bypasses_the_hooks_gets_the_values(tmp_path, use):
    expected, model = stored(tmp_path, "llama"), load_model("AutoModelForCausalLM", str(tmp_path))
    assert torch.equal(use(model.lm_head.weight).float(), expected.lm_head.weight)


def test_a_mapped_parameter_cannot_lend_memory_that_it_lacks(tmp_path):
    expected, model = stored(tmp_path, "llama"), load_model("AutoModelForCausalLM", str(tmp_path))
    weight, other = model.lm_head.weight, torch.zeros(1)
    assert (weight.device.type, weight.is_cpu, weight.is_meta) == ("cpu", True, False)
    with pytest.raises(RuntimeError, match="incompatible tensor type"):
        other.data = weight
    other.data = weight.detach()
    assert torch.equal(other, expected.lm_head.weight)


def test_a_table_keeps_its_stored_type_and_strips_change_no_bit(tmp_path, monkeypatch):
    expected, inputs = stored(tmp_path, "llama", **WIDE), tokens(2, 5)
    whole = tc.compile(expected, inputs, precision="8bit", check="off")
    monkeypatch.setattr(strips, "_FOLLOWED_WHOLE", 0)
    monkeypatch.setattr(strips, "_STRIP", 1000)
    model = load_model("AutoModelForCausalLM", str(tmp_path))
    program = tc.compile(model, inputs, precision="8bit", check="off")
    np.testing.assert_array_equal(program(**inputs).logits, whole(**inputs).logits)
    saving = whole._executable.weights.nbytes - program._executable.weights.nbytes
    assert saving == expected.model.embed_tokens.weight.nbytes // 2
    program.save(tmp_path / "m.tcast")
    loaded = tc.load(tmp_path / "m.tcast")
    np.testing.assert_array_equal(loaded(**inputs).logits, whole(**inputs).logits)


def test_a_shard_that_is_missing_or_changes_is_named(tmp_path):
    stored(tmp_path, "llama")
    model, shard = (
        tc.from_pretrained(tmp_path),
        max(tmp_path.glob("*.safetensors"), key=os.path.getsize),
    )
    shard.write_bytes(shard.read_bytes()[:-8] + bytes(8))
    with pytest.raises(tc.Error, match=f"{shard.name}.*overwritten"):
        model(**tokens(2, 5))
    shard.unlink()
    with pytest.raises(tc.ModelError, match=shard.name):
        tc.from_pretrained(tmp_path)


def test_an_adapter_in_a_subfolder_brings_its_base(tmp_path):
    base, inputs = stored(tmp_path / "base", "llama"), tokens(2, 5)
    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    expected = peft.get_peft_model(base, settings).eval()
    expected.save_pretrained(tmp_path / "adapters/one")
    model = tc.from_pretrained(tmp_path / "adapters", subfolder="one", local_files_only=True)
    torch.testing.assert_close(model(**inputs).logits, expected(**inputs).logits)
