"""Compile a JAX function, and then the StableHLO file that it exports to. Needs the `jax` extra."""

import tempfile
from pathlib import Path

import jax
import numpy as np

import tilecast as tc


def classify(params, x):
    hidden = jax.nn.gelu(x @ params["hidden"])
    return jax.nn.softmax(hidden @ params["head"])


random = np.random.default_rng(0)
params = {
    "hidden": random.standard_normal((16, 64), np.float32) / 4,
    "head": random.standard_normal((64, 10), np.float32) / 8,
}
x = random.standard_normal((5, 16), np.float32)
expected = classify(params, x)

# Binding `params` as weights packs them once. Calls then leave that argument out.
program = tc.compile(classify, (x[:2],), weights={"params": params})
report = tc.compare(expected, program(x))
print(program, report, sep="\n")

# A file needs no example, and its program returns a tuple.
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "classify.mlir")
    path.write_text(jax.jit(lambda x: classify(params, x)).lower(x).as_text())
    (probabilities,) = tc.compile(path)(x)
file_report = tc.compare(expected, probabilities)
print(file_report)
