"""A compiled model's programs as functions of one module, and ragged steps of real decoders."""

import copy

import pytest
import torch
from support import assert_same_results
from tiny_models import VOCABULARY, from_config

import tilecast as tc
from tilecast.hub.pretrained import compiled
from tilecast.runtime.kv_cache.sequences import KVCache
from tilecast.runtime.options import Options


def ids(*shape):
    return torch.randint(3, VOCABULARY, shape)


def ragged_step(step, prompts, counts):
    """The logits of each sequence's next tokens. `prompts` has all that they will ever be given."""
    past, new = max(it.length for it in counts), max(counts.values())
    given, positions = torch.zeros(2, len(counts), new, dtype=torch.long)
    mask = torch.zeros(len(counts), past + new, dtype=torch.long)
    for row, (sequence, count) in enumerate(counts.items()):
        positions[row, :count] = torch.arange(count) + sequence.length
        given[row, :count] = prompts[sequence][positions[row, :count]]
        mask[row, past - sequence.length : past + count] = 1
    inputs = {"input_ids": given, "attention_mask": mask, "position_ids": positions}
    inputs |= {"logits_to_keep": torch.arange(new), "counts": [*counts.values()]}
    logits = step(**inputs, sequences=[*counts])["logits"]
    return [row[:count] for row, count in zip(logits, counts.values(), strict=True)]


@pytest.mark.parametrize(("kind", "changes"), [("gpt2", {}), ("mistral", {"sliding_window": 4})])
def test_a_saved_step_takes_a_ragged_batch(kind, changes, tmp_path):
    source = from_config(kind, "AutoModelForCausalLM", **changes)
    model = compiled(copy.deepcopy(source), Options())
    model.generate(ids(1, 3), attention_mask=torch.ones(1, 3, dtype=torch.long), max_new_tokens=2)
    model.programs[0].save(tmp_path / "m.tcast")

    step, cache = tc.load(tmp_path / "m.tcast"), KVCache()
    prompts = {cache.sequence(): ids(80) for _ in range(3)}
    with torch.no_grad():
        whole = {sequence: source(it[None]).logits[0] for sequence, it in prompts.items()}
    first, second, third = prompts
    for counts in {first: 64, second: 3}, {first: 1, second: 1, third: 9}, {third: 1, first: 2}:
        expected = [whole[it][it.length :][:count] for it, count in counts.items()]
        assert_same_results(ragged_step(step, prompts, counts), expected, 1e-4)


def test_every_way_of_calling_reads_the_same_prepared_weights():
    model = compiled(from_config("llama", "AutoModelForCausalLM"), Options())
    model.generate(ids(1, 3), max_new_tokens=2)
    model(ids(2, 5), use_cache=False)
    model(ids(2, 5), use_cache=False, output_hidden_states=True)
    step, *others = ({*it._executable.weights.by_label.values()} for it in model.programs)
    assert model.programs[0].functions == ("step", "forward", "forward.1")
    assert all(prepared <= step for prepared in others)
