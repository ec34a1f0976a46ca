"""What a call costs besides its kernels, in time and in memory. Run on a quiet machine."""

from functools import partial

import numpy as np
import psutil
import torch
import transformers
from timing import medians

import tilecast as tc

CALLS = 1000


def one_layer() -> None:
    x = torch.randn(1, 64)
    program = tc.compile(torch.nn.Linear(64, 64), (x,))
    for kind, argument in {"torch tensors": x, "NumPy arrays": x.numpy()}.items():
        (cost,) = medians(partial(program, argument), rounds=21, repeats=CALLS)
        print(f"one layer, {kind}: {cost * 1e6:.1f} microseconds a call")


def changing_shapes() -> None:
    config = transformers.BertConfig(
        hidden_size=256, num_hidden_layers=2, num_attention_heads=4, intermediate_size=1024
    )
    program = tc.compile(transformers.BertModel(config).eval(), (torch.ones(2, 8, dtype=int),))
    random, resident = np.random.default_rng(0), []
    for _ in range(CALLS):
        program(random.integers(1000, size=random.integers(1, (9, 257))))
        resident.append(psutil.Process().memory_info().rss / 1e6)
    peaks = ", ".join(f"{max(part):.0f}" for part in np.split(np.array(resident), 5))
    print(f"peak resident MB in each fifth of {CALLS} calls of changing shape: {peaks}")


if __name__ == "__main__":
    one_layer()
    changing_shapes()
