import copy

import pytest
import torch
from support import assert_same_results
from tiny_models import from_config, tokens

from tilecast.hub.pretrained import compiled
from tilecast.ir import ops
from tilecast.runtime.mesh import Mesh
from tilecast.runtime.options import Options

MODELS = {
    "llama": ("AutoModelForCausalLM", {"num_attention_heads": 8, "num_key_value_heads": 4}),
    "t5": ("AutoModelForSeq2SeqLM", {"decoder_start_token_id": 1}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "caches", "all_reduces"), [("llama", 2, 2), ("t5", 4, 3)])
def test_generation_keeps_each_head_of_the_cache_with_its_attention(kind, caches, all_reduces):
    auto_class, changes = MODELS[kind]
    source = from_config(kind, auto_class, **changes)
    spread = compiled(copy.deepcopy(source), Options(mesh=Mesh((2, 3))))
    settings = {"min_new_tokens": 5, "max_new_tokens": 5, "do_sample": False}
    settings |= {"return_dict_in_generate": True, "output_logits": True}
    for batch, beams in (3, 1), (1, 3):  # beams move from one row of the mesh to the other
        inputs = tokens(batch, 6) | {"attention_mask": torch.ones(batch, 6, dtype=torch.long)}
        ours, theirs = (
            it.generate(**inputs, **settings, num_beams=beams) for it in (spread, source)
        )
        assert ours.sequences.tolist() == theirs.sequences.tolist()
        assert_same_results(ours.logits, theirs.logits, 1e-4)

    step = spread.programs[-1]
    assert f"all-reduces: {all_reduces}," in step.explain()
    assert "the batch is split" in step.explain()
    partitioned = step._executable.partition.graph
    heads = [it.shape[2] for it in partitioned.inputs if isinstance(it.op, ops.Pages)]
    assert heads == [2, 1, 1] * caches
