"""Every op against its NumPy meaning."""

import numpy as np
import pytest
from cpu.test_random_graphs import Grower
from graph_support import (
    COLUMNS,
    ROWS,
    assert_close,
    assert_matches_interpreter,
    build,
    native,
    random_arguments,
    sizes_of,
)
from op_cases import CASES

from tilecast.backends.cuda.kernels import attention, library
from tilecast.backends.cuda.lowering import lower
from tilecast.ir import dtypes, ops
from tilecast.ir.interpreter import interpret
from tilecast.ir.printer import format_graph
from tilecast.runtime.options import Options

# One element, and several tiles along each axis with a ragged last one.
SIZES = [(1, 1), (35, 7), (5, 70)]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_op_matches_reference(case, assert_kernels_compile):
    assert_matches_interpreter(CASES[case], sizes=SIZES, device="cuda")
    assert_kernels_compile()


@pytest.mark.parametrize("case", ["gather_rows", "running_sum", "put_rows", "attention_soft_fill"])
def test_indices_of_64_bits(case, monkeypatch, launched, assert_kernels_compile):
    monkeypatch.setattr(library, "MOST_FOR_32_BITS", 0)
    assert_matches_interpreter(CASES[case], sizes=SIZES[-1:], device="cuda")
    assert {variant.index for variant in launched} == {dtypes.I64}
    assert_kernels_compile()


@pytest.mark.parametrize(("rows", "index"), [(2**20, dtypes.I32), (2**21, dtypes.I64)])
def test_large_tensors_get_wide_indices(rows, index):
    graph = build(lambda x: ops.reduce("add", ops.broadcast(x, (ROWS, 1024)), [1]), (ROWS, 1))
    variant, _ = library.template_of(graph, frozenset()).at(dict.fromkeys(ROWS.symbols, rows))
    assert variant.index == index


@pytest.mark.parametrize("function", ["add", "maximum"])
def test_lines_longer_than_a_tile(function):
    def along_each_axis(x):
        return *(ops.reduce(function, x, [it]) for it in (0, 1)), ops.Scan(function, 1)(x)

    graph = build(lambda x: (*along_each_axis(x), ops.Softmax()(x)), (ROWS, COLUMNS))
    assert_matches_interpreter(graph, sizes=[(1, 4100), (70, 3)], device="cuda")


@pytest.mark.parametrize("size", [128, 256])
def test_attention_with_large_heads(size, assert_kernels_compile):
    def causal(query, key, bias):
        keep = ops.arange(COLUMNS) <= ops.arange(ROWS, 0, 2)
        return ops.Attention(0.1)(query, -key, key, bias, keep)

    graph = build(causal, (1, ROWS, 2, size), (1, COLUMNS, 1, size), (ROWS, COLUMNS))
    options = {"device": "cuda", "precision": "16bit"}
    assert_matches_interpreter(graph, sizes=[(80, 80)], tolerance=2e-2, **options)
    assert_kernels_compile()


def test_the_tile_for_large_batches(monkeypatch, launched, assert_kernels_compile):
    monkeypatch.setattr(attention, "_ENOUGH_PROGRAMS", 1)

    def masked(x, keep):
        return ops.Attention(0.1)(x, x, x, ops.constant(0, x.dtype), keep)

    graph = build(masked, (1, ROWS, 1, 64), ((ROWS,), dtypes.BOOL), dtype=dtypes.BF16)
    assert_matches_interpreter(graph, sizes=[(130, 1)], device="cuda")
    assert [variant.tile.rows for variant in launched] == [128]
    assert_kernels_compile()


def test_a_long_concatenation_is_made_of_short_ones(launched):
    graph = build(lambda *parts: ops.concat(parts, 1), *[(2, 1)] * 97)
    assert_matches_interpreter(graph, device="cuda")
    assert len(launched) == 2 and max(len(it.parameters) for it in launched) < 40


def test_doubles_are_convolved_by_products():
    graph, _ = lower(CASES["convolution_of_doubles"], Options("cuda"))
    assert "cublas_matmul" in format_graph(graph) and "cudnn" not in format_graph(graph)


def test_views_of_a_widened_product():
    def squeezed(x, w):
        y = ops.widen(ops.matmul(x, w))
        return ops.reshape(y, (ROWS, 32)) + 1, ops.broadcast(y, (2, ROWS, 32))

    graph = build(squeezed, (1, ROWS, 16), (16, 32), dtype=dtypes.F16)
    assert_matches_interpreter(graph, sizes=SIZES[:2], tolerance=2e-3, device="cuda")


def test_attention_passes_over_hidden_tiles_of_keys():
    """NaN in their values would otherwise reach the result."""
    graph = CASES["attention"]
    sizes = sizes_of(3, 200)
    query, key, value, bias, keep = random_arguments(graph, sizes)
    keep[..., :70] = keep[..., 120:] = False
    (expected,) = interpret(graph, [query, key, value, bias, keep])
    value[:, :64] = value[:, 128:] = np.nan
    assert_close(*native(graph, device="cuda")([query, key, value, bias, keep], sizes), expected)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed):
    grower = Grower(seed)
    sizes = [(1, 1), (3, 19)]
    assert_matches_interpreter(grower.graph(), None, grower.weights, sizes, 2e-4, device="cuda")
