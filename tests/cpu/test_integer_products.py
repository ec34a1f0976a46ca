import numpy as np
import pytest
from graph_support import ROWS, assert_matches_interpreter, build, native, sizes_of

from tilecast.ir import ops
from tilecast.ir.dtypes import I8, I32, U8


def centred(x, zero):
    return ops.cast(x, I32) - ops.cast(zero, I32)


@pytest.mark.parametrize("precision", ["float32", "8bit"])
def test_sums_far_beyond_float32_are_exact(target, precision):
    random, shape = np.random.default_rng(0), (1100, 19)
    weights = {"w": random.integers(100, 128, shape, I8), "zero": np.array(-128, I8)}
    matrix = centred(ops.Weight("w", I8, shape)(), ops.Weight("zero", I8, ())())
    graph = build(lambda x, zero: ops.matmul(centred(x, zero), matrix), (ROWS, 1100), (), dtype=U8)
    x = random.integers(200, 256, (13, 1100), U8)
    (sums,) = native(graph, target, weights, precision=precision)(
        [x, np.array(1, U8)], sizes_of(13, 1)
    )
    assert np.array_equal(sums, (x.astype(int) - 1) @ (weights["w"].astype(int) + 128))
    assert sums.min() > 2**25


def test_a_convolution_pads_with_zeros_and_groups_have_their_own_matrices():
    def convolve(x, zero, filters):
        return ops.Convolution((2,), (1,), ((1, 2),), 2)(centred(x, zero), ops.cast(filters, I32))

    graph = build(convolve, (2, ROWS, 6), (), (3, 3, 4), dtype=I8)
    assert_matches_interpreter(graph, sizes=[(1, 1), (14, 1)])


def test_a_depth_of_one():
    graph = build(
        lambda *both: ops.matmul(*(ops.cast(x, I32) for x in both)), (ROWS, 1), (1, 3), dtype=I8
    )
    assert_matches_interpreter(graph, sizes=[(9, 1)])


def test_integers_that_may_be_large_are_not_narrowed():
    graph = build(lambda a, b: ops.matmul(a * 9999, b), (ROWS, 5), (5, 3), dtype=I32)
    assert_matches_interpreter(graph, sizes=[(4, 1)])
