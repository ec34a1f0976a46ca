"""Build a transformer layer by hand, and see which kernels it becomes. Needs no extra."""

import numpy as np

import tilecast as tc
from tilecast import ops

WIDTH, HEADS = 64, 4
random = np.random.default_rng(0)
graph = tc.Graph("layer")


def linear(name, x, outputs):
    values = random.standard_normal((outputs, x.shape[-1]), np.float32) / 8
    return ops.linear(x, graph.weight(name, values))


def split_heads(x):
    return ops.reshape(x, (*x.shape[:2], HEADS, WIDTH // HEADS))


x = graph.input("x", ["batch", "length", WIDTH], "float32")
query, key, value = ops.split(linear("qkv", ops.rms_norm(x), 3 * WIDTH), 3, axis=-1)
attended = ops.attention(split_heads(query), split_heads(key), split_heads(value), causal=True)
x = x + linear("out", ops.reshape(attended, x.shape), WIDTH)
hidden = ops.gelu(linear("up", ops.rms_norm(x), 4 * WIDTH))
graph.output("y", x + linear("down", hidden, WIDTH))

program = tc.compile(graph)
print(program.explain())

# The layer is causal, so a prefix of the input gives a prefix of the result.
tokens = random.standard_normal((2, 10, WIDTH), np.float32)
report = tc.compare(program(tokens)[:, :3], program(tokens[:, :3]))
print(report)
