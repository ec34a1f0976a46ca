"""PEFT's adapters, through transformers' own methods. `test_changes.py` needs no PEFT."""

import pytest
import torch
from generation_support import assert_generates_alike, pair, prompts
from support import assert_same_results
from tiny_models import from_config, tokens

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.slow


def lora(alpha):
    return peft.LoraConfig(
        r=2, lora_alpha=alpha, target_modules=["q_proj", "v_proj"], init_lora_weights=False
    )


def test_the_cache_of_graphs_tells_one_alpha_from_another():
    for alpha in 8, 32:
        models = pair("llama")
        for model in models:
            torch.manual_seed(1)
            model.add_adapter(lora(alpha))
        assert_generates_alike(models, prompts(2, 3), tokens=2)


def test_adapters_are_loaded_switched_and_disabled_after_the_first_call(tmp_path):
    for name in "a", "b":
        tuned = from_config("llama", "AutoModelForCausalLM")
        tuned.add_adapter(lora(8))
        tuned.save_pretrained(tmp_path / name)
    models, inputs = pair("llama", use_cache=False), tokens(2, 5)
    before = models[0](**inputs).logits
    for change in (
        lambda it: it.load_adapter(str(tmp_path / "a"), "a"),
        lambda it: (it.load_adapter(str(tmp_path / "b"), "b"), it.set_adapter("b")),
        lambda it: it.set_adapter("a"),
        lambda it: it.disable_adapters(),
    ):
        for model in models:
            change(model)
        with torch.no_grad():
            ours, theirs = (it(**inputs).logits for it in models)
        assert_same_results(ours, theirs, 1e-4)
        assert not torch.allclose(ours, before, atol=1e-3)
        before = ours
