"""The cost of an eager op, a trace against a compiled module, and an embedding's memory on a mesh.

    python benchmarks/eager.py

Run it on a quiet machine, with 3 GB free.
"""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import psutil
import torch
from timing import medians
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

import tilecast as tc
from tilecast import ops

# One layer of Llama-3.2-1B, and its embedding.
WIDTH, HIDDEN, HEADS, GROUPS, SIZE, VOCABULARY = 2048, 8192, 32, 8, 64, 128_256
ROUNDS = 21


def op_cost() -> None:
    for dtype in ("float32", "bfloat16"):
        x, row = tc.tensor(torch.randn(32, 32), dtype), tc.tensor(torch.randn(32), dtype)
        calls = {
            "add": partial(ops.add, x, x),
            "scale": partial(ops.multiply, x, 0.5),
            "linear": partial(ops.linear, x, x, row),
            "rms_norm": partial(ops.rms_norm, x, row, eps=1e-6),
            "softmax": partial(ops.softmax, x),
        }
        costs = zip(calls, medians(*calls.values(), rounds=ROUNDS, repeats=200), strict=True)
        figures = ", ".join(f"{name} {cost * 1e6:.1f}" for name, cost in costs)
        print(f"microseconds for an op on 32 x 32 {dtype} (target under 30): {figures}")


class Layer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = LlamaConfig(
            hidden_size=WIDTH,
            intermediate_size=HIDDEN,
            num_attention_heads=HEADS,
            num_key_value_heads=GROUPS,
            attn_implementation="sdpa",
        )
        self.layer = LlamaDecoderLayer(config, 0)

    def forward(self, x: Any, cos: Any, sin: Any) -> Any:
        return self.layer(x, position_embeddings=(cos, sin))


def layer_in_ops(weights: dict[str, tc.Tensor], x: Any, cos: Any, sin: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return ops.linear(x, weights[f"{name}_proj.weight"])

    normed = ops.rms_norm(x, weights["input_layernorm.weight"], eps=1e-6)
    query, key, value = (
        ops.reshape(linear(f"self_attn.{it}", normed), (*x.shape[:2], -1, SIZE)) for it in "qkv"
    )
    query, key = (ops.rotary(it, cos[:, :, None], sin[:, :, None]) for it in (query, key))
    mixed = ops.attention(query, key, value, causal=True)
    x = x + linear("self_attn.o", ops.reshape(mixed, x.shape))
    normed = ops.rms_norm(x, weights["post_attention_layernorm.weight"], eps=1e-6)
    return x + linear("mlp.down", ops.silu(linear("mlp.gate", normed)) * linear("mlp.up", normed))


def trace_against_compiled() -> None:
    module = Layer().eval()
    weights = {name: tc.tensor(it) for name, it in module.layer.state_dict().items()}
    for length in (1, 32, 256):
        angles = torch.randn(1, length, SIZE)
        inputs = torch.randn(1, length, WIDTH), angles.cos(), angles.sin()
        compiled = partial(tc.compile(module, inputs), *inputs)
        traced = tc.trace(partial(layer_in_ops, weights), *map(tc.tensor, inputs))
        assert tc.compare(compiled(), traced().torch()).passed
        ours, theirs = medians(traced, compiled, rounds=ROUNDS)
        print(
            f"decoder layer on {length} tokens: traced {ours * 1e3:.2f} ms, "
            f"compiled {theirs * 1e3:.2f} ms, ratio {ours / theirs:.2f} (target at most 1.10)"
        )


def embedding_memory() -> None:
    table, mesh = np.ones((VOCABULARY, WIDTH), ml_dtypes.bfloat16), tc.Mesh((8, 4))
    for shard in ("width", "vocabulary"):
        before = psutil.Process().memory_info().rss
        embedding = tc.nn.Embedding(table, mesh=mesh, shard=shard)
        embedding(np.arange(32)).numpy()
        embedding.update(table)
        held = (psutil.Process().memory_info().rss - before) / table.nbytes
        print(f"embedding on 8 x 4 by {shard}: {held:.2f} times its bytes (target at most 1.2)")
        del embedding


if __name__ == "__main__":
    op_cost()
    embedding_memory()
    trace_against_compiled()
