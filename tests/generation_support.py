"""Compiled models beside their sources, and prompts for both to generate from."""

import copy

import torch
from support import assert_same_results
from tiny_models import VOCABULARY, from_config

from tilecast.hub.pretrained import compiled
from tilecast.runtime.options import Options

CAUSAL, SEQ2SEQ = "AutoModelForCausalLM", "AutoModelForSeq2SeqLM"


def pair(kind, auto_class=CAUSAL, attention=None, options=None, **changes):
    source = from_config(kind, auto_class, attention, **changes)
    return compiled(copy.deepcopy(source), options or Options()), source


def prompts(batch, length, on_left=True):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, : length // 2] = 0
    ids = torch.randint(3, VOCABULARY, (batch, length))
    return {"input_ids": ids, "attention_mask": mask if on_left else mask.flip(1)}


def assert_generates_alike(models, inputs, tokens=6, **settings):
    settings |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
    ours, theirs = (
        it.generate(**inputs, **settings, return_dict_in_generate=True, output_logits=True)
        for it in models
    )
    assert ours.sequences.tolist() == theirs.sequences.tolist()
    assert_same_results(ours.logits, theirs.logits, 1e-4)
