"""What a new processor or system may break: microkernels, threads and files. None needs torch."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from format_support import sampled_routines
from graph_support import ROWS, assert_close, build, native, sizes_of

import tilecast as tc
from tilecast.backends.cpu.kernels.microkernel_check import checked_routine
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.interpreter import interpret
from tilecast.runtime.options import PRECISIONS

STORED = Path(__file__).parents[1] / "runtime" / "fixtures" / "format1.tcast"
TOLERANCES = {"float32": 1e-5, "16bit": 1e-3, "8bit": 2e-2, "int8": 6e-2, "4bit": 0.25}


def assert_within(precision, actual, expected):
    assert np.linalg.norm(actual - expected) < TOLERANCES[precision] * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def stored():
    """The stored model's inputs, and the logits that PyTorch gave for them."""
    with np.load(STORED.with_suffix(".npz")) as arrays:
        return {name: arrays[name] for name in ("ids", "image")} | {"scale": 0.5}, arrays["logits"]


def test_every_microkernel_passes_its_own_check(target):
    assert all(map(checked_routine, sampled_routines(target)))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_of_few_and_of_many_rows(target, precision):
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((160, 75), F32)}
    graph = build(lambda x: ops.matmul(x, ops.Weight("w", F32, (160, 75))()), (ROWS, 160))
    run = native(graph, target, weights, precision=precision)
    for rows in (*range(1, 9), 50):
        x = random.standard_normal((rows, 160), F32)
        (actual,) = run([x], sizes_of(rows, 1))
        assert_within(precision, actual, x.astype(float) @ weights["w"])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_transformer_layer(precision):
    """It is wide enough for every format to pay."""
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal((128, 128), F32) / 12 for name in "qkvoud"}

    def linear(name, x):
        return ops.matmul(x, ops.Weight(name, F32, (128, 128))())

    def layer(x):
        normed, causal = ops.RmsNorm(1e-5)(x), ops.arange(ROWS) <= ops.arange(ROWS, 0, 2)
        heads = (ops.reshape(linear(name, normed), (1, ROWS, 2, 64)) for name in "qkv")
        attended = ops.Attention(0.125)(*heads, ops.constant(0, F32), causal)
        x = x + linear("o", ops.reshape(attended, x.shape))
        return linear("d", ops.Activation("gelu")(linear("u", ops.RmsNorm(1e-5)(x))))

    graph = build(layer, (ROWS, 128))
    run = native(graph, weights=weights, precision=precision)
    for rows in (1, 21):
        x = random.standard_normal((rows, 128), F32)
        assert_within(precision, *run([x], sizes_of(rows, 1)), *interpret(graph, [x], weights.get))


def test_workers_wake_after_they_have_gone_to_sleep():
    x = np.random.default_rng(0).standard_normal((600, 300), F32)
    run = native(build(ops.Softmax(), x.shape), threads=3)
    for _ in range(3):
        assert_close(*run([x]), ops.Softmax().reference(x))
        time.sleep(0.05)


def test_a_stored_model(stored):
    inputs, logits = stored
    assert_close(tc.load(STORED, threads=2)(**inputs)["logits"], logits, 1e-5)


def test_a_program_is_saved_over_the_file_that_it_and_another_use(stored, tmp_path):
    (inputs, _), path = stored, shutil.copy(STORED, tmp_path / "modèle 模型.tcast")
    changed, unchanged = tc.load(path), tc.load(path)
    before, weights = unchanged(**inputs)["logits"], changed._module.weights.sources
    changed.update_weights({name: np.asarray(weights[name] * 2) for name in weights.by_name})
    changed.save(path)
    unchanged.save(tmp_path / "old.tcast")
    after = changed(**inputs)["logits"]
    assert not np.allclose(after, before)
    np.testing.assert_array_equal(tc.load(path)(**inputs)["logits"], after)
    np.testing.assert_array_equal(tc.load(tmp_path / "old.tcast")(**inputs)["logits"], before)
