"""Sorts and searches of long rows, which must take neither quadratic time nor memory."""

import tracemalloc

import numpy as np
import pytest
import torch
from graph_support import COLUMNS, build, native, sizes_of
from support import as_module, assert_matches_torch

import tilecast as tc
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import minimum
from tilecast.library.sorting import leading


@pytest.mark.parametrize("count", [0, 1, 5, 64, 300])
def test_the_first_few_are_those_of_a_stable_sort(count, target):
    graph = build(lambda x: leading(x, minimum(count, COLUMNS), 1, False)[1], (4, COLUMNS))
    run, random = native(graph, target), np.random.default_rng(count)
    for length in 1, 7, 64, 65, 129, 1000:
        x = random.integers(0, 50, (4, length)).astype("f")
        x[1], x[2], x[3, ::3] = np.arange(length), -np.arange(length), np.nan
        expected = np.argsort(x, 1, stable=True)[:, :count]
        np.testing.assert_array_equal(run([x], sizes_of(1, length))[0], expected)
        np.testing.assert_array_equal(interpret(graph, [x])[0], expected)


def test_the_interpreter_sorts_in_linear_memory():
    x = np.random.default_rng(0).standard_normal(5000, "f")
    graph = build(lambda x: leading(x, 5, 0, True)[1], x.shape)
    tracemalloc.start()
    try:
        (places,) = interpret(graph, [x])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * x.nbytes
    np.testing.assert_array_equal(places, np.argsort(-x)[:5])


def test_searches_match_torch_with_ties_nans_and_empty_tables():
    def searches(table, x):
        ordered, order = table.sort()
        return [
            torch.searchsorted(ordered, x),
            torch.searchsorted(table, x, right=True, sorter=order),
            torch.searchsorted(ordered[0, :0], x),
            torch.bucketize(x, ordered[0, :-1], out_int32=True),
            torch.isin(x, table[1, 1:], invert=True),
        ]

    def inputs(rows, entries, queries):
        table, x = (torch.randint(-20, 20, (rows, it)).float() for it in (entries, queries))
        table[0, entries // 2 :], x[:, 0], x[:, 1] = torch.nan, torch.nan, torch.inf
        return table, x

    assert_matches_torch(searches, inputs(2, 9, 5), inputs(3, 256, 40), inputs(2, 2, 9))


def test_searches_do_not_compare_every_pair():
    model = as_module(lambda table, x: (torch.searchsorted(table, x), torch.isin(x, table)))
    graph = tc.compile(model, (torch.arange(500.0), torch.randn(300)))._function.graph
    assert all(it.rank <= 1 for node in graph.nodes for it in node.results)
