"""Elementwise functions and casts, where their meanings are hardest to meet."""

import itertools

import numpy as np
import pytest
from cpu.test_ops import TYPES, assert_each_close, edge_values
from support import build, native

from tilecast.ir import dtypes, ops
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.pointwise import FUNCTIONS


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
        assert_kernels_compile(warps=32)  # one element for each thread is an eighth of the code


def test_zeros_keep_their_sign():
    x = np.array([0.0, -0.0], np.float32)
    graph = build(lambda x: (-x, ops.select(x.equals(0), -0.0, x)), x.shape)
    negated, chosen = native(graph, device="cuda")([x])
    assert np.signbit(negated).tolist() == [True, False] and np.signbit(chosen).all()
