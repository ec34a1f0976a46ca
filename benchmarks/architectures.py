"""A mixture of experts and a hybrid, on random weights at published shapes, through `generate`."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import tilecast as tc
from tilecast.hub.loading import silence_transformers

PROMPT_TOKENS, NEW_TOKENS = 512, 24
CONTEXTS = 128, 2048

_GRANITE = {"vocab_size": 49155, "hidden_size": 1024, "num_hidden_layers": 24}
_GRANITE |= {"num_attention_heads": 16, "num_key_value_heads": 8, "tie_word_embeddings": True}
_EXPERTS = {"intermediate_size": 512, "num_local_experts": 32, "num_experts_per_tok": 8}
_QWEN = {"vocab_size": 248320, "hidden_size": 1024, "intermediate_size": 3584, "head_dim": 256}
_QWEN |= {"num_hidden_layers": 24, "num_attention_heads": 8, "num_key_value_heads": 2}
_QWEN |= {"linear_num_key_heads": 16, "linear_num_value_heads": 16, "tie_word_embeddings": True}
SHAPES = {
    "experts": ("granitemoe", _GRANITE | _EXPERTS),  # Granite 3.1 1B-A400M
    "dense": ("granite", _GRANITE | {"intermediate_size": 8 * 512}),  # its active size
    "hybrid": ("qwen3_5_text", _QWEN),  # Qwen3.5 0.8B: 18 gated delta nets, 6 layers of attention
}


class Clock(list[float]):
    """A streamer that notes when the prompt, and then each token, arrives."""

    def put(self, _: Any) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass


def checkpoint(name: str, folder: Path) -> Path:
    if not (own := folder / name).exists():
        kind, sizes = SHAPES[name]
        config = transformers.AutoConfig.for_model(kind, **sizes)
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(own)
    return own


def eager(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


def generated(model: Any, prompt_tokens: int, new_tokens: int, **settings: Any) -> Any:
    ids = torch.randint(1000, (1, prompt_tokens), generator=torch.Generator().manual_seed(0))
    settings |= {"do_sample": False, "eos_token_id": None, "max_new_tokens": new_tokens}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **settings)


def rates(model: Any, prompt_tokens: int) -> tuple[float, float]:
    """Tokens a second: in the prompt, and for the median token after the first new one."""
    generated(model, prompt_tokens, NEW_TOKENS, streamer=(clock := Clock()))
    first, *others = np.diff(clock)
    return prompt_tokens / first, 1 / np.median(others)


def compare(models: dict[str, Any], prompt_tokens: int, rounds: int) -> None:
    """Each ratio is the median of those within a round."""
    for model in models.values():
        generated(model, 4, 2)
    runs = [partial(rates, model, prompt_tokens) for model in models.values()]
    if not (measured := np.array([[run() for run in runs] for _ in range(rounds)])).size:
        return
    by_name = dict(zip(models, measured.swapaxes(0, 1), strict=True))
    for name, own in by_name.items():
        line = "{}: prompt {:.0f}, decoding {:.1f} tokens/s".format(name, *np.median(own, 0))
        dense = name.replace("experts", "dense")
        for other in {"torch eager", dense} & by_name.keys() - {name}:
            line += "; {:.2f}x and {:.2f}x {}".format(*np.median(own / by_name[other], 0), other)
        print(line, flush=True)


def split_token(model: Any, context: int) -> None:
    """The kernels' time for one token after so many."""
    cache = generated(model, context, 1, return_dict_in_generate=True)[1]
    ones = partial(torch.ones, dtype=torch.int64)
    profile = model.programs[0].profile(
        input_ids=ones(1, 1),
        attention_mask=ones(1, context + 1),
        position_ids=ones(1, 1) * context,
        logits_to_keep=ones(1) * 0,
        sequences=cache.layers[0].sequences,
    )
    attention, scans = (
        sum(step.seconds for step in profile.steps if kind in step.kernel) * 1e3
        for kind in ("attention", "recurrence")
    )
    parts = f"attention {attention:.2f}, scans {scans:.2f}"
    print(f"after {context} tokens: {profile.seconds * 1e3:.2f} ms a token, of which {parts}")


def main(case: str, precisions: list[str], rounds: int, folder: Path) -> None:
    models = {"torch eager": eager(checkpoint(case, folder))} if rounds else {}
    for precision in precisions:
        for name in ("experts", "dense") if case == "experts" else (case,):
            compiled = tc.from_pretrained(checkpoint(name, folder), precision=precision)
            models[f"{name}, {precision}"] = compiled
    compare(models, PROMPT_TOKENS if case == "experts" else CONTEXTS[0], rounds)
    for context in CONTEXTS if case == "hybrid" and rounds else ():
        split_token(compiled, context)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["experts", "hybrid"])
    parser.add_argument("--precision", nargs="+", default=["8bit"])
    parser.add_argument("--rounds", type=int, default=3, help="0 only fills the cache")
    parser.add_argument("--folder", type=Path, help="keeps the checkpoints for another run")
    given = parser.parse_args()
    silence_transformers()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.case, given.precision, given.rounds, given.folder or Path(scratch))
