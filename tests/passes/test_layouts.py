"""Rules that look through views, on random layouts, against the interpreter."""

import random

import pytest
from graph_support import assert_close, build, random_arguments

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, BY_NAME, I8, I32
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.passes.pipeline import optimise


def optimised_names(graph):
    better, arguments = optimise(graph), random_arguments(graph, {})
    for ours, theirs in zip(interpret(better, arguments), interpret(graph, arguments), strict=True):
        assert_close(ours, theirs)
    return [node.op.name for node in better.nodes]


def stirred(x, choose, kept=0):
    """Transposed, or with two axes merged or one added. The last `kept` axes stay as they are."""
    free, at = x.rank - kept, choose.randrange(x.rank - kept)
    match choose.randrange(3):
        case 0:
            return ops.transpose(x, [*choose.sample(range(free), free), *range(free, x.rank)])
        case 1 if at + 1 < free:
            return ops.reshape(
                x, (*x.shape[:at], x.shape[at] * x.shape[at + 1], *x.shape[at + 2 :])
            )
    return ops.reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


def some_of(shape, choose):
    return tuple(choose.choice([1, size]) for size in shape)


def test_attention_keeps_its_meaning_in_any_layout():
    recognised = 0
    for seed in range(150):
        choose, inputs = random.Random(seed), []

        def fresh(*shape, dtype="float32", inputs=inputs):
            inputs.append(ops.Input(f"x{len(inputs)}", BY_NAME[dtype], shape)())
            return inputs[-1]

        *batch, queries, keys = (choose.randint(1, 3) for _ in range(choose.randint(2, 5)))
        query, key = fresh(*batch, queries, 2), fresh(*some_of(batch, choose), keys, 2)
        if choose.random() < 0.5:
            scores = ops.matmul(query, ops.swap_axes(key, -1, -2))
        else:
            turned = ops.matmul(key, ops.swap_axes(query, -1, -2)) * 0.7
            scores = ops.swap_axes(turned + fresh(*some_of(turned.shape, choose)), -1, -2)
        scores = stirred(scores, choose, choose.random() < 0.9)
        scores += fresh(*some_of(scores.shape, choose))
        scores = ops.select(fresh(*some_of(scores.shape, choose), dtype="bool"), scores, -1e9)
        weights = ops.Softmax()(stirred(ops.with_rank(scores, scores.rank + 1), choose, 1))
        weights = stirred(ops.with_rank(weights, weights.rank + 1), choose, choose.random() < 0.9)
        weights = ops.with_rank(weights, max(weights.rank, 2))
        values = fresh(*some_of(weights.shape[:-2], choose), weights.shape[-1], 3)
        graph = Graph(tuple(inputs), (ops.matmul(weights, values),))
        recognised += "attention" in optimised_names(graph)
    assert recognised > 90


def test_chains_of_views_keep_their_meaning():
    for seed in range(200):
        choose = random.Random(seed)
        shape = tuple(choose.randint(1, 3) for _ in range(4))

        def model(x, choose=choose, shape=shape):
            x = ops.broadcast(x, shape)
            for _ in range(5):
                x = stirred(x, choose)
            return -ops.reshape(x, [size for size in x.shape if size != 1])

        optimised_names(build(model, some_of(shape, choose)))


def test_transposes_cancel_across_a_reshape():
    def model(x):
        split = ops.reshape(ops.swap_axes(x, 0, 1), (2, 3, 5))
        return ops.transpose(split, (2, 0, 1))

    assert optimised_names(build(model, (5, 6))) == ["input", "reshape"]


@pytest.mark.parametrize(("dtype", "is_decided"), [(I32, True), (I8, False)])
def test_a_narrow_range_is_reasoned_about_only_if_it_cannot_wrap(dtype, is_decided):
    graph = build(lambda x: x & (ops.cast(ops.arange(200), dtype) >= 0), (200,), dtype=BOOL)
    assert ("less_equal" not in optimised_names(graph)) == is_decided
