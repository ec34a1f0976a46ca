import numpy as np
import pytest
from format_support import dot_of_bytes, first_in_the_table
from graph_support import ROWS, assert_matches_interpreter, build, has_block_float, native, sizes_of

from tilecast.backends.cpu.formats.exact_bytes import ExactBytes, ExactBytesInHalves
from tilecast.backends.cpu.formats.table import CacheBlocks, Microkernel
from tilecast.backends.cpu.lang.dot_products import vpmaddubsw
from tilecast.backends.cpu.lowering.integers import spans_a_byte
from tilecast.backends.cpu.targets import chosen_target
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


def assert_bytes_multiply_exactly(target, depth, dtype):
    """Ordinary weights, then any, and then the extremes, each column with its own zero point."""
    random, shape, limits = np.random.default_rng(depth), (depth, 70), np.iinfo(dtype)
    ends = np.array([limits.min, limits.max], dtype)
    values = random.normal(ends.mean(), 30, shape).clip(*ends).astype(dtype)
    values[:, 30:50] = random.integers(*ends, (depth, 20), dtype, endpoint=True)
    values[:, 50:66], values[:, 66:] = random.choice(ends, (depth, 16)), ends.repeat(2)
    zeros = np.concatenate([random.integers(*ends, 66, dtype), np.tile(ends, 2)])
    matrix = centred(ops.Weight("w", dtype, shape)(), ops.Weight("zeros", dtype, (70,))())
    shapes = (ROWS, depth), (ROWS, 1)
    graph = build(lambda x, zero: ops.matmul(centred(x, zero), matrix), *shapes, dtype=dtype)
    run = native(graph, target, {"w": values, "zeros": zeros})
    for rows in (4, 53):
        x, zero = (random.integers(*ends, (rows, size), dtype, True) for size in (depth, 1))
        x[:4], zero[:4, 0] = ends.repeat(2)[:, None], np.tile(ends, 2)
        (sums,) = run([x, zero], sizes_of(rows, 1))
        assert np.array_equal(sums, (x.astype(int) - zero) @ (values.astype(int) - zeros))
        (streamed,) = run([x[-2:], zero[-2:]], sizes_of(2, 1))
        assert np.array_equal(streamed, sums[-2:])


@pytest.mark.parametrize(("depth", "dtype"), [(27, U8), (256, I8)])
def test_bytes_multiply_exactly(target, depth, dtype):
    assert_bytes_multiply_exactly(target, depth, dtype)


@pytest.mark.skipif(not has_block_float(), reason="needs x86")
@pytest.mark.parametrize(
    ("format", "instruction"), [(ExactBytes(), dot_of_bytes), (ExactBytesInHalves(), vpmaddubsw)]
)
def test_bytes_multiply_exactly_in_slabs_and_on_a_stand_in_for_vnni(format, instruction):
    with first_in_the_table(Microkernel(format, None, instruction, 3, cache=CacheBlocks(1024))):
        assert_bytes_multiply_exactly(chosen_target(), 601, U8)


def test_only_one_zero_point_along_the_depth_leaves_bytes():
    x, by_row, one = (ops.Input("x", U8, shape)() for shape in [(4, 6), (4, 1), ()])
    rows, plain = centred(x, by_row), ops.cast(x, I32)
    assert spans_a_byte(rows, -1) and spans_a_byte(ops.swap_axes(rows, 0, 1), -2)
    assert spans_a_byte(ops.pad(centred(x, one), -1, 1, 2), -1) and spans_a_byte(plain, -1)
    assert not spans_a_byte(rows, -2) and not spans_a_byte(ops.reshape(rows, (2, 12)), -1)
    assert not spans_a_byte(ops.concat([plain, centred(x, one)], 1), -1)
    assert not spans_a_byte(centred(x, ops.cast(one, I8)), -1)


def test_a_convolution_pads_with_zeros_and_groups_have_their_own_matrices():
    def convolve(x, zero, filters):
        return ops.Convolution((2,), (1,), ((1, 2),), 2)(centred(x, zero), ops.cast(filters, I32))

    graph = build(convolve, (2, ROWS, 6), (), (3, 3, 4), dtype=I8)
    assert_matches_interpreter(graph, sizes=[(1, 1), (14, 1)])


def test_a_convolution_with_a_zero_point_for_each_filter():
    random, shapes = np.random.default_rng(0), {"w": (3, 3, 8), "zeros": (8,)}
    weights = {name: random.integers(0, 256, shape, U8) for name, shape in shapes.items()}
    filters = centred(*(ops.Weight(name, U8, shape)() for name, shape in shapes.items()))

    def convolve(x, zero):
        return ops.Convolution((2,), (1,), ((1, 2),), 2)(centred(x, zero), filters)

    graph = build(convolve, (2, ROWS, 6), (), dtype=I8)
    assert_matches_interpreter(graph, weights=weights, sizes=[(1, 1), (14, 1)])


def test_a_depth_of_one():
    graph = build(
        lambda *both: ops.matmul(*(ops.cast(x, I32) for x in both)), (ROWS, 1), (1, 3), dtype=I8
    )
    assert_matches_interpreter(graph, sizes=[(9, 1)])


def test_integers_that_may_be_large_are_not_narrowed():
    graph = build(lambda a, b: ops.matmul(a * 9999, b), (ROWS, 5), (5, 3), dtype=I32)
    assert_matches_interpreter(graph, sizes=[(4, 1)])
