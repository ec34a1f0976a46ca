"""What the check against the source adds to a compile, and another way of calling to memory."""

import gc
import os
import tempfile
import time
from typing import Any
from unittest.mock import patch

import psutil
import torch
from timing import seconds

import tilecast as tc
from tilecast.bench.workload import Workload
from tilecast.frontends.pytorch import capture
from tilecast.hub.loading import silence_transformers

BERT = Workload("google-bert/bert-large-cased-whole-word-masking-finetuned-squad", 1, 384)
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def share_of_the_check() -> None:
    """Both times come from one compile, since two compiles differ by more than the check takes."""
    checking, cross_check = [], capture.cross_check

    def timed(*arguments: Any) -> None:
        checking.append(seconds(lambda: cross_check(*arguments)))

    module, inputs = BERT.load()
    with patch.object(capture, "cross_check", timed):
        began = time.perf_counter()
        tc.compile(module, inputs)
        rest = time.perf_counter() - began - sum(checking)
    print(f"the check adds {sum(checking):.2f} s to {rest:.1f} s: {sum(checking) / rest:.1%}")


def memory_of_other_calls() -> None:
    def resident() -> int:
        gc.collect()
        return psutil.Process().memory_info().rss

    model, ids = tc.from_pretrained(DECODER), torch.arange(32).view(1, 32)
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8)
    before = resident()
    model(ids)
    model(ids, attention_mask=torch.ones_like(ids), output_hidden_states=True)
    added = (resident() - before) / 1e6
    print(f"{len(model.programs) - 1} more ways of calling, after generate, add {added:.0f} MB")


if __name__ == "__main__":
    silence_transformers()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILECAST_CACHE"] = cache
        share_of_the_check()
        memory_of_other_calls()
