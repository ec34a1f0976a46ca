"""`generate` with the key/value cache on the device, against transformers' own."""

import pytest
import torch
from hub.test_generation import SEQ2SEQ, assert_generates_alike, pair, prompts

from tilecast.runtime.options import Options


def test_tokens_replay_one_recording(recordings, assert_kernels_compile):
    models = pair("llama", options=Options("cuda"), max_position_embeddings=400)
    assert_generates_alike(models, prompts(2, 7), tokens=8)
    assert len(recordings) == 2  # the check of the ids, and the rest
    assert_kernels_compile()
    assert_generates_alike(models, prompts(1, 253), tokens=6)  # the cache grows on the way
    assert_generates_alike(models, prompts(1, 3), tokens=3, num_beams=2)


def test_an_encoder_and_a_decoder_at_16_bits(device):
    ours, theirs = pair("t5", SEQ2SEQ, "eager", Options("cuda", "16bit"))
    inputs, forced = prompts(2, 5, on_left=False), torch.randint(3, 90, (2, 4))
    on_device = {name: it.to(device.place) for name, it in inputs.items()}
    logits, cache = [], None
    for token in forced.to(device.place).split(1, 1):
        step = ours(**on_device, decoder_input_ids=token, use_cache=True, past_key_values=cache)
        logits.append(step.logits)
        cache = step.past_key_values
    with torch.no_grad():
        expected = theirs(**inputs, decoder_input_ids=forced).logits
    error = (torch.cat(logits, 1).cpu() - expected).norm() / expected.norm()
    assert logits[0].device == device.place and error == pytest.approx(0, abs=3e-2)
    buffers = cache.self_attention_cache.layers[0].histories._buffers.values()
    assert {it.tensor.dtype for it in buffers} == {torch.bfloat16}
