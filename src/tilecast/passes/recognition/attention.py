"""Recognises attention that a model spells out, and separates masks from biases."""

import math
from dataclasses import dataclass, replace

from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64
from tilecast.ir.graph import Op, Value
from tilecast.ir.ops.views import unbroadcast
from tilecast.ir.sizes import Shape, Size, at_most, product, symbols_in
from tilecast.passes.pattern import Pattern, scalar_of, upstream
from tilecast.passes.recognition.rows import Rearrangement
from tilecast.passes.recognition.sinks import without_sink
from tilecast.passes.rewrite import Answer, Decline, rule

# Adding a float32 score to a number this negative leaves the number as it is.
ABSORBS_SCORES = -1e30
_MOST_STEPS = 12  # between the product and the softmax
# Torch's ONNX exporters write this for rows that are wholly hidden. It is read as they mean it, so
# a NaN among the scores shows in the result, as it does in torch.
_X = Pattern("x")
_NAN_AS_ZERO = Pattern(
    test=lambda value: isinstance(value.op, ops.Select),
    operands=(_X.differs(_X), Pattern(test=lambda value: scalar_of(value) == 0), _X),
)


@dataclass(frozen=True)
class _Scores:
    """select(keep, scale * query @ key' + bias, fill), as [*rows, keys].

    The query broadcasts to [*rows, size] and the key to [*rows, keys, size]. Which axes of the
    rows are the batch, the heads and the queries is settled last.
    """

    query: Value
    key: Value
    scale: float = 1.0
    bias: Value | None = None
    keep: Value | None = None
    fill: float = -math.inf
    cap: float = 0.0  # as in `AdjustedAttention`
    sink: Value | None = None  # as [*rows, 1]

    def rearranged(self, rows: Rearrangement) -> "_Scores":
        query, key = rows.of(self.query, 1), rows.of(self.key, 2)
        bias, keep, sink = (it and rows.of(it, 1) for it in (self.bias, self.keep, self.sink))
        return replace(self, query=query, key=key, bias=bias, keep=keep, sink=sink)


@rule(ops.MatMul)
def recognise_attention(value: Value, op: Op, weights: Value, values: Value) -> Answer:
    has_rows_of_weights = value.shape[:-1] == weights.shape[:-1]
    views, keys = [], -1
    while found := Rearrangement.made_by(weights, keys):
        view, keys = found
        views.append(view)
        weights = weights.operands[0]
    guarded = next(_NAN_AS_ZERO.matches(weights, {}), None)
    weights = guarded["x"] if guarded else weights
    softmax = _made_from(weights, ops.Softmax)
    if softmax is None:
        return None
    logits, sink = without_sink(weights) or (softmax.operands[0], None)
    scores = _read_scores(logits, -1, _MOST_STEPS)
    if not isinstance(scores, _Scores):
        return scores
    if sink and scores.fill > ABSORBS_SCORES:
        return _decline("a sink stands beside a mask that fills with a finite number")
    scores = replace(scores, sink=sink)
    if softmax is not weights and not sink:
        return _decline(f"the probabilities pass through {weights.op.name}")
    if keys != -1:
        return _decline("the softmax is not along the keys")
    if not has_rows_of_weights:
        return _decline("the values have batch axes that the scores lack")
    values = _for_every_row(values)
    for view in views:
        values = view.undone().of(values, 2)
    result = _attention(scores, values, weights.shape, bool(guarded))
    if isinstance(result, Decline):
        return result
    for view in reversed(views):
        result = view.of(result, 1)
    return result


def _decline(reason: str) -> Decline:
    return Decline("attention", reason)


def _made_from(value: Value, kind: type[Op]) -> Value | None:
    """The nearest result of such an op that `value` follows from, element for element."""
    return next((it for it in upstream(value, _MOST_STEPS) if isinstance(it.op, kind)), None)


def _attention(
    scores: _Scores, values: Value, shape: Shape, zero_empty_rows: bool
) -> Value | Decline:
    rows = shape[:-1]
    key, values = (ops.with_rank(it, len(rows) + 2) for it in (scores.key, values))
    kept = ops.broadcast_shapes(key.shape[:-2], values.shape[:-2])
    if key.shape[-2] != shape[-1]:
        return _decline("the product gives one score for all keys")
    if (roles := _roles(rows, kept)) is None:
        return _decline("no two queries share their keys and values")
    turned = Rearrangement.ordering(rows, [axis for axes in roles for axis in axes])
    batch, heads, sharers, queries = (product(rows[axis] for axis in axes) for axes in roles)
    merged = Rearrangement(turned.new, (batch, heads * sharers, queries))
    scores = scores.rearranged(turned).rearranged(merged)

    def by_key_head(x: Value) -> Value:
        own = [rows[axis] if axis in roles[0] + roles[1] else 1 for axis in range(len(rows))]
        x = turned.of(ops.broadcast(x, (*own, *x.shape[-2:])), 2)
        return ops.swap_axes(ops.reshape(x, (batch, heads, *x.shape[-2:])), 1, 2)

    query = ops.broadcast(scores.query, (*merged.new, scores.query.shape[-1]))
    op = ops.Attention(scores.scale, scores.fill, zero_empty_rows)
    bias = scores.bias or ops.constant(0, values.dtype)
    if scores.cap or scores.sink:
        op = ops.AdjustedAttention(**op.attributes(), cap=scores.cap, has_sink=bool(scores.sink))
        bias = bias - scores.sink if scores.sink else bias  # so that the sink's own score is zero
    result = op(
        ops.swap_axes(query, 1, 2),
        by_key_head(key),
        by_key_head(values),
        bias,
        scores.keep or ops.constant(True, BOOL),
    )
    if not zero_empty_rows and _may_be_empty(shape[-1]):  # as in `attend_to_nothing`
        result = ops.select(ops.as_value(shape[-1], I64) > 0, result, 0)
    return turned.undone().of(merged.undone().of(ops.swap_axes(result, 1, 2), 1), 1)


def _may_be_empty(keys: Size) -> bool:
    """As a count from data may be. Most other sizes that lack a proof have a guard."""
    return not at_most(1, keys) and any(it.low == 0 for it in symbols_in(keys))


def _roles(rows: Shape, kept: Shape) -> tuple[list[int], ...] | None:
    """The axes of the batch, the key heads, the heads that share those, and the queries.

    `kept` is the shape of the rows that have keys of their own. Any choice that passes is right,
    and this one is what models mean.
    """
    free = [axis for axis, size in enumerate(kept) if size == 1]
    if not free:
        return None
    is_batch = [axis == 0 and 1 < len(rows) <= 3 for axis in range(len(rows))]
    queries = max(reversed(free), key=lambda it: (not is_batch[it], _extent(rows[it])))
    sharers = [it for it in free if it != queries and rows[it] != 1 and not is_batch[it]]
    batch = [axis for axis in range(len(rows)) if axis not in (queries, *sharers)]
    if sum(rows[axis] != 1 for axis in batch) > 1:
        batch.sort(key=lambda axis: rows[axis] != 1)
    heads = [batch.pop()] if len(batch) > 1 or (batch and not sharers) else []
    return batch, heads, sharers, [queries]


def _extent(size: Size) -> float:
    return size if isinstance(size, int) else math.inf


def _for_every_row(matrices: Value) -> Value:
    return ops.reshape(matrices, (*matrices.shape[:-2], 1, *matrices.shape[-2:]))


@rule(ops.Attention)
def attend_to_nothing(value: Value, op: Op, query: Value, key: Value, *_: Value) -> Value | None:
    """A sum over no keys is zero, whereas kernels would take them for hidden ones."""
    return ops.broadcast(ops.constant(0, value.dtype), value.shape) if key.shape[1] == 0 else None


@rule(ops.Attention)
def separate_mask(value: Value, op: ops.Attention, *operands: Value) -> Value | None:
    """A bias of select(mask, b, hugely negative) is a mask, whose hidden keys can be skipped."""
    *tensors, bias, keep = operands
    if op.has_sink and bias.op.name == "subtract":  # the mask is in what the sink was taken from
        mask, sink = bias.operands
        if not isinstance(plain := separate_mask.replace(op(*tensors, mask, keep)), Value):
            return None
        return plain.op(*tensors, plain.operands[3] - sink, plain.operands[4])
    if isinstance(bias.op, ops.Broadcast) or isinstance(keep.op, ops.Broadcast):
        return op(*tensors, unbroadcast(bias), unbroadcast(keep))
    if isinstance(bias.op, ops.Reshape) and bias.shape == _lifted(bias):
        return op(*tensors, *bias.operands, keep)
    if scalar_of(keep) is not True or (masked := _read_mask(bias)) is None:
        return None
    mask, rest, fill = masked
    return replace(op, fill=fill)(*tensors, rest, mask) if fill < ABSORBS_SCORES else None


def _lifted(reshaped: Value) -> Shape:
    """The shape that `reshaped` would have if it only gained leading axes."""
    (source,) = reshaped.operands
    return (1,) * (reshaped.rank - source.rank) + source.shape


def _read_mask(value: Value) -> tuple[Value, Value, float] | None:
    """(keep, x, fill) if `value` is x where keep is true and a constant elsewhere."""
    if not isinstance(value.op, ops.Select):
        return None
    condition, a, b = value.operands
    fill_a, fill_b = scalar_of(a), scalar_of(b)
    if fill_b is not None and (fill_a is None or fill_b < fill_a):
        return condition, a, fill_b
    return None if fill_a is None else (~condition, b, fill_a)


def _read_scores(value: Value, keys: int, steps: int) -> _Scores | Decline | None:
    """`keys` is the axis along which the keys lie, from the end. None: no product gives them."""
    if value.rank < -keys:
        return None
    if steps == 0:
        reason = f"the scores take {_MOST_STEPS} steps or more to reach the softmax"
        return _decline(reason) if _made_from(value, ops.MatMul) else None
    if isinstance(value.op, ops.MatMul):
        if keys < -2:
            return _decline("the softmax is along a batch axis of the scores")
        sides = value.operands[0], ops.swap_axes(value.operands[1], -1, -2)
        query, key = sides if keys == -1 else sides[::-1]
        return _Scores(query, _for_every_row(key))
    if found := Rearrangement.made_by(value, keys):
        view, keys_before = found
        inner = _read_scores(value.operands[0], keys_before, steps - 1)
        return inner.rearranged(view) if isinstance(inner, _Scores) else inner

    def keys_last(x: Value) -> Value:
        return ops.moved(ops.with_rank(x, value.rank), keys, -1) if x.rank and keys != -1 else x

    if masked := _read_mask(value):
        shown, x, fill = masked
        shown = keys_last(shown)
        inner = _read_scores(x, keys, steps - 1)
        if not isinstance(inner, _Scores):
            return inner
        if inner.keep and inner.fill != fill:
            return _decline("two masks fill the scores with different numbers")
        return replace(inner, keep=inner.keep & shown if inner.keep else shown, fill=fill)
    if isinstance(value.op, ops.Elementwise) and len(value.operands) == 2:
        a, b = value.operands
        decline = None
        for x, other in [(a, b)] if value.op.function == "divide" else [(a, b), (b, a)]:
            inner = _read_scores(x, keys, steps - 1)
            if isinstance(inner, _Scores):
                inner = _extend(inner, value.op.function, keys_last(other))
            if isinstance(inner, _Scores):
                return inner
            decline = decline or inner
        if decline:
            return decline
    if value.op.name == "tanh":
        inner = _read_scores(value.operands[0], keys, steps - 1)
        if isinstance(inner, _Scores) and not (inner.bias or inner.keep or inner.cap):
            return replace(inner, cap=1.0)
    is_near = _made_from(value, ops.MatMul)
    return _decline(f"the scores pass through {value.op.name}") if is_near else None


def _extend(scores: _Scores, function: str, other: Value) -> _Scores | Decline:
    """`scores` after one more step, if they can still be written in the same form."""
    if function == "add":
        if scores.fill != -math.inf:
            return _decline("a bias is added after a mask that fills with a finite number")
        return replace(scores, bias=scores.bias + other if scores.bias else other)
    if function not in ("multiply", "divide"):
        return _decline(f"the scores pass through {function}")
    if scores.bias or scores.keep:
        return _decline("the scores are scaled after a bias or a mask")
    if other.rank:
        return _decline("the scores are scaled by a tensor, and not by one number")
    if factor := scalar_of(other):
        factor **= 1 if function == "multiply" else -1
        if scores.cap:
            return replace(scores, cap=scores.cap * factor)
        return replace(scores, scale=scores.scale * factor)
    if scores.cap:
        return _decline("capped scores are scaled by a number that is not fixed")
    return replace(scores, query=ops.elementwise(function, scores.query, other))
