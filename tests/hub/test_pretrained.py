"""`from_pretrained` on saved tiny models, alone and inside transformers' pipelines."""

import copy

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support import assert_same_results
from tiny_models import assert_same_answers, from_config, saved, tokens, word_tokenizer

import tilecast as tc
from tilecast import from_pretrained


@pytest.mark.parametrize(
    ("task", "auto_class"),
    [
        ("text-classification", "AutoModelForSequenceClassification"),
        ("token-classification", "AutoModelForTokenClassification"),
        ("feature-extraction", "AutoModel"),
        ("fill-mask", "AutoModelForMaskedLM"),
    ],
)
def test_text_pipelines(tmp_path, task, auto_class):
    source, model = saved(tmp_path, "bert", auto_class), from_pretrained(tmp_path)
    ours, theirs = (
        transformers.pipeline(task, model=it, tokenizer=word_tokenizer(), device="cpu")
        for it in (model, source)
    )
    texts = ["w1 w2 [MASK]", "w3 [MASK] w4 w5 w6 w7"]
    assert_same_answers(ours(texts), theirs(texts))
    assert_same_answers(ours(texts, batch_size=2), theirs(texts, batch_size=2))
    assert len(model.programs) == 1


def test_text_generation_pipeline(tmp_path):
    source, model = saved(tmp_path, "gpt2", "AutoModelForCausalLM"), from_pretrained(tmp_path)
    ours, theirs = (
        transformers.pipeline("text-generation", model=it, tokenizer=word_tokenizer(), device="cpu")
        for it in (model, source)
    )
    settings = {"do_sample": False, "max_new_tokens": 5, "batch_size": 2}
    assert ours(["w1 w2", "w3 w4 w5"], **settings) == theirs(["w1 w2", "w3 w4 w5"], **settings)


def test_image_pipeline(tmp_path):
    source = saved(tmp_path, "vit", "AutoModelForImageClassification")
    model = from_pretrained(tmp_path)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))
    ours, theirs = (
        transformers.pipeline(
            "image-classification", model=it, image_processor=processor, device="cpu"
        )
        for it in (model, source)
    )
    assert_same_answers(ours(image), theirs(image))


@pytest.mark.slow
def test_a_half_precision_checkpoint_with_another_head_and_other_arguments(tmp_path):
    source = from_config("gpt2", "AutoModelForCausalLM").half()
    source.save_pretrained(tmp_path)
    model, inputs = from_pretrained(tmp_path, head="AutoModel", threads=1), tokens(2, 5)
    with torch.no_grad():
        expected = source.float().transformer(**inputs, use_cache=False)
        unmasked = source.transformer(inputs["input_ids"], use_cache=False)
    assert_same_results(model(**inputs), expected)
    assert_same_results(model(inputs["input_ids"]), unmasked)
    assert len(model.programs) == 2


def test_programs_follow_load_state_dict_and_are_verified_against_the_source(tmp_path):
    saved(tmp_path, "bert")
    model, other, inputs = from_pretrained(tmp_path).eval(), from_config("bert"), tokens(2, 5)
    model(**inputs)
    twin = copy.deepcopy(model)
    model.load_state_dict(other.state_dict())
    assert not twin.programs
    assert not torch.equal(twin.pooler.dense.weight, other.pooler.dense.weight)
    assert tc.compare(other(**inputs), model(**inputs))
    (program,) = model.programs
    assert tc.verify(program, model, inputs)
    program.update_weights({"pooler.dense.bias": torch.ones(32)})
    assert tc.verify(program, model, inputs).first_divergence.startswith("pooler")


@pytest.mark.parametrize("head", [None, "AutoModel"])
def test_no_layer_is_left_with_random_weights(tmp_path, head):
    source = from_config("bert")
    source.pooler = None
    source.save_pretrained(tmp_path)
    assert from_pretrained(tmp_path, head=head).pooler is None
    source.config.num_hidden_layers += 1
    source.config.save_pretrained(tmp_path)
    with pytest.raises(tc.ModelError, match=r"no trained encoder\.layer\.1"):
        from_pretrained(tmp_path, head=head)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda folder: from_pretrained(folder / "absent"), "cannot load"),
        (lambda folder: from_pretrained(folder, thread=1), "no option 'thread'"),
        (lambda folder: from_pretrained(folder, precision="2bit"), "precision is '2bit'"),
        (lambda folder: from_pretrained(folder, head="BertTokenizer"), "head is 'BertTokenizer'"),
        (lambda folder: from_pretrained(folder, head="BertForMaskedLM"), "has no trained"),
        (lambda folder: from_pretrained(folder).half(), "cannot move to torch.float16"),
        (lambda folder: from_pretrained(folder).train(), "cannot train"),
        (lambda folder: from_pretrained(folder)(1, input_ids=1), "do not fit the model"),
    ],
)
def test_misuse_says_why(tmp_path, use, message):
    saved(tmp_path, "bert")
    with pytest.raises(tc.Error, match=message):
        use(tmp_path)
