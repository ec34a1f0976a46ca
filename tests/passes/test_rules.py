"""Each rule by the ops that it leaves, by equal results, and by a near miss."""

import math

import pytest
from graph_support import COLUMNS, ROWS, assert_close, build, native, random_arguments, sizes_of

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import as_symbol, symbol
from tilecast.passes.pipeline import optimise

R, C = ROWS, COLUMNS
HEADS = [(2, R, 4), (2, C, 4), (2, C, 4)]


def optimised_ops(function, *shapes):
    graph, sizes = build(function, *shapes), sizes_of(4, 4)
    better, arguments = optimise(graph), random_arguments(graph, sizes)
    assert_close(
        *interpret(better, arguments, sizes=sizes), *interpret(graph, arguments, sizes=sizes)
    )
    return [node.op.name for node in better.nodes if node.operands]


def scores(q, k):
    return ops.matmul(q, ops.swap_axes(k, -1, -2))


def test_views_cancel():
    assert optimised_ops(lambda x: ops.swap_axes(ops.swap_axes(x, 0, 1), 0, 1) * 1, (R, C)) == []


def test_equal_nodes_merge():
    assert optimised_ops(lambda x: ops.exp(x) + ops.exp(x), (R, C)) == ["exp", "add"]


def test_zeros_of_either_sign_stay_apart():
    assert optimised_ops(lambda x: 1 / (x * 0.0) - 1 / (x * -0.0), (R,)).count("multiply") == 2


def test_a_mask_gathered_by_ranges_stays_a_key_mask():
    def mask(keys, shift=0):
        picked = ops.Gather()(keys, ops.arange(R, 0, 3), ops.arange(C, 2, 3) + shift)
        return (ops.arange(C, 1, 3) >= 0) & picked

    assert optimised_ops(mask, ((R, C), BOOL)) == ["reshape", "broadcast"]
    assert "gather" in optimised_ops(lambda keys: mask(keys, shift=1), ((R, C), BOOL))


@pytest.mark.parametrize(("axis", "expected"), [(-1, True), (0, False)])
def test_softmax_is_recognised_along_rows(axis, expected):
    def softmax(x):
        weights = ops.exp(x - ops.reduce("maximum", x, [axis]))
        return weights / ops.reduce("add", weights, [axis])

    assert (optimised_ops(softmax, (R, C)) == ["softmax"]) == expected


def test_norms_are_recognised():
    def rms(x):
        return ops.rsqrt(1e-6 + ops.mean(x * x)) * x

    assert optimised_ops(rms, (R, C)) == ["rms_norm"]
    assert optimised_ops(lambda x: rms(x - ops.mean(x)), (R, 4)) == ["layer_norm"]
    assert "rms_norm" not in optimised_ops(
        lambda x: x * ops.rsqrt(ops.reduce("add", x * x, [1]) / 3 + 1), (R, 4)
    )


@pytest.mark.parametrize(
    ("change", "fuses"),
    [
        (lambda s, keep, bias: s / 3, True),
        (lambda s, keep, bias: bias + 0.7 * s, True),
        (lambda s, keep, bias: s + ops.select(keep, bias, -3e38), True),
        (lambda s, keep, bias: ops.select(~keep, -math.inf, s) + bias, True),
        (lambda s, keep, bias: ops.select(keep, s + bias, -1.0), True),
        (lambda s, keep, bias: ops.select(keep, s, -1.0) + bias, False),
        (lambda s, keep, bias: (s + bias) * 2, False),
        (lambda s, keep, bias: s * bias, False),
        (lambda s, keep, bias: 2 / s, False),
    ],
)
def test_attention_is_recognised(change, fuses):
    def attention(q, k, v, keep, bias):
        return ops.matmul(ops.Softmax()(change(scores(q, k), keep, bias)), v)

    assert ("attention" in optimised_ops(attention, *HEADS, ((R, C), BOOL), (2, R, C))) == fuses


@pytest.mark.parametrize("keys", [0, 1, 5])
def test_attention_to_a_count_of_keys_that_may_be_zero(keys):
    count = symbol("count")
    shapes, sizes = [(2, 3, 4), (2, count, 4), (2, count, 4)], {as_symbol(count): keys}
    graph = build(lambda q, k, v: ops.matmul(ops.Softmax()(scores(q, k)), v), *shapes)
    assert "attention" in [node.op.name for node in optimise(graph).nodes]
    arguments = random_arguments(graph, sizes)
    assert_close(*native(graph)(arguments, sizes), *interpret(graph, arguments))
