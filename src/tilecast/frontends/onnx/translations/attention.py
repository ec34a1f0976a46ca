"""The standard's attention and rotary embedding, and what ONNX Runtime's own ops share with them.

Heads lie as in the IR, [batch, length, heads, size], and caches as [batch, heads, length, size].
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add, and_

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, I64
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import Size, at_most
from tilecast.library.movement import split


def split_heads(x: Value, heads: Size) -> Value:
    batch, length, width = x.shape
    return ops.reshape(x, (batch, length, heads, width // heads))


def merge_heads(x: Value) -> Value:
    batch, length, heads, size = x.shape
    return ops.reshape(x, (batch, length, heads * size))


def swapped(x: Value) -> Value:
    """From the layout of heads to that of a cache, or back."""
    return ops.swap_axes(x, 1, 2)


def appended(op: OnnxOp, past: Value | None, new: Value) -> Value:
    """A cache, with the new heads at its end."""
    new = swapped(new)
    if past is None:
        return new
    return ops.concat(
        [op.shapes.conformed(past, ops.with_axis(new.shape, 2, past.shape[2])), new], 2
    )


def per_sequence(op: OnnxOp, numbers: Value, batch: Size) -> Value:
    """So as to broadcast to the scores."""
    numbers = op.shapes.conformed(ops.reshape(numbers, (numbers.type.elements,)), (batch,))
    return ops.reshape(ops.cast(numbers, I64), (batch, 1, 1, 1))


def lags(queries: Size, keys: Size, offset: Value | Size) -> Value:
    """How far each key lies before each query, if the first query is at the key `offset`."""
    return ops.arange(queries, 2, 4) + offset - ops.arange(keys, 3, 4)


def attended(
    op: OnnxOp, query: Value, key: Value, value: Value, masks: Sequence[Value], softcap: float = 0
) -> Value:
    """Each mask is a bias, or says which keys to keep."""
    batch, queries, heads, size = query.shape
    key = op.shapes.conformed(key, (batch, *key.shape[1:3], size))
    value = op.shapes.conformed(value, (*key.shape[:3], value.shape[3]))
    if not (scale := op.get("scale", 0.0)):
        if not isinstance(size, int):
            raise UnsupportedError(f"the size of a head is {size}, and must be fixed")
        scale = size**-0.5
    dtype, (query, key, value) = query.dtype, map(ops.widen, (query, key, value))
    masks = [op.shapes.fitted(mask, (batch, heads, queries, key.shape[1])) for mask in masks]
    biases = [ops.cast(mask, query.dtype) for mask in masks if mask.dtype != BOOL]
    bias = reduce(add, biases) if biases else ops.constant(0, query.dtype)
    keep = reduce(and_, (mask for mask in masks if mask.dtype == BOOL), ops.constant(True, BOOL))
    if not softcap:
        return ops.cast(ops.Attention(scale)(query, key, value, bias, keep), dtype)
    key, value = (swapped(ops.repeat_each(x, 2, heads)) for x in (key, value))
    scores = ops.matmul(swapped(query), ops.swap_axes(key, 2, 3)) * (scale / softcap)
    scores = ops.select(keep, ops.tanh(scores) * softcap + bias, -math.inf)
    is_empty = ops.reduce("maximum", scores, [3]).equals(-math.inf)
    return ops.cast(
        swapped(ops.matmul(ops.select(is_empty, 0, ops.Softmax()(scores)), value)), dtype
    )


@translates("Attention")
def attention(op: OnnxOp, query: Value, *operands: Value | None) -> Sequence[Value]:
    if op.wants(3):  # the scores themselves
        return op.by_definition()
    key, value, mask, past_key, past_value, lengths = padded(operands, 6)
    assert key and value
    is_merged, tensors = query.rank == 3, (query, key, value)
    if is_merged:
        query, key, value = map(
            split_heads, tensors, [op["q_num_heads"], *[op["kv_num_heads"]] * 2]
        )
    else:
        query, key, value = map(swapped, tensors)
    keys, values = appended(op, past_key, key), appended(op, past_value, value)
    (batch, queries, *_), total = query.shape, keys.shape[2]

    masks = [_widened(mask, total)] if mask else []
    offset: Value | Size = past_key.shape[2] if past_key else 0
    if lengths:
        lengths = per_sequence(op, lengths, batch)
        masks.append(ops.arange(total, 3, 4) < lengths)
        offset = lengths - queries
    lag = lags(queries, total, offset)
    masks += [lag >= 0] if op["is_causal"] else []
    for sign, side in (1, "left"), (-1, "right"):
        if (reach := op.get(f"{side}_window_size", -1)) >= 0:
            masks.append(lag * sign <= reach)
    y = attended(op, query, swapped(keys), swapped(values), masks, max(op["softcap"], 0))
    return [merge_heads(y) if is_merged else swapped(y), keys, values]


def _widened(mask: Value, keys: Size) -> Value:
    """A mask that is too short hides the rest."""
    if not mask.rank or mask.shape[-1] == 1 or not at_most(mask.shape[-1] + 1, keys):
        return mask
    return ops.pad(mask, -1, 0, keys - mask.shape[-1], False if mask.dtype == BOOL else -math.inf)


def rotated(op: OnnxOp, x: Value, cos: Value, sin: Value, is_interleaved: bool) -> Value:
    """`cos` and `sin` are [batch, length, pairs]. The rest of each head is left as it is."""
    batch, length, heads, size = x.shape
    pairs, wide = cos.shape[-1], ops.widen(x)
    require(at_most(2 * pairs, size), f"{pairs} pairs do not fit in heads of size {size}")
    turning, rest = split(wide, 3, [2 * pairs, size - 2 * pairs])
    shape = (batch, length, heads, *((pairs, 2) if is_interleaved else (2, pairs)))
    axis = 4 if is_interleaved else 3
    a, b = split(ops.reshape(turning, shape), axis, [1, 1])
    cos, sin = (op.shapes.fitted(ops.widen(own), (batch, length, pairs)) for own in (cos, sin))
    cos, sin = (ops.reshape(own, (*own.shape[:-1], 1, *a.shape[3:])) for own in (cos, sin))
    turned = ops.reshape(ops.concat([a * cos - b * sin, a * sin + b * cos], axis), turning.shape)
    return ops.cast(ops.concat([turned, rest], 3), x.dtype)


def at_positions(table: Value, positions: Value) -> Value:
    return ops.Gather()(table, ops.CheckIndex(0, table.shape[0])(ops.cast(positions, I64)))


@translates("RotaryEmbedding")
def rotary(op: OnnxOp, x: Value, cos: Value, sin: Value, positions: Value | None = None) -> Value:
    heads = swapped(x) if x.rank == 4 else split_heads(x, op["num_heads"])
    pairs = (op["rotary_embedding_dim"] or heads.shape[3]) // 2
    cos, sin = (ops.narrow(table, -1, 0, pairs) for table in (cos, sin))
    if positions:
        cos, sin = at_positions(cos, positions), at_positions(sin, positions)
    y = rotated(op, heads, cos, sin, op["interleaved"])
    return swapped(y) if x.rank == 4 else merge_heads(y)
