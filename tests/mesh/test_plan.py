"""Partitioned graphs, held to the interpreter's result for the graph that they came from."""

import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from graph_support import (
    ROWS,
    assert_close,
    build,
    has_block_float,
    native,
    random_arguments,
    sizes_of,
)
from support import assert_matches_torch

import tilecast as tc
from tilecast.backends.mesh.exchanges import rank_graph
from tilecast.ir import dtypes, ops
from tilecast.ir.graph import rebuild
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.collectives import AllReduce
from tilecast.passes.sharding.devices import all_columns
from tilecast.passes.sharding.partition import Partition
from tilecast.passes.sharding.report import collectives_in

WIDTH, SIZES = 12, sizes_of(5, 1)


class Layers:
    """Blocks on [rows, WIDTH], with weights that are made up as they are needed."""

    def __init__(self, seed=0):
        self.weights, self.choices = {}, random.Random(seed)
        self.noise = np.random.default_rng(seed)

    def weight(self, *shape):
        name = f"w{len(self.weights)}"
        self.weights[name] = self.noise.standard_normal(shape, np.float32) / shape[0] ** 0.5
        return ops.Weight(name, dtypes.F32, shape)()

    def linear(self, x, width=WIDTH):
        return ops.matmul(x, self.weight(x.shape[-1], width)) + self.weight(width)

    def norm(self, x):
        return ops.LayerNorm(1e-5)(x)

    def mlp(self, x):
        return x + self.linear(ops.tanh(self.linear(self.norm(x), self.choices.randint(2, 20))))

    def gated(self, x):
        both = self.linear(self.norm(x), 14)
        return x + self.linear(ops.tanh(ops.narrow(both, 1, 0, 7)) * ops.narrow(both, 1, 7, 7))

    def attention(self, x):
        heads, shared = self.choices.choice([(3, 3), (6, 2), (4, 1), (1, 1)])
        query, key, value = (
            ops.reshape(self.linear(self.norm(x), count * 4), (1, ROWS, count, 4))
            for count in (heads, shared, shared)
        )
        masks = self.weight(heads, 1, 1), ops.constant(True, dtypes.BOOL)
        mixed = ops.Attention(0.5)(query, key, value, *masks)
        return x + self.linear(ops.reshape(mixed, (ROWS, heads * 4)))

    def interleaved(self, x):
        triples = ops.reshape(self.linear(self.norm(x), 3 * 2 * 4), (ROWS, 3, 2, 4))
        first, second, third = (ops.narrow(triples, 1, at, 1) for at in range(3))
        return self.linear(ops.reshape(ops.Softmax()(first * second) + third, (ROWS, 8)))

    def picked(self, x):
        """As `torch.gather` along the last axis."""
        grid = ops.reshape(self.linear(self.norm(x)), (ROWS, 3, 4))
        choice = ops.cast(ops.reshape(self.linear(self.norm(x), 6) * 4, (ROWS, 3, 2)), dtypes.I64)
        picks = ops.Gather()(grid, ops.arange(ROWS, 0, 3), ops.arange(3, 0, 2), choice)
        return self.linear(ops.reshape(picks, (ROWS, 6)))

    def scrambled(self, x):
        grid = ops.reshape(self.linear(x), (ROWS, *self.choices.choice([(3, 4), (2, 6), (4, 3)])))
        changes = (
            lambda it: ops.swap_axes(it, 1, 2),
            lambda it: ops.Scan("add", 1)(it),
            lambda it: it - ops.mean(it, [self.choices.randrange(3)]),
            lambda it: ops.Slice(1, it.shape[1] - 1, it.shape[1], -1)(it),
            lambda it: ops.narrow(ops.pad(it, 1, 1, 0), 1, 0, it.shape[1]),
            lambda it: it * ops.cast(ops.arange(it.shape[1], 1, 3), it.dtype),
        )
        for change in self.choices.sample(changes, 2):
            grid = change(grid)
        return self.linear(ops.reshape(grid, x.shape))

    def run(self, graph):
        return interpret(graph, random_arguments(graph, SIZES), self.weights.__getitem__)


def names_of(partition):
    return [node.op.name for node in collectives_in(partition.graph)]


@pytest.mark.parametrize("seed", range(40))
def test_any_stack_of_blocks_keeps_its_results(seed):
    layers = Layers(seed)
    blocks = [layers.mlp, layers.gated, layers.attention, layers.interleaved, layers.picked]
    blocks += [layers.scrambled, layers.linear, layers.norm]

    def model(x):
        for block in layers.choices.choices(blocks, k=4):
            x = block(x)
        inner = layers.choices.choice(build(lambda: x).nodes)  # any value may be needed whole
        return x, inner.result

    graph = build(model, (ROWS, WIDTH))
    partition = Partition(graph, layers.choices.choice([2, 3, 5, 8]))
    for actual, expected in zip(
        layers.run(all_columns(partition.graph)), layers.run(graph), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("block", ["mlp", "gated", "attention", "interleaved", "picked"])
def test_a_block_needs_one_all_reduce_and_no_less(block):
    layers = Layers()
    graph = build(getattr(layers, block), (ROWS, WIDTH))
    partition = Partition(graph, 2)
    assert names_of(partition) == ["all_reduce"]
    assert_close(*layers.run(partition.graph), *layers.run(graph))


def test_removing_any_all_reduce_changes_the_result():
    layers = Layers()
    graph = build(lambda x: layers.mlp(layers.attention(x)), (ROWS, WIDTH))
    partitioned, (expected,) = Partition(graph, 2).graph, layers.run(graph)
    sums = [node for node in partitioned.nodes if isinstance(node.op, AllReduce)]
    assert len(sums) == 2
    for removed in sums:
        broken = rebuild(
            partitioned, lambda node, terms, at=removed: terms[:1] if node is at else None
        )
        assert not np.allclose(*layers.run(broken), expected, atol=0.01)


class Threads:
    """Stands in for the connections of one rank, with a thread for each rank."""

    def __init__(self, own, posted, barrier):
        self.own, self.posted, self.barrier = own, posted, barrier

    def gather(self, array, group, shapes=None):
        self.posted[self.own] = array.copy()
        self.barrier.wait()
        arrays = [self.posted[it] for it in group]
        self.barrier.wait()
        return arrays

    def sum(self, array, group):
        return sum(self.gather(array, group))


def test_a_rank_with_no_share_joins_in_every_collective():
    """The third has nothing to add to any sum, and no use for the results of the first two."""
    layers, row = Layers(), (0, 1, 2)

    def narrow_mlp(x):
        return layers.linear(ops.tanh(layers.linear(layers.norm(x), 2)))

    graph = build(lambda x: narrow_mlp(narrow_mlp(narrow_mlp(x))), (5, WIDTH))
    partition, posted, barrier = Partition(graph, 3), {}, threading.Barrier(3, timeout=60)
    assert names_of(partition) == ["all_reduce"] * 3
    graphs = (rank_graph(partition, Threads(it, posted, barrier), row) for it in row)
    ranks = [native(it, weights=layers.weights, threads=1) for it in graphs]
    with ThreadPoolExecutor(3) as threads:
        for actual, *_ in threads.map(lambda run: run(random_arguments(graph, {})), ranks):
            assert_close(actual, *layers.run(graph))


def test_every_column_checks_all_of_an_index():
    """A rank that failed alone would leave the others waiting for it."""
    layers = Layers()

    def model(x):
        index = ops.CheckIndex(-99, 99)(ops.cast(layers.linear(x), dtypes.I64))
        return layers.linear(layers.linear(x) * ops.cast(index, x.dtype))

    partitioned = Partition(build(model, (ROWS, WIDTH)), 2).graph
    checks = [node.result for node in partitioned.nodes if isinstance(node.op, ops.Check)]
    assert [it.shape for it in checks] == [(ROWS, WIDTH)]


def test_a_norm_between_products_stays_replicated():
    layers = Layers()
    graph = build(lambda x: layers.linear(layers.norm(layers.linear(x))), (ROWS, WIDTH))
    assert names_of(Partition(graph, 2)) == ["all_gather"]


def test_a_vocabulary_of_11_gives_11_logits_on_two_devices():
    model = torch.nn.Sequential(
        torch.nn.Embedding(11, 5), torch.nn.LayerNorm(5), torch.nn.Linear(5, 11)
    )
    ids = torch.arange(11).reshape(1, 11)
    program = assert_matches_torch(model, (ids,), mesh=tc.Mesh((1, 2)))
    assert program(ids).shape == (1, 11, 11)
    assert "from shares of 6 + 5" in program.explain()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_linear_split_by_rows_adds_its_bias_once(dtype):
    model = torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.ReLU(), torch.nn.Linear(7, 3))
    torch.nn.init.constant_(model[2].bias, 5)
    x = torch.randn(3, 4, dtype=dtype)
    program = assert_matches_torch(model.to(dtype), (x,), mesh=tc.Mesh((1, 2)))
    assert "all_reduce -> float32[s0, 3], from shares of 4 + 3" in program.explain()


@pytest.mark.parametrize(("precision", "tolerance"), [("16bit", 1e-3), ("8bit", 3e-2)])
def test_shards_are_quantised(precision, tolerance):
    model = torch.nn.Sequential(torch.nn.Linear(64, 200), torch.nn.GELU(), torch.nn.Linear(200, 64))
    options = {"mesh": tc.Mesh((2, 2)), "precision": precision, "tolerance": tolerance}
    program = assert_matches_torch(model, (torch.randn(5, 64),), **options)
    assert ("packed_matmul" in program.explain()) == (not has_block_float())


def test_the_manuals_example_prints_what_it_says(capsys):
    page = (Path(__file__).parents[2] / "docs" / "meshes.md").read_text()
    example, shown = re.findall(r"```(?:python|text)\n(.*?)```", page, re.DOTALL)
    exec(example)
    printed = capsys.readouterr().out
    assert all(line in printed for line in shown.splitlines())


def test_a_mesh_must_be_a_mesh():
    with pytest.raises(tc.OptionError, match=r"mesh is \(1, 2\); pass a tc.Mesh"):
        tc.compile(torch.nn.ReLU(), (torch.ones(2),), mesh=(1, 2))
