"""Decoding speed through `generate` and a pipeline, beside torch eager and llama.cpp."""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import llama_peer
import numpy as np
import torch

import tilecast as tc
from tilecast.hub.loading import load, load_model, silence_transformers
from tilecast.runtime.options import PRECISIONS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = NEW_TOKENS = 128
TEXT = "A compiler reads a model once, and writes native code that is then run many times. " * 20


class Clock(list[float]):
    """A streamer that notes when the prompt, and then each token, arrives."""

    def put(self, _: Any) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass


def generate(model: Any, ids: torch.Tensor) -> tuple[float, float]:
    """Tokens a second: in the prompt, and after the first new one."""
    clock = Clock()
    model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        eos_token_id=None,
        max_new_tokens=NEW_TOKENS,
        streamer=clock,
    )
    return PROMPT_TOKENS / (clock[1] - clock[0]), (NEW_TOKENS - 1) / (clock[-1] - clock[1])


def decode(pipeline: Any, ids: torch.Tensor) -> tuple[float, float]:
    """The same through a pipeline's own loop, which is made to read the whole prompt again."""
    pipeline.scheduler.between_jobs(lambda: None)
    job = pipeline.job(
        ids[0].tolist(), do_sample=False, eos_token_id=None, max_new_tokens=NEW_TOKENS
    )
    clock = [time.perf_counter()]
    pipeline.scheduler.add(job)
    for is_ready in (lambda: job.generated, lambda: job.is_done):
        pipeline.scheduler.run_until(is_ready)
        clock.append(time.perf_counter())
    return PROMPT_TOKENS / (clock[1] - clock[0]), (NEW_TOKENS - 1) / (clock[2] - clock[1])


def bytes_per_token(model: Any) -> int:
    """The packed matrices, and the mean size of the KV cache."""
    executable = model.programs[0]._executable
    types = (it.recipe.outputs[0].type for it in executable.weights.by_label.values())
    cache = model.programs[0].bytes_per_token * (PROMPT_TOKENS + NEW_TOKENS // 2)
    return sum(it.nbytes for it in types if it.rank == 3) + cache


def main(rounds: int, folder: Path) -> None:
    if llama_bench := shutil.which("llama-bench"):
        llama_peer.require_native(llama_bench)
    source = load_model("AutoModelForCausalLM", MODEL)
    ids = load("AutoTokenizer", MODEL)(TEXT, return_tensors="pt").input_ids[:, :PROMPT_TOKENS]
    models = {it: tc.from_pretrained(MODEL, precision=it) for it in PRECISIONS}
    contestants: dict[str, Callable[[], tuple[float, float]]] = {
        name: partial(generate, it, ids) for name, it in {"torch eager": source, **models}.items()
    }
    for precision in PRECISIONS:
        pipeline = tc.pipeline(MODEL, precision=precision)
        contestants[f"{precision}, pipeline"] = partial(decode, pipeline, ids)
    if llama_bench:
        llama_peer.write_gguf(source, gguf := folder / "model.gguf")
        lengths = PROMPT_TOKENS, NEW_TOKENS
        contestants["llama.cpp Q8_0"] = partial(llama_peer.rates, llama_bench, gguf, *lengths)

    inputs = {"attention_mask": torch.ones_like(ids), "position_ids": torch.arange(ids.shape[1])}
    with torch.no_grad():
        expected = source(ids).logits
    for name, model in models.items():
        logits = model(ids, **inputs, use_cache=True).logits
        print(f"{name}: logits off by {(logits - expected).norm() / expected.norm():.1e}")

    rates = np.array([[run() for run in contestants.values()] for _ in range(rounds)])
    bandwidth = models["float32"].programs[0]._executable.ceilings().bytes
    print(f"memory: {bandwidth / 1e9:.1f} GB/s")
    for at, name in enumerate(contestants):
        prompt, decoding = np.median(rates[:, at], 0)
        ratio = statistics.median(rates[:, at, 1] / rates[:, 0, 1])
        line = f"{name}: prompt {prompt:.0f}, decoding {decoding:.1f} tokens/s, {ratio:.2f}x eager"
        traffic = bytes_per_token(models[name]) * decoding if name in models else 0
        print(f"{line}, {traffic / 1e9:.1f} GB/s" if traffic else line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    silence_transformers()
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().rounds, Path(scratch))
