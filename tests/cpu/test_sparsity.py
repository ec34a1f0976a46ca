import numpy as np
import pytest
from graph_support import ROWS, assert_close, build, native, sizes_of

from tilecast.backends.cpu.formats.float32 import FLOAT32
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.kernels import library, sparse
from tilecast.backends.cpu.lowering.pipeline import lower
from tilecast.backends.cpu.targets import TARGETS, runnable_targets
from tilecast.ir import ops
from tilecast.ir.dtypes import F32
from tilecast.ir.printer import format_graph
from tilecast.runtime.options import Options

SKIPPING = [target for target in runnable_targets() if microkernels_of(target)[FLOAT32].skips_zeros]
on_each_target = pytest.mark.parametrize("target", SKIPPING, ids=lambda it: it.name)


def relu(x):
    return ops.elementwise("maximum", x, 0)


def layer(depth, columns, activation=relu):
    weight = ops.Weight("w", F32, (depth, columns))()
    return build(lambda x: ops.matmul(activation(x), weight) + 1, (ROWS, depth))


def rows_with(density, count, depth, seed=0):
    random = np.random.default_rng(seed)
    signs = np.where(random.random((count, depth)) < density, 1, -1)
    return (random.random((count, depth)) * signs).astype(F32)


def compiled(target, depth, columns, threads=2, spoil=None, precision="float32"):
    weights = np.random.default_rng(1).standard_normal((depth, columns)).astype(F32)
    if spoil:
        spoil(weights)
    run = native(layer(depth, columns), target, {"w": weights}, threads, precision=precision)
    return lambda x: run([x], sizes_of(len(x), 1))[0], weights


def in_float64(x, weights):
    with np.errstate(invalid="ignore"):
        return (np.einsum("ik,kj", np.maximum(x, 0), weights, dtype=float) + 1).astype(F32)


@on_each_target
@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (80, 250), (1200, 192)])
def test_any_share_of_zeros_gives_the_whole_product(target, depth, columns):
    run, weights = compiled(target, depth, columns)
    for density, count in [(0, 13), (0.05, 7), (0.3, 230), (0.45, 50), (1, 50), (0.1, 1)]:
        x = rows_with(density, count, depth)
        assert_close(run(x), in_float64(x, weights), note=f"{count} rows at {density}")


@on_each_target
@pytest.mark.parametrize(("precision", "depth"), [("float32", 1200), ("16bit", 1280)])
def test_a_row_gets_the_same_bits_among_sparse_and_dense_rows(target, precision, depth):
    (one, weights), (three, _) = (
        compiled(target, depth, 192, threads, precision=precision) for threads in (1, 3)
    )
    sparse_rows, dense_rows = rows_with(0.1, 90, depth), rows_with(1, 90, depth)
    dense_rows[40] = sparse_rows[40]
    assert_close(one(sparse_rows), in_float64(sparse_rows, weights), 1e-3)
    np.testing.assert_array_equal(one(sparse_rows)[40], three(dense_rows)[40])
    np.testing.assert_array_equal(one(sparse_rows), three(sparse_rows))


@on_each_target
def test_nan_and_infinity_spread_as_in_the_whole_product(target):
    x = rows_with(0.1, 30, 64)
    x[3, 5], x[4, 63] = np.nan, np.inf
    for spoil in (None, lambda weights: weights.__setitem__((9, 2), np.inf)):
        run, weights = compiled(target, 64, 64, spoil=spoil)
        assert_close(run(x), in_float64(x, weights))


@on_each_target
@pytest.mark.parametrize("precision", ["float32", "16bit"])
def test_only_sparse_rows_go_the_sparse_way(target, precision, monkeypatch):
    monkeypatch.setattr(sparse.SparseRows, "_add_products", lambda *_: None)
    monkeypatch.setattr(library, "_compiled", {})
    run, _ = compiled(target, 256, 128, precision=precision)
    assert (run(rows_with(0.1, 30, 256)) == 1).all()
    assert (run(rows_with(0.9, 30, 256)) != 1).all()


@pytest.mark.parametrize(
    ("activation", "depth", "skips"),
    [
        (relu, 64, True),
        (lambda x: ops.elementwise("minimum", relu(x), 6), 64, True),
        (lambda x: x * relu(x), 64, True),
        (lambda x: relu(x) + 1, 64, False),
        (lambda x: ops.elementwise("maximum", x, 0.5), 64, False),
        (relu, 70, False),
    ],
)
def test_which_products_look_for_zeros(activation, depth, skips):
    steps, _ = lower(layer(depth, 128, activation), TARGETS[0], Options())
    assert ("sparse_matmul" in format_graph(steps)) == skips
