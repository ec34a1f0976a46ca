"""Recognises attention that a model spells out, and separates masks from biases."""

import math
from dataclasses import dataclass, replace
from functools import partial

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL
from tilecast.ir.graph import Op, Value
from tilecast.passes.pattern import scalar_of
from tilecast.passes.rewrite import rule

# Adding a float32 score to a number this negative leaves the number as it is.
ABSORBS_SCORES = -1e30
_MOST_STEPS = 8  # between the product and the softmax


@dataclass(frozen=True)
class _Scores:
    """select(keep, scale * query @ key' + bias, fill)"""

    query: Value
    key: Value
    scale: float = 1.0
    bias: Value | None = None
    keep: Value | None = None
    fill: float = -math.inf


@rule(ops.MatMul)
def recognise_attention(value: Value, op: Op, weights: Value, values: Value) -> Value | None:
    if _regroups(weights) and isinstance(weights.operands[0].op, ops.Softmax):
        if value.shape[:-2] != weights.shape[:-2]:
            return None
        (inner,) = weights.operands
        fused = _attention(inner, _regrouped(values, weights, inner))
        return fused and ops.reshape(fused, value.shape)
    return _attention(weights, values)


def _attention(weights: Value, values: Value) -> Value | None:
    if not isinstance(weights.op, ops.Softmax):
        return None
    scores = _read_scores(weights.operands[0], _MOST_STEPS)
    if scores is None or weights.shape[-2:] != (scores.query.shape[-2], scores.key.shape[-2]):
        return None
    bias = scores.bias or ops.constant(0, values.dtype)
    keep = scores.keep or ops.constant(True, BOOL)
    fused = ops.Attention(scores.scale, scores.fill, zero_empty_rows=False)
    return ops.attend(fused, scores.query, scores.key, values, bias, keep)


@rule(ops.Attention)
def separate_mask(value: Value, op: ops.Attention, *operands: Value) -> Value | None:
    """A bias of select(mask, b, hugely negative) is a mask, whose hidden keys can be skipped."""
    *tensors, bias, keep = operands
    if isinstance(bias.op, ops.Broadcast) or isinstance(keep.op, ops.Broadcast):
        small = (it.operands[0] if isinstance(it.op, ops.Broadcast) else it for it in (bias, keep))
        return op(*tensors, *small)
    if isinstance(bias.op, ops.Reshape) and bias.shape == _lifted(bias):
        return op(*tensors, *bias.operands, keep)
    masked = _read_mask(bias)
    if masked is None or scalar_of(keep) is not True or not masked[2] < ABSORBS_SCORES:
        return None
    mask, rest, fill = masked
    return replace(op, fill=fill)(*tensors, rest, mask)


def _lifted(reshaped: Value) -> tuple[object, ...]:
    """The shape that `reshaped` would have if it only gained leading axes."""
    (source,) = reshaped.operands
    return (1,) * (reshaped.rank - source.rank) + source.shape


def _regroups(value: Value) -> bool:
    """Whether it only splits or merges leading axes, as of batch and heads."""
    is_reshape = isinstance(value.op, ops.Reshape) and value.rank >= 2
    return is_reshape and value.shape[-2:] == value.operands[0].shape[-2:]


def _regrouped(x: Value, old: Value, new: Value) -> Value:
    """x, whose leading axes broadcast to those of `old`, with those of `new`."""
    matrix = ops.with_rank(x, max(x.rank, 2)).shape[-2:]
    if all(size == 1 for size in x.shape[:-2]):
        return ops.reshape(x, matrix)
    return ops.reshape(ops.broadcast(x, (*old.shape[:-2], *matrix)), (*new.shape[:-2], *matrix))


def _read_mask(value: Value) -> tuple[Value, Value, float] | None:
    """(keep, x, fill) if `value` is x where keep is true and a constant elsewhere."""
    if not isinstance(value.op, ops.Select):
        return None
    condition, a, b = value.operands
    fill_a, fill_b = scalar_of(a), scalar_of(b)
    if fill_b is not None and (fill_a is None or fill_b < fill_a):
        return condition, a, fill_b
    return None if fill_a is None else (~condition, b, fill_a)


def _read_scores(value: Value, steps: int) -> _Scores | None:
    if isinstance(value.op, ops.MatMul):
        return _Scores(value.operands[0], ops.swap_axes(value.operands[1], -1, -2))
    if steps == 0:
        return None
    if _regroups(value):
        inner = _read_scores(value.operands[0], steps - 1)
        if inner is None:
            return None
        regroup = partial(_regrouped, old=value.operands[0], new=value)
        bias, keep = (it and regroup(it) for it in (inner.bias, inner.keep))
        return replace(
            inner, query=regroup(inner.query), key=regroup(inner.key), bias=bias, keep=keep
        )
    if masked := _read_mask(value):
        shown, x, fill = masked
        inner = _read_scores(x, steps - 1)
        if inner is None or (inner.keep and inner.fill != fill):
            return None
        return replace(inner, keep=inner.keep & shown if inner.keep else shown, fill=fill)
    if isinstance(value.op, ops.Elementwise) and len(value.operands) == 2:
        a, b = value.operands
        for x, other in [(a, b)] if value.op.function == "divide" else [(a, b), (b, a)]:
            inner = _read_scores(x, steps - 1)
            if inner and (scores := _extend(inner, value.op.function, other)):
                return scores
    return None


def _extend(scores: _Scores, function: str, other: Value) -> _Scores | None:
    """`scores` after one more step, if they can still be written in the same form."""
    if function == "add" and scores.fill == -math.inf:
        return replace(scores, bias=scores.bias + other if scores.bias else other)
    if function not in ("multiply", "divide") or scores.bias or scores.keep or other.rank:
        return None
    if factor := scalar_of(other):
        return replace(scores, scale=scores.scale * factor ** (1 if function == "multiply" else -1))
    return replace(scores, query=ops.elementwise(function, scores.query, other))


RULES = (recognise_attention, separate_mask)
