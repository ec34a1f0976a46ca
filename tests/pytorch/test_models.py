"""Unmodified models, compiled for a batch of one and then called at other sizes."""

import pytest
import torch
from support import as_module, assert_matches_torch
from tiny_models import from_config, tokens
from torch import nn

from tilecast.frontends.pytorch.export import for_inference

RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 16}


def translation(batch, length):
    return tokens(batch, length) | {"decoder_input_ids": tokens(batch, length // 2)["input_ids"]}


def image(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def sound(batch, length):
    return {"input_values": torch.randn(batch, 400 * length)}


def assert_runs_fused(model, inputs, attentions):
    with for_inference(model):
        program = assert_matches_torch(model, inputs(1, 9), inputs(3, 21), tolerance=1e-4)
    steps = program.explain()
    assert steps.count("packed_attention") == attentions and "softmax" not in steps
    return steps


@pytest.mark.parametrize(
    ("kind", "head", "attention", "changes"),
    [
        ("distilbert", "QuestionAnswering", "sdpa", {}),
        ("deberta-v2", "QuestionAnswering", "eager", RELATIVE),
        ("mobilebert", "QuestionAnswering", "sdpa", {}),
        ("gpt2", "CausalLM", "eager", {}),
        ("llama", "SequenceClassification", "sdpa", {"pad_token_id": 1}),
        ("t5", "Seq2SeqLM", "eager", {}),
    ],
)
def test_text_models_take_every_size(kind, head, attention, changes):
    model = from_config(kind, f"AutoModelFor{head}", attention, **changes)
    inputs, attentions = (translation, 3) if model.config.is_encoder_decoder else (tokens, 1)
    assert "where" not in assert_runs_fused(model, inputs, attentions)


def test_vision_transformer():
    assert_runs_fused(from_config("dinov2"), image, 1)


def test_strided_layers_leave_no_conditions():
    model = from_config("resnet", hidden_sizes=[16, 32], depths=[1, 1])
    program = assert_matches_torch(
        model, (torch.randn(1, 3, 32, 32),), (torch.randn(3, 3, 21, 47),)
    )
    assert "where" not in program.explain()


def test_speech_model():
    sizes = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    assert_runs_fused(from_config("wav2vec2", "AutoModelForCTC", **sizes), sound, 1)


def test_torch_transformer():
    def inputs(batch, length):
        return {
            "src": torch.randn(batch, length, 16),
            "tgt": torch.randn(batch, length // 2, 16),
            "tgt_mask": nn.Transformer.generate_square_subsequent_mask(length // 2),
            "tgt_is_causal": True,
            "src_key_padding_mask": tokens(batch, length)["attention_mask"] == 0,
        }

    # With gradients off, torch's own fast path gives zeros at padded positions.
    model = nn.Transformer(16, 2, 1, 1, 24, batch_first=True).eval()
    model.encoder.use_nested_tensor = False
    assert_runs_fused(model, inputs, 3)


def test_multi_head_attention_with_its_weights():
    attention = as_module(nn.MultiheadAttention(16, 2))
    example, other = (tuple(torch.randn(3, *sizes, 16)) for sizes in ((9, 1), (21, 3)))
    assert_matches_torch(attention, example, other)
