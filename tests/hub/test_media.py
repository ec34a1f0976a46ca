"""Images in prompts and encoders' records, against transformers' own."""

import copy

import pytest
import torch
import transformers
from generation_support import assert_generates_alike, pair, prompts
from support import assert_same_results

import tilecast as tc
from tilecast.hub.pretrained import compiled
from tilecast.runtime.options import Options

IMAGE = 99
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TEXT = SMALL | {"vocab_size": 102, "num_key_value_heads": 2, "initializer_range": 0.2}


def models_of(config):
    source = transformers.AutoModelForImageTextToText.from_config(config).eval()
    return compiled(copy.deepcopy(source), Options()), source


def with_places(count, batch=1, length=9):
    inputs = prompts(batch, length + count)
    inputs["input_ids"][:, -2 - count : -2] = IMAGE
    return inputs


@pytest.mark.slow
def test_images_must_match_their_places():
    vision = SMALL | {"image_size": 8, "patch_size": 4}
    settings = {"vision_config": vision, "text_config": TEXT, "vision_feature_layer": -1}
    models = models_of(transformers.LlavaConfig(**settings, image_token_index=IMAGE))
    image = {"pixel_values": torch.randn(1, 3, 8, 8)}
    for places in 0, 3, 8:
        with pytest.raises(tc.InputError, match="Image features and image tokens do not match"):
            models[0].generate(**with_places(places), **image, max_new_tokens=2)
    assert_generates_alike(models, with_places(4, length=20) | image)
    assert len(models[0].programs) == 3  # for the image, for a prompt with one, and for text


@pytest.mark.slow
def test_images_of_any_size_with_positions_on_three_axes():
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    text = TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
    config = transformers.Qwen2VLConfig(
        vision_config=vision, text_config=text, image_token_id=IMAGE
    )
    models = models_of(config)
    for height, width in (4, 4), (2, 6):
        inputs = with_places(height * width // 4)
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == IMAGE).long()
        inputs["pixel_values"] = torch.randn(height * width, 24)
        inputs["image_grid_thw"] = torch.tensor([[1, height, width]])
        assert_generates_alike(models, inputs)
        with torch.no_grad():
            assert_same_results(*(model(**inputs).logits for model in models), 1e-4)
    assert len(models[0].programs) == 5  # only the image's encoder is compiled again


@pytest.mark.slow
def test_an_encoder_that_gives_a_mask_of_its_own():
    heads = {
        f"{side}_num_{kind}_heads": 2
        for side in ("encoder", "decoder")
        for kind in ("attention", "key_value")
    }
    layers = {"encoder_num_hidden_layers": 1, "decoder_num_hidden_layers": 1}
    models = pair(
        "moonshine", "AutoModelForSpeechSeq2Seq", **heads, **layers, initializer_range=0.2
    )
    mask = (torch.arange(6000) < torch.tensor([[6000], [2500]])).long()
    assert_generates_alike(models, {"input_values": torch.randn(2, 6000), "attention_mask": mask})
