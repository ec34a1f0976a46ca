import threading

import numpy as np
import pytest
import torch
from graph_support import ROWS, assert_close, build, random_arguments, sizes_of
from support import assert_matches_torch
from tiny_models import bert, from_config, tokens

import tilecast as tc
from tilecast import compiler
from tilecast.backends import slicing
from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.assembly import concat
from tilecast.ir.ops.pointwise import cast
from tilecast.ir.ops.products import matmul
from tilecast.ir.ops.reductions import reduce
from tilecast.ir.ops.sources import arange
from tilecast.ir.ops.views import broadcast, reshape, swap_axes
from tilecast.runtime.options import Options
from tilecast.runtime.weights.store import WeightStore

BATCH, SIDE = 5, 6

# Each takes two tensors of [batch, SIDE], and keeps the samples apart.
INDEPENDENT = {
    "merged into the rows": lambda x, y: reshape(x + y, (x.shape[0] * 2, 3)),
    "transposed and back": lambda x, y: swap_axes(reduce("add", swap_axes(x, 0, 1), [0]), 0, 1) + y,
    "broadcast": lambda x, y: concat([x, broadcast(cast(arange(SIDE), F32), y.shape), y], 1),
    "batch last, and a shared output": lambda x, y: (swap_axes(x + y, 0, 1), arange(3)),
    "two outputs": lambda x, y: (x, reduce("add", x * y, [1])),
    "batched product": lambda x, y: matmul(
        reshape(x, (*x.shape, 1)), reshape(y, (y.shape[0], 1, SIDE))
    ),
}
DEPENDENT = {
    "sum over the batch": lambda x, y: x - reduce("add", x, [0]) + y,
    "reversed": lambda x, y: ops.Slice(0, x.shape[0] - 1, x.shape[0], -1)(x + y),
    "one output of all": lambda x, y: (x + y, reduce("add", x + y, [0, 1])),
    "regrouped": lambda x, y: reshape(
        swap_axes(reshape(x + y, (x.shape[0] * 2, 3)), 0, 1), x.shape
    ),
}


@pytest.fixture
def slices(monkeypatch):
    """Makes every arena too large, and lists the leading size of each slice that is run."""
    seen, run = [], CpuExecutable.run

    def counting(self, arguments, sizes):
        seen.append(len(arguments[0]))
        return run(self, arguments, sizes)

    monkeypatch.setattr(slicing, "ARENA_LIMIT", 0)
    monkeypatch.setattr(
        CpuExecutable, "arena_bytes", lambda _, sizes: 1 + sum(dict(sizes).values())
    )
    monkeypatch.setattr(slicing, "_may_be_large", lambda graph: True)
    monkeypatch.setattr(CpuExecutable, "run", counting)
    return seen


@pytest.mark.parametrize("batch", [BATCH, ROWS], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", INDEPENDENT | DEPENDENT)
def test_only_independent_samples_are_split(name, batch, slices):
    graph = build((INDEPENDENT | DEPENDENT)[name], (batch, SIDE), (batch, SIDE))
    sizes = sizes_of(BATCH, 1)
    arguments = random_arguments(graph, sizes)
    executable = compiler.build(graph, WeightStore(), Options())
    actual = executable.run(arguments, tuple(sizes.items()))
    for ours, theirs in zip(actual, interpret(graph, arguments, None, sizes), strict=True):
        assert_close(ours, theirs)
    assert slices == ([1] * BATCH if name in INDEPENDENT else [BATCH])
    assert ("runs in slices" in executable.explain()) == (name in INDEPENDENT)


@pytest.mark.parametrize("batch", [11, ROWS], ids=["fixed", "symbolic"])
def test_slices_are_even_and_share_what_has_no_batch(batch, slices, monkeypatch):
    def layers(x, weight, by_column):
        return matmul(matmul(x, weight) + swap_axes(by_column, 0, 1), weight)

    monkeypatch.setattr(slicing, "ARENA_LIMIT", 4)
    graph, sizes = build(layers, (batch, 64), (64, 64), (64, batch)), sizes_of(11, 1)
    arguments = random_arguments(graph, sizes)
    executable = compiler.build(graph, WeightStore(), Options())
    (actual,) = executable.run(arguments, tuple(sizes.items()))
    assert_close(actual, interpret(graph, arguments, None, sizes)[0])
    assert slices == [4, 4, 3]


def test_a_large_batch_from_jax_keeps_its_arena_within_the_limit(monkeypatch):
    jnp = pytest.importorskip("jax.numpy")

    def layers(x):
        return jnp.tanh(x @ jnp.ones((8, 256))) @ jnp.arange(512.0).reshape(256, 2)

    monkeypatch.setattr(slicing, "ARENA_LIMIT", 200_000)
    x = np.random.default_rng(0).standard_normal((1001, 8), np.float32)
    program = tc.compile(layers, (x,))
    assert tc.compare(np.asarray(layers(x)), program(x)).passed
    arena = program._executable.arena_bytes(program._signature.bind((x,), {}).sizes)
    assert 100_000 < arena < 450_000 and "runs in slices" in program.explain()


@pytest.mark.parametrize(("batch", "expected"), [(11, [11]), (13, [5, 5, 3])])
def test_a_batch_far_past_the_cache_goes_in_slices_that_fit(batch, expected, slices, monkeypatch):
    monkeypatch.setattr(slicing, "ARENA_LIMIT", 1000)
    monkeypatch.setattr(slicing, "_CACHED_BYTES", 2)
    graph, sizes = build(lambda x: x * 2, (ROWS, SIDE)), sizes_of(batch, 0)
    executable = compiler.build(graph, WeightStore(), Options(threads=2))
    executable.run(random_arguments(graph, sizes), tuple(sizes.items()))
    assert slices == expected


def test_an_image_model_runs_in_slices(slices):
    module = from_config("resnet", depths=[1], hidden_sizes=[16])
    program = assert_matches_torch(module, (torch.randn(3, 3, 32, 32),))
    assert slices[-3:] == [1, 1, 1]
    assert tc.verify(program, module, (torch.randn(3, 3, 32, 32),)).passed


@pytest.mark.parametrize("skip_padding", [False, True])
def test_a_text_model_runs_in_slices(skip_padding, slices):
    module, inputs = bert(num_hidden_layers=1), tokens(3, 9)
    actual = tc.compile(module, inputs, skip_padding=skip_padding)(**inputs).start_logits
    real = inputs["attention_mask"].bool()
    assert tc.compare(module(**inputs).start_logits[real].detach(), actual[real]).passed
    assert slices[-3:] == [1, 1, 1]


def test_an_update_waits_for_the_last_slice(slices, monkeypatch):
    module = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 4)).eval()
    x = torch.randn(4, 64)
    program, run = tc.compile(module, (x,)), CpuExecutable.run
    update = threading.Thread(target=program.update_weights, args=({"1.bias": torch.ones(4)},))

    def interrupted(self, arguments, sizes):
        if update.ident is None:
            update.start()
            update.join(0.3)
        return run(self, arguments, sizes)

    monkeypatch.setattr(CpuExecutable, "run", interrupted)
    during = program(x)
    update.join()
    assert len(slices) > 1 and tc.compare(module(x).detach(), during).passed
    assert not tc.compare(during, program(x)).passed
