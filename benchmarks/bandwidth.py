"""How near decoding comes to the rate of reading memory, which is measured again in each round."""

import argparse
import statistics
from functools import partial

from timing import seconds

import tilecast as tc
from tilecast.backends.cpu.ceilings import measure_ceilings
from tilecast.backends.cpu.targets import chosen_target
from tilecast.runtime.kv_cache.sequences import KVCache
from tilecast.runtime.machine import usable_cores

PROMPT, TOKENS, ROUNDS = 128, 32, 7


def report(model: str, precision: str) -> None:
    decoder = tc.pipeline(model, precision=precision).scheduler._decoder
    step, sequence = decoder._step, KVCache().sequence()
    inputs = decoder._inputs([sequence], [[0]], 1)
    profile = step.profile(**{name: inputs[name] for name in decoder._takes})
    matrices = sum(it.bytes for it in profile.steps if "matmul" in it.kernel)
    read = matrices + step.bytes_per_token * (PROMPT + TOKENS // 2)

    decoder.logits([sequence], [[*range(PROMPT)]])
    rates, ceilings = [], []
    for _ in range(ROUNDS):
        sequence.truncate(PROMPT)
        rates.append(read / seconds(partial(decoder.logits, [sequence], [[0]]), TOKENS))
        measure_ceilings.cache_clear()
        ceilings.append(measure_ceilings(chosen_target(), usable_cores()).bytes)
    share = statistics.median(rate / most for rate, most in zip(rates, ceilings, strict=True))
    rate, most = (statistics.median(it) / 1e9 for it in (rates, ceilings))
    print(f"{precision}: {read / 1e6:.0f} MB a token, {rate:.1f} of {most:.1f} GB/s: {share:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    model = parser.parse_args().model
    for precision in ("float32", "16bit", "8bit", "4bit"):
        report(model, precision)
