"""Well-known architectures, each from a tiny config and with its default attention."""

import pytest
import torch
import transformers
from generation_support import CAUSAL, SEQ2SEQ, assert_generates_alike, pair, prompts
from support import assert_same_results
from tiny_models import from_config, tokens

import tilecast as tc


def translation(batch, length):
    return tokens(batch, length) | {"decoder_input_ids": tokens(batch, length // 2)["input_ids"]}


def image(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def captioned_image(batch, length):
    return tokens(batch, length) | image(batch, length)


def spectrogram(batch, length):
    return {"input_features": torch.randn(batch, 8, 16)}


def transcription(batch, length):
    return spectrogram(batch, length) | {"decoder_input_ids": tokens(batch, length)["input_ids"]}


def stages(*sizes):
    return dict(zip(("hidden_sizes", "depths"), ([*sizes], [1] * len(sizes)), strict=True))


TOWER = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 4}
WHISPER = {"num_mel_bins": 8, "max_source_positions": 8, "begin_suppress_tokens": None}
WINDOWED = {"num_hidden_layers": 2, "sliding_window": 4}
WINDOWED |= {"layer_types": ["sliding_attention", "full_attention"]}
SEGFORMER = {"num_encoder_blocks": 2, "sr_ratios": [2, 1], "num_attention_heads": [1, 2]}
SEGFORMER |= {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2]}
EFFICIENTNET = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
EFFICIENTNET |= {"kernel_sizes": [3, 5], "in_channels": [32, 16], "out_channels": [16, 24]}
EFFICIENTNET |= {"strides": [1, 2], "num_block_repeats": [1, 2], "expand_ratios": [1, 2]}
DETR = {"backbone_config": transformers.ResNetConfig(**stages(16, 32)), "num_queries": 5}

# By name: transformers' name, the inputs, and what else makes the config small.
FORWARD = {
    "RoBERTa": ("roberta", tokens, {}),
    "XLM-RoBERTa": ("xlm-roberta", tokens, {}),
    "ALBERT": ("albert", tokens, {}),
    "ELECTRA": ("electra", tokens, {}),
    "MPNet": ("mpnet", tokens, {}),
    "ModernBERT": ("modernbert", tokens, {**WINDOWED, "sliding_window": 2, "local_attention": 4}),
    "GPT-2": ("gpt2", tokens, {}),
    "GPT-J": ("gptj", tokens, {}),
    "GPT-NeoX": ("gpt_neox", tokens, {}),
    "OPT": ("opt", tokens, {"word_embed_proj_dim": 32, "ffn_dim": 40}),
    "BLOOM": ("bloom", tokens, {}),
    "Mistral": ("mistral", tokens, {}),
    "Falcon": ("falcon", tokens, {"ffn_hidden_size": 40}),
    "Phi": ("phi", tokens, {}),
    "Qwen3": ("qwen3", tokens, {}),
    "T5": ("t5", translation, {}),
    "BART": ("bart", translation, {}),
    "Marian": ("marian", translation, {}),
    "Whisper": ("whisper", transcription, WHISPER),
    "ViT": ("vit", image, {}),
    "BEiT": ("beit", image, {"use_relative_position_bias": True}),
    "Swin": ("swin", image, {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 2}),
    "SegFormer": ("segformer", image, stages(8, 16) | SEGFORMER),
    "CLIP": (
        "clip",
        captioned_image,
        {
            "text_config": TOWER | {"vocab_size": 99, "bos_token_id": 1, "eos_token_id": 2},
            "vision_config": TOWER | {"image_size": 32, "patch_size": 8},
        },
    ),
    "DETR": ("detr", image, DETR),
    "EfficientNet": ("efficientnet", image, EFFICIENTNET),
    "ConvNeXt": ("convnext", image, {"num_stages": 2, **stages(8, 16)}),
    "MobileNetV2": ("mobilenet_v2", image, {"depth_multiplier": 0.1, "finegrained_output": False}),
    "Gemma 2": ("gemma2", tokens, WINDOWED),
    "GPT-Neo": (
        "gpt_neo",
        tokens,
        {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 4},
    ),
    "XLNet": ("xlnet", tokens, {"d_inner": 40, "d_head": 8, "use_mems_eval": False}),
}
GENERATING = {
    "GPT-Neo": ("gpt_neo", CAUSAL, FORWARD["GPT-Neo"][2]),
    "GPT-NeoX": ("gpt_neox", CAUSAL, {}),
    "GPTBigCode": ("gpt_bigcode", CAUSAL, {}),
    "OPT": ("opt", CAUSAL, FORWARD["OPT"][2]),
    "BLOOM": ("bloom", CAUSAL, {}),
    "Falcon": ("falcon", CAUSAL, FORWARD["Falcon"][2]),
    "Qwen2": ("qwen2", CAUSAL, {}),
    "Qwen3": ("qwen3", CAUSAL, {}),
    "Phi-3": ("phi3", CAUSAL, {}),
    "Gemma 2": ("gemma2", CAUSAL, WINDOWED),
    "Gemma 3": ("gemma3_text", CAUSAL, WINDOWED),
    "BART": ("bart", SEQ2SEQ, {"forced_eos_token_id": None}),
    "Whisper": ("whisper", "AutoModelForSpeechSeq2Seq", WHISPER),
}

UNFUSED = "GPT-Neo", "XLNet"


@pytest.mark.slow
@pytest.mark.parametrize("name", FORWARD)
def test_forward_pass(name):
    kind, inputs, changes = FORWARD[name]
    model, other = from_config(kind, use_cache=False, **changes), inputs(3, 21)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # or tiny weights leave nothing to compare
            torch.nn.init.ones_(layer.weight)
    program = tc.compile(model, inputs(2, 9))
    with torch.no_grad():
        assert_same_results(program(**other), model(**other), 1e-4)
    is_unfused = name in UNFUSED
    steps = program.explain()
    assert ("softmax" in steps) == ("attention not fused" in steps) == is_unfused


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERATING)
def test_generation(name):
    kind, auto_class, changes = GENERATING[name]
    models = pair(kind, auto_class, **changes)
    inputs = spectrogram(3, 0) if name == "Whisper" else prompts(3, 7, auto_class == CAUSAL)
    assert_generates_alike(models, inputs, tokens=3)


@pytest.mark.slow
@pytest.mark.parametrize("length", [3, 7, 12])
def test_generation_with_longrope_below_across_and_past_its_threshold(length):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 8}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    models = pair("phi3", rope_parameters=rope, original_max_position_embeddings=8)
    assert_generates_alike(models, prompts(2, length), tokens=4)
