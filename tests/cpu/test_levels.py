"""Weights of quantised checkpoints: their levels are found again, and stay narrow."""

import gguf
import numpy as np
import pytest
from graph_support import ROWS, build, sizes_of

import tilecast as tc
from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.formats.table import format_holding
from tilecast.backends.cpu.targets import chosen_target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64, U8
from tilecast.runtime.options import Options
from tilecast.runtime.weights.codings import GGUF_BLOCK_TYPES, GgufBlocks, ScaledLevels
from tilecast.runtime.weights.grid import Grid
from tilecast.runtime.weights.sources import Source, SourceWeights
from tilecast.runtime.weights.store import WeightStore

pytestmark = pytest.mark.skipif(
    not format_holding(chosen_target(), Grid(4, 32)), reason="needs x86 or Arm"
)
SHAPE = 70, 768
HALVES = {"Q4_1": 0, "Q5_1": 0, "Q4_K": 0, "Q5_K": 0, "Q2_K": 80}  # where two float16 lie
HALF = {"Q4_0": 0, "Q5_0": 0, "Q8_0": 0, "Q3_K": 108, "Q6_K": 208}  # or one


def random_blocks(name, shape=SHAPE):
    """Any bytes are a block, if its scales are finite."""
    random, coding = np.random.default_rng(0), GgufBlocks(name, shape)
    blocks = random.integers(0, 256, coding.stored_shape, U8).reshape(
        -1, GGUF_BLOCK_TYPES[name].size
    )
    at, count = (HALVES[name], 2) if name in HALVES else (HALF[name], 1)
    scales = (random.standard_normal((len(blocks), count)) * 1e-3).astype(np.float16)
    blocks[:, at : at + 2 * count] = scales.view(U8)
    return Source(blocks.reshape(coding.stored_shape), widened_to=F32, coding=coding)


def on_grid(grid, levels, steps):
    zeros = np.full(steps.shape, grid.half, U8)
    if grid.is_affine:
        zeros = np.random.default_rng(0).integers(0, 2 * grid.half, steps.shape, U8)
    coding = ScaledLevels(grid, levels.shape)
    return Source(coding.encode(levels.astype(U8), zeros, steps), widened_to=F32, coding=coding)


class Layer:
    def __init__(self, source, function=lambda x, w: ops.matmul(x, ops.swap_axes(w, 0, 1)), x=None):
        weight = ops.Weight("w", F32, source.shape)()
        graph = build(lambda x: function(x, weight), x or (ROWS, source.shape[1]))
        self.store = WeightStore(SourceWeights({"w": source}))
        self.built = CpuExecutable(graph, self.store, chosen_target(), Options(precision="16bit"))

    def __call__(self, x):
        return self.built.run([x], tuple(sizes_of(len(x), 1).items()))[0]


def error_of(actual, expected):
    return np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def test_the_sizes_of_blocks_are_those_of_the_package():
    for name, (weights, size, _) in GGUF_BLOCK_TYPES.items():
        assert gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]] == (weights, size)


@pytest.mark.parametrize("name", GGUF_BLOCK_TYPES)
def test_a_product_keeps_the_levels_of_each_block_type(name):
    layer = Layer(source := random_blocks(name, (64, 768)))
    weights = gguf.dequantize(source.stored(), gguf.GGMLQuantizationType[name]).astype(float)
    x = np.random.default_rng(1).standard_normal((9, 768), F32)
    assert error_of(layer(x), x @ weights.T).max() < 5e-4
    assert layer.built.weights.nbytes * 8 / weights.size < source.grid.bits + 2.7
    many = np.tile(x, (12, 1))  # these share panels that were widened once
    np.testing.assert_array_equal(layer(many)[:9], layer(x))
    assert f"q{source.grid.bits}_" in layer.built.explain()


@pytest.mark.parametrize("seed", range(40))
def test_levels_are_found_again_however_few_a_run_uses(seed):
    random = np.random.default_rng(seed)
    grid = Grid(int(random.integers(2, 9)), int(random.choice([16, 32, 128])), bool(seed % 2))
    few = random.integers(-grid.half, grid.half, (random.integers(1, 6), 300))
    levels = np.take_along_axis(few, random.integers(0, len(few), (grid.run, 300)), 0)
    steps = random.standard_normal(300) * 10.0 ** random.integers(-20, 20, 300) * (seed > 1)
    centres = grid.is_affine * steps * random.standard_normal(300) * 20
    runs = (levels * steps + centres).astype(F32)
    found = grid.exactly(runs)
    assert found.levels.min() >= -grid.half and found.levels.max() < grid.half
    error = np.abs(found.levels * found.steps + found.centres - runs).max(0)
    assert (error <= 4e-5 * np.abs(runs).max(0)).all()


@pytest.mark.parametrize("grid", [Grid(4, 128, True), Grid(4, 64), Grid(8, 768), Grid(2, 32, True)])
def test_extreme_rows_and_weights(grid):
    random = np.random.default_rng(0)
    levels = random.integers(0, 2 * grid.half, SHAPE)
    levels[0], levels[1] = 0, 2 * grid.half - 1
    steps = random.uniform(0.5, 1, (70, 768 // grid.run)) * 10.0 ** random.integers(-9, 9, (70, 1))
    layer = Layer(source := on_grid(grid, levels, steps))
    x = random.standard_normal((7, 768), F32) * F32.type([1, 1e-23, 1e19, 1, 0, 1, 1])[:, None]
    x[3], x[5, 3] = 1, np.nan
    actual, weights = layer(x), source.read().astype(float)
    bound = 1e-3 * np.outer(*(np.linalg.norm(it.astype(float), axis=1) for it in (x, weights))) / 20
    assert (np.abs(actual - x @ weights.T) <= bound)[[0, 1, 2, 4, 6]].all()
    np.testing.assert_allclose(actual[3, :2], weights[:2].sum(1), 1e-3)
    assert np.isnan(actual[5]).all()


def test_huge_inputs_that_meet_zeros_or_a_tiny_run_drown_nothing():
    random = np.random.default_rng(0)
    levels, steps = random.integers(0, 16, SHAPE), np.ones((70, 24))
    levels[:, 5], steps[:, 2] = 8, 1e-6
    x = random.standard_normal((3, 768), F32)
    x[:, 5], x[:, 64:96] = 1e7, x[:, 64:96] * 1e6
    source = on_grid(Grid(4, 32), levels, steps)
    assert error_of(Layer(source)(x), x @ source.read().astype(float).T).max() < 5e-4


def test_a_table_shares_the_panels_of_its_logits():
    def tied(ids, table):
        rows = ops.Gather()(table, ids)
        return ops.concat([rows, ops.matmul(rows, ops.swap_axes(table, 0, 1))], 1)

    source, ids = random_blocks("Q6_K"), np.array([0, 69, 17, 17, 900, -3])
    layer, rows = Layer(source, tied, ((ROWS,), I64)), source.read()[ids.clip(0, 69)].astype(float)
    assert error_of(layer(ids)[:, :768], rows).max() < 5e-4
    assert error_of(layer(ids)[:, 768:], rows @ source.read().T).max() < 5e-4
    assert layer.built.weights.nbytes < Layer(source).built.weights.nbytes + 4000


@pytest.mark.parametrize(("start", "is_narrow"), [(0, True), (256, True), (8, False)])
def test_a_slice_keeps_its_levels_only_if_it_keeps_whole_runs(start, is_narrow):
    def sliced(x, w):
        return ops.matmul(x, ops.swap_axes(ops.narrow(w, 1, start, 256), 0, 1))

    layer = Layer(source := random_blocks("Q4_K"), sliced, (ROWS, 256))
    x = np.random.default_rng(0).standard_normal((2, 256), F32)
    assert error_of(layer(x), x @ source.read()[:, start : start + 256].T).max() < 5e-4
    assert ("q4_32" in layer.built.explain()) == is_narrow


def test_an_update_is_taken_on_the_grid_and_refused_off_it():
    layer, x = Layer(source := random_blocks("Q4_0")), np.ones((1, 768), F32)
    before, other = layer(x), Source(source.stored()[::-1].copy(), None, F32, coding=source.coding)
    with pytest.raises(tc.InputError, match="stored in 4 bits"):
        layer.store.update({"w": np.random.default_rng(0).standard_normal(SHAPE, F32)}, 1)
    np.testing.assert_array_equal(layer(x), before)
    layer.store.update({"w": other.read()}, 1)
    np.testing.assert_array_equal(layer(x), Layer(other)(x))
