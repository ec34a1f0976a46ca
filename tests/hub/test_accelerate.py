"""Models that were loaded elsewhere, against themselves."""

import numpy as np
import peft
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_models import from_config, saved, tokens

import tilecast as tc

TEXTS = ["w1 w2", "w3 w4 w5 w6 w7", "w9"]


def test_a_sentence_transformer_and_a_cross_encoder(tmp_path):
    saved(tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=1)
    pairs = [("w8", text) for text in TEXTS]
    for source, answer in [
        (SentenceTransformer(str(tmp_path)), lambda it: it.encode(TEXTS)),
        (CrossEncoder(str(tmp_path)), lambda it: it.predict(pairs)),
    ]:
        fast = tc.accelerate(source, skip_padding=True)
        np.testing.assert_allclose(answer(fast), answer(source), atol=1e-5)
        assert type(fast) is type(source) and len(fast[0].model.programs) == 1
        assert not hasattr(source[0].model, "programs")


@pytest.mark.slow
def test_a_peft_model_generates():
    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    source = peft.get_peft_model(from_config("llama", "AutoModelForCausalLM"), settings)
    fast, ids = tc.accelerate(source), tokens(1, 4)["input_ids"]
    for _ in range(2):  # PEFT patches the model during the first
        assert torch.equal(*(it.generate(input_ids=ids, max_new_tokens=4) for it in (fast, source)))
    assert len(fast.programs) == 1


def test_later_compiles_can_be_forbidden():
    source = from_config("bert")
    model, inputs = tc.accelerate(source), tokens(3, 7)
    model(**tokens(2, 5))
    tc.forbid_compiles(model)
    torch.testing.assert_close(model(**inputs)[0], source(**inputs)[0])
    with pytest.raises(tc.UnsupportedError, match="compiles are forbidden"):
        model(inputs["input_ids"])
    tc.forbid_compiles(model, False)
    torch.testing.assert_close(model(inputs["input_ids"])[0], source(inputs["input_ids"])[0])


@pytest.mark.parametrize("function", [tc.accelerate, tc.forbid_compiles])
def test_any_other_module_is_refused(function):
    with pytest.raises(tc.ModelError, match="Linear"):
        function(torch.nn.Linear(2, 2))
