"""What `explain()` says of an attention, a softmax, a norm or a GELU that was not fused."""

import math

import pytest
from graph_support import COLUMNS, ROWS, build

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, F16, F32, I32
from tilecast.ir.graph import Origin, originating_from
from tilecast.passes.near_misses import describe_near_misses
from tilecast.passes.pipeline import optimise

R, C = ROWS, COLUMNS


def lines_for(function, *shapes, dtype=F32):
    return list(describe_near_misses(optimise(build(function, *shapes, dtype=dtype))))


def product(query, key):
    return ops.matmul(query, ops.swap_axes(key, -1, -2))


def softmax(x, axis=-1):
    return ops.moved(ops.Softmax()(ops.moved(x, axis, -1)), -1, axis)


def doubled(x, times):
    return doubled(x * 2, times - 1) if times else x


def squares(x, axis=-1):
    return ops.reduce("add", x * x, [axis])


def unbiased_norm(x):
    return x * ops.rsqrt(squares(x) / 7 + 1e-6)


ATTENTIONS = {
    "the scores pass through tanh": lambda s, keep, bias: softmax(ops.tanh(s / 9 + bias) * 9),
    "a sink stands beside a mask that fills with a finite number": lambda s, keep, bias: ops.narrow(
        softmax(ops.pad(ops.select(keep, s, -9), -1, 0, 1)), -1, 0, s.shape[-1]
    ),
    "the scores pass through maximum": lambda s, keep, bias: softmax(s.maximum(-9)),
    "the scores pass through divide": lambda s, keep, bias: softmax(2 / s),
    "the scores are scaled after a bias or a mask": lambda s, keep, bias: softmax((s + bias) * 2),
    "the scores are scaled by a tensor, and not by one number": (
        lambda s, keep, bias: softmax(bias * s)
    ),
    "a bias is added after a mask that fills with a finite number": (
        lambda s, keep, bias: softmax(ops.select(keep, s, -1e9) + bias)
    ),
    "two masks fill the scores with different numbers": (
        lambda s, keep, bias: softmax(ops.select(bias < 0, ops.select(keep, s, -1e9), -1e4))
    ),
    "the scores take 12 steps or more to reach the softmax": (
        lambda s, keep, bias: softmax(doubled(s, 12))
    ),
    "the probabilities pass through multiply": lambda s, keep, bias: softmax(s) * bias,
    "the softmax is along a batch axis of the scores": lambda s, keep, bias: softmax(s, 0),
    "the softmax is not along the keys": lambda s, keep, bias: softmax(s, 1),
}


@pytest.mark.parametrize("reason", ATTENTIONS)
def test_attention(reason):
    def attention(query, key, value, keep, bias):
        return ops.matmul(ATTENTIONS[reason](product(query, key), keep, bias), value)

    shapes = (2, R, 4), (2, C, 4), (2, C, 4), ((R, C), BOOL), (R, C)
    assert lines_for(attention, *shapes) == [f"attention not fused: {reason}"]


@pytest.mark.parametrize(
    ("reason", "query", "key", "value"),
    [
        ("the values have batch axes that the scores lack", (R, 4), (C, 4), (2, C, 4)),
        ("no two queries share their keys and values", (R, 1, 4), (R, C, 4), (R, C, 4)),
    ],
)
def test_attention_of_other_shapes(reason, query, key, value):
    def attention(query, key, value):
        scores = product(query, key)
        if scores.shape[1] == 1:
            weights = ops.reshape(softmax(ops.reshape(scores, (R, C))), scores.shape)
            return ops.matmul(weights, value)
        return ops.matmul(softmax(scores), value)

    assert lines_for(attention, query, key, value) == [f"attention not fused: {reason}"]


OTHERS = {
    "softmax not fused: the maximum of each row is not subtracted first": (
        lambda x, y: ops.exp(x) / ops.reduce("add", ops.exp(x), [1])
    ),
    "softmax not fused: it sums along axes [0] of 2, and not just the last": (
        lambda x, y: ops.exp(x) / ops.reduce("add", ops.exp(x), [0])
    ),
    "norm not fused: epsilon is added after the square root": (
        lambda x, y: y * x / (ops.sqrt(squares(x) / 8) + 1e-6)
    ),
    "norm not fused: epsilon is not a constant": lambda x, y: x * ops.rsqrt(squares(x) / 8 + y),
    "norm not fused: it sums along axes [0] of 2, and not just the last": (
        lambda x, y: x * ops.rsqrt(squares(x, 0) / R + 1e-6)
    ),
    "norm not fused: the sum of squares is not divided by the row's length, 8": (
        lambda x, y: unbiased_norm(x) * y
    ),
    "norm not fused: the variance is taken in float32, but applied in float16": (
        lambda x, y: ops.cast(x, F16) * ops.rsqrt(ops.cast(squares(x) / 8, F16) + 1e-3)
    ),
    "norm not fused: the variance is not that of the tensor which it scales": (
        lambda x, y: y * ops.rsqrt(squares(x) / 8 + 1e-6)
    ),
    "GELU not fused: a coefficient is 0.7, and GELU's is 0.7071068": (
        lambda x, y: x * (1 + ops.erf(x * 0.7)) * 0.5
    ),
    "GELU not fused: a coefficient is 0.25, and GELU's is 0.5": (
        lambda x, y: x * (1 + ops.erf(x * math.sqrt(0.5))) * 0.25
    ),
}


@pytest.mark.parametrize("line", OTHERS)
def test_softmax_norms_and_gelu(line):
    assert lines_for(OTHERS[line], (R, 8), (R, 8)) == [line]


QUIET = {
    "a GELU whose inner product was declined": (
        lambda x, y: x * (1 + ops.erf(x * math.sqrt(0.5))) * 0.5
    ),
    "a fused attention": lambda x, y: ops.matmul(softmax(product(x, y)), y),
    "a near miss that nothing reads": lambda x, y: ops.select(
        ops.constant(True, BOOL), y, unbiased_norm(x)
    ),
    "a near miss on weights alone": lambda x, y: x + unbiased_norm(ops.Weight("w", F32, (8,))()),
    "batch norm": lambda x, y: x * ops.rsqrt(ops.Weight("variance", F32, (8,))() + 1e-5),
    "a weighted mean": lambda x, y: product(softmax(ops.tanh(x)), y),
    "a router's gate": lambda x, y: product(x * ops.narrow(softmax(product(x, y)), 1, 0, 1), y),
    "a gate by tanh": lambda x, y: x * ops.tanh(x),
}


@pytest.mark.parametrize("name", QUIET)
def test_nothing_is_said_of(name):
    assert lines_for(QUIET[name], (R, 8), (R, 8)) == []


def test_layers_share_a_line_and_other_places_do_not():
    def model(x):
        for module in [*(f"stage1.layers.{layer}.norm" for layer in range(12)), "head"]:
            with originating_from(Origin(module, "model.py:7")):
                x = unbiased_norm(x)
        return x

    reason = "the sum of squares is not divided by the row's length, 8"
    assert lines_for(model, (R, 8)) == [
        f"norm not fused in 12 places: {reason}  # stage1.layers.*.norm (model.py:7)",
        f"norm not fused: {reason}  # head (model.py:7)",
    ]


def test_a_near_miss_in_a_branch_is_found():
    branch = ops.Case((build(unbiased_norm, (R, 8)),))
    (line,) = lines_for(branch, ((), I32), (R, 8))
    assert line.startswith("norm not fused")
