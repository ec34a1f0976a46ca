"""Programs that were written for transformers 4, against transformers itself."""

import copy

import pybuda
import pytest
import torch
import transformers
from tiny_models import bert, tokens, word_tokenizer


@pytest.fixture(autouse=True)
def reset():
    pybuda.set_configuration_options(default_df_override=pybuda.DataFormat.Float32)
    yield
    pybuda.pybuda_reset()


class Unpacking(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        start, end = self.model(input_ids)
        return end - start


def test_a_model_that_is_told_to_give_tuples(tmp_path):
    model, ids = bert(num_hidden_layers=1).eval(), tokens(2, 5)["input_ids"]
    result = model(ids)
    expected = [result.end_logits - result.start_logits]
    model.save_pretrained(tmp_path)
    scripted = type(model).from_pretrained(tmp_path, torchscript=True)
    torch.testing.assert_close([Unpacking(scripted)(ids)], expected)
    model.config.return_dict = False
    outputs = pybuda.PyTorchModule("tuples", Unpacking(model)).run(ids)
    torch.testing.assert_close([output.value() for output in outputs], expected)
    assert model.bert.config is model.config


def test_a_feature_extractor_for_images(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(
        '{"feature_extractor_type": "ViTFeatureExtractor", "size": 8}'
    )
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path, backend="pil")
    pixels = extractor(torch.zeros(3, 5, 4, dtype=torch.uint8), return_tensors="pt").pixel_values
    assert torch.equal(pixels, -torch.ones(1, 3, 8, 8))


@pytest.mark.slow
def test_text_to_text():
    tokenizer, sizes = word_tokenizer(), {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer), num_layers=1, decoder_start_token_id=0, **sizes
    )
    torch.manual_seed(0)
    model, texts = transformers.T5ForConditionalGeneration(config).eval(), ["w1 w7 w3", "w9 w2"]
    settings = {"max_length": 5, "no_repeat_ngram_size": 1}

    def expected(text):
        ids = model.generate(tokenizer(text, return_tensors="pt").input_ids, **settings)
        return {"generated_text": tokenizer.decode(ids[0], skip_special_tokens=True)}

    old = copy.deepcopy(model)
    old.config.return_dict = old.encoder.config.return_dict = old.decoder.config.return_dict = False
    pipe = pybuda.transformers.pipeline("text2text-generation", model=old, tokenizer=tokenizer)
    assert pipe(texts, batch_size=2, **settings) == [*map(expected, texts)]
    assert pipe(texts[0], **settings) == [expected(texts[0])] != [{"generated_text": ""}]
