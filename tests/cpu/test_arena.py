from itertools import combinations

import numpy as np
import pytest
from graph_support import ROWS, assert_matches_interpreter, build, sizes_of

from tilecast.backends.cpu import arena
from tilecast.backends.cpu.lowering.pipeline import lower
from tilecast.backends.cpu.targets import PORTABLE
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.sizes import evaluate
from tilecast.runtime.options import Options

SIDE = 96
WEIGHTS = {"w": np.random.default_rng(0).standard_normal((SIDE, SIDE)).astype(F32) / 10}


def linear(x):
    return ops.matmul(x, ops.Weight("w", F32, (SIDE, SIDE))())


def residual(x):
    return x + linear(linear(x))


def read_again(x):
    return linear(residual(x)) + x


def also_multiplied(x):
    return x + linear(x)


def transposed(x):
    return ops.swap_axes(x, 0, 1) + linear(linear(x))


def under_two_names(x):
    halves = ops.reshape(x, (SIDE * 2, SIDE // 2))
    flipped = ops.reshape(ops.swap_axes(halves, 0, 1), x.shape)
    return x + flipped + linear(linear(x))


@pytest.mark.parametrize("precision", ["float32", "16bit"])
@pytest.mark.parametrize(
    "block", [residual, read_again, also_multiplied, transposed, under_two_names]
)
def test_a_result_replaces_a_residual_only_where_nobody_notices(block, precision):
    graph = build(lambda x: linear(block(linear(x))), (SIDE, SIDE))
    assert_matches_interpreter(graph, weights=WEIGHTS, precision=precision, tolerance=1e-3)


def test_a_residual_stream_stays_in_one_place():
    graph = build(lambda x: linear(residual(residual(residual(linear(x))))), (ROWS, SIDE))
    assert len(arena.ArenaPlan(lower(graph, PORTABLE, Options())[0], threads=2).places) == 2


@pytest.mark.parametrize("allowance", [0, 20_000, 10**9])
def test_places_overlap_only_within_a_region_and_past_the_allowance(allowance, monkeypatch):
    def narrowing(x):
        for columns in (80, 17, 96, 40, 64, 8):
            x = ops.matmul(x, ops.Weight(f"w{columns}", F32, (x.shape[1], columns))())
        return x

    monkeypatch.setattr(arena, "_MOST_SET_APART", allowance)
    steps, _ = lower(build(narrowing, (ROWS, SIDE)), PORTABLE, Options())
    plan, sizes = arena.ArenaPlan(steps, threads=2), sizes_of(50, 1)
    *starts, end = plan.offsets(sizes)
    spans = [
        (region, range(start, start + evaluate(size, sizes)))
        for (region, size), start in zip(plan.places, starts, strict=True)
    ]
    overlaps = [
        first == second
        for (first, a), (second, b) in combinations(spans, 2)
        if a.start < b.stop and b.start < a.stop
    ]
    assert all(overlaps) and bool(overlaps) == (allowance < 10**9)
    assert max(span.stop for _, span in spans) <= end
