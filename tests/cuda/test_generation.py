"""`generate` with the KV cache on the device, against transformers' own."""

import pytest
import torch
from generation_support import SEQ2SEQ, assert_generates_alike, pair, prompts
from state_support import Decoding, attention_program, running_sum_program

from tilecast.runtime.kv_cache.sequences import KVCache
from tilecast.runtime.options import Options


def test_tokens_replay_one_recording(recordings, assert_kernels_compile):
    models = pair("llama", options=Options("cuda"), max_position_embeddings=400)
    assert_generates_alike(models, prompts(2, 7), tokens=8)
    assert len(recordings) == 3  # the check of the ids, up to that of logits_to_keep, and the rest
    assert_kernels_compile()
    assert_generates_alike(models, prompts(1, 253), tokens=6)  # the cache grows on the way
    assert_generates_alike(models, prompts(1, 3), tokens=3, num_beams=2)


@pytest.mark.slow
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
    pools = cache.self_attention_cache.layers[0].sequences[0].cache.pools.values()
    buffers = [tensor for pool in pools for tensor in pool.tensors.values()]
    assert {it.tensor.dtype for it in buffers} == {torch.bfloat16}


def test_a_ragged_step_with_forks():
    decoding = Decoding(attention_program(device="cuda"))
    first, second = decoding.cache.sequence(), decoding.cache.sequence()
    decoding.step({first: 66, second: 2})
    decoding.step({first: 1, decoding.fork(first): 2, second: 3})


def test_state_of_fixed_size():
    program, sequences = running_sum_program(device="cuda"), [KVCache().sequence()]
    totals = [program(torch.ones(1, 2), sequences=sequences).tolist() for _ in range(3)]
    assert totals == [[[0, 0]], [[1, 1]], [[2, 2]]]
