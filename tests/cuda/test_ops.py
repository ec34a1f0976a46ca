"""Every op against its NumPy meaning."""

import itertools

import numpy as np
import pytest
from cpu.test_ops import TYPES, assert_each_close, edge_values
from cpu.test_random_graphs import Grower
from op_cases import CASES
from support import COLUMNS, ROWS, assert_matches_interpreter, build, native

from tilecast.backends.cuda.kernels import library
from tilecast.ir import dtypes, ops
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.pointwise import FUNCTIONS

# One element, and several tiles along each axis with a ragged last one.
SIZES = [(1, 1), (35, 7), (5, 70)]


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


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_functions_and_casts_on_edge_values(dtype, assert_kernels_compile):
    pairs = itertools.product(edge_values(dtype), repeat=2)
    arguments = [np.array(column, dtype) for column in zip(*pairs, strict=True)]

    def everything(*operands):
        """Joined by type, which makes few kernels of many functions."""
        taken = {name: it.arity for name, it in FUNCTIONS.items() if dtype in it.takes}
        results = [ops.elementwise(name, *operands[:arity]) for name, arity in taken.items()]
        results += [ops.cast(operands[0], it) for it in TYPES]
        return tuple(ops.concat([x for x in results if x.dtype == it], 0) for it in TYPES)

    graph = build(everything, arguments[0].shape, arguments[0].shape, dtype=dtype)
    actual, expected = native(graph, device="cuda")(arguments), interpret(graph, arguments)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_each_close(ours, theirs)
    if dtype == dtypes.F32:
        assert_kernels_compile()


def test_zeros_keep_their_sign():
    x = np.array([0.0, -0.0], np.float32)
    graph = build(lambda x: (-x, ops.select(x.equals(0), -0.0, x)), x.shape)
    negated, chosen = native(graph, device="cuda")([x])
    assert np.signbit(negated).tolist() == [True, False] and np.signbit(chosen).all()


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed):
    grower = Grower(seed)
    sizes = [(1, 1), (3, 19)]
    assert_matches_interpreter(grower.graph(), None, grower.weights, sizes, 2e-4, device="cuda")
