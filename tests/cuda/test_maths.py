"""Elementwise functions and casts, where their meanings are hardest to meet."""

import itertools

import numpy as np
import pytest
from cpu.test_ops import TYPES, assert_each_close, edge_values
from graph_support import build, native

from tilecast.ir import dtypes, ops
from tilecast.ir.dtypes import I64
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.pointwise import FUNCTIONS
from tilecast.ir.ops.sources import position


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


@pytest.mark.parametrize("function", ["divide", "remainder", "floor"])
def test_consecutive_negative_numbers_are_divided_one_by_one(function):
    """Triton's compiler, but not its interpreter, may give a run of them one quotient."""
    formula = position(1) - 16 * position(0)

    def divided(zeros):
        if function == "floor":
            return zeros + ops.Iota((64, 64), formula // 16)()
        return zeros + ops.elementwise(function, ops.Iota((64, 64), formula)(), 16)

    x = np.arange(64) - 16 * np.arange(64)[:, None]
    expected = {"divide": np.trunc(x / 16), "remainder": np.fmod(x, 16), "floor": x // 16}
    (actual,) = native(build(divided, (64, 64), dtype=I64), device="cuda")([np.zeros_like(x)])
    np.testing.assert_array_equal(actual, expected[function])


def test_zeros_keep_their_sign():
    x = np.array([0.0, -0.0], np.float32)
    graph = build(lambda x: (-x, ops.select(x.equals(0), -0.0, x)), x.shape)
    negated, chosen = native(graph, device="cuda")([x])
    assert np.signbit(negated).tolist() == [True, False] and np.signbit(chosen).all()
