"""ONNX Runtime's own attention ops, which its optimiser and its model builder write."""

from tilecast.errors import UnsupportedError
from tilecast.frontends.onnx.constants import filled
from tilecast.frontends.onnx.translations.attention import (
    appended,
    at_positions,
    attended,
    lags,
    merge_heads,
    per_sequence,
    rotated,
    split_heads,
    swapped,
)
from tilecast.frontends.onnx.translations.products import matmul
from tilecast.frontends.onnx.translations.recurrence import row_of
from tilecast.frontends.onnx.translations.registry import OnnxOp, padded, translates
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I64
from tilecast.ir.graph import Value
from tilecast.ir.ops.windows import stretch
from tilecast.ir.sizes import Size, magnitude, maximum
from tilecast.library.movement import flatten, split


def _masks(
    op: OnnxOp, query: Value, keys: Size, mask: Value | None, bias: Value | None
) -> list[Value]:
    """Padding is a bias here, so a row with no real key still gives a mean of the values."""
    (batch, queries, *_), fill = query.shape, op.get("mask_filter_value", -10000.0)
    masks = [bias] if bias else []
    if op.get("unidirectional", 0):
        masks.append(lags(queries, keys, keys - queries) >= 0)
    if mask is None:
        return masks
    if mask.rank == 1:  # the end of each sequence, and then perhaps the start of each
        places, has_starts = ops.arange(keys, 3, 4), mask.shape[0] == 2 * batch
        ends, *starts = split(mask, 0, [batch, batch]) if has_starts else [mask]
        is_real = places < per_sequence(op, ends, batch)
        is_real = is_real & (places >= per_sequence(op, starts[0], batch)) if starts else is_real
    elif mask.rank <= 3:
        is_real = ops.reshape(mask, (mask.shape[0], *(1,) * (4 - mask.rank), *mask.shape[1:])) > 0
    else:
        raise UnsupportedError(f"{op.name} with a mask of four axes is not supported")
    return [*masks, ops.select(is_real, 0, ops.constant(fill, F32))]


@translates("com.microsoft.Attention")
def projected_attention(
    op: OnnxOp, x: Value, weights: Value, *operands: Value | None
) -> list[Value]:
    bias, mask, past, score_bias, past_length = padded(operands, 5)
    op.refuse(past_sequence_length=past_length)
    projected = matmul(op, x, weights)
    return self_attention(op, projected + bias if bias else projected, mask, past, score_bias)


def self_attention(
    op: OnnxOp, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    """Of queries, keys and values that lie side by side. Keys and values share one cache."""
    for unused in "do_rotary", "rotary_embedding_dim", "past_present_share_buffer":
        op.choice(unused, 0)
    widths = op.get("qkv_hidden_sizes", []) or [projected.shape[2] // 3] * 3
    query, key, value = (split_heads(x, op["num_heads"]) for x in split(projected, 2, widths))
    caches = [appended(op, past and row_of(past, at), x) for at, x in enumerate([key, value])]
    masks = _masks(op, query, caches[0].shape[2], mask, bias)
    y = merge_heads(attended(op, query, swapped(caches[0]), swapped(caches[1]), masks))
    return [y, ops.concat([ops.with_rank(x, 5) for x in caches], 0)] if op.wants(1) else [y]


@translates("com.microsoft.MultiHeadAttention")
def multi_head_attention(op: OnnxOp, query: Value, *operands: Value | None) -> list[Value]:
    key, value, bias, mask, score_bias, past_key, past_value, *rest = padded(operands, 9)
    op.refuse(past_sequence_length=rest[0], cache_indirection=rest[1])
    heads = op["num_heads"]

    def unpacked(x: Value) -> list[Value]:
        """From [batch, length, heads, parts, size]."""
        count = 3 if x is query else 2
        return [ops.reshape(own, (*x.shape[:3], x.shape[4])) for own in split(x, 3, [1] * count)]

    given = [x for x in (query, key, value) if x]
    tensors = [
        own
        for x in given
        for own in (
            unpacked(x) if x.rank == 5 else [swapped(x) if x.rank == 4 else split_heads(x, heads)]
        )
    ]
    if bias:  # a cache of keys and values has it already
        shifts = split(bias, 0, [heads * x.shape[3] for x in tensors])
        for at in range(1 if key and key.rank == 4 else 3):
            tensors[at] += ops.reshape(shifts[at], tensors[at].shape[2:])
    query, key, value = tensors
    if op.get("unidirectional", 0):  # nothing says where other queries would lie among the keys
        misfit = maximum(query.shape[1] - 1, 0) * magnitude(key.shape[1] - query.shape[1])
        op.shapes.demand(-misfit, "one query, or a new key for each, in unidirectional attention")
    keys, values = appended(op, past_key, key), appended(op, past_value, value)
    masks = _masks(op, query, keys.shape[2], mask, score_bias)
    return [merge_heads(attended(op, query, swapped(keys), swapped(values), masks)), keys, values]


@translates("com.microsoft.GroupQueryAttention")
def group_query_attention(op: OnnxOp, query: Value, *operands: Value | None) -> list[Value]:
    """Each sequence is padded on the right, and its new keys follow its own past."""
    key, value, past_key, past_value, lasts, total, *others = padded(operands, 24)
    cos, sin, positions, bias, *unsupported = others
    if any(unsupported):
        raise UnsupportedError(f"{op.name} with sinks, scales or norms is not supported")
    for unused in "smooth_softmax", "qk_output":
        op.choice(unused, 0, -1)
    assert lasts and total
    counts: list[int] = [op["num_heads"], *[op["kv_num_heads"]] * 2]
    if key and value:
        query, key, value = map(split_heads, (query, key, value), counts)
    else:
        query, key, value = split(split_heads(query, sum(counts)), 2, counts)
    batch, queries, *_ = query.shape
    room = maximum(op.shapes.size(total), past_key.shape[2] if past_key else 0)
    lengths = ops.CheckIndex(0, room + 1)(per_sequence(op, lasts, batch) + 1)
    starts = (lengths - queries).maximum(0)
    places = ops.reshape(starts, (batch, 1)) + ops.arange(queries)
    is_interleaved = op.get("rotary_interleaved", 0)
    if op.get("do_rotary", 0):
        assert cos and sin
        if positions:  # in a prompt with no past, only the very first one counts
            first = ops.narrow(flatten(positions), 0, 0, 1)
            is_prompt = ops.reshape(total, ()).equals(queries)
            given = op.shapes.fitted(positions, places.shape)
            positions = ops.select(is_prompt, first + ops.arange(queries), given)
        cos, sin = (at_positions(table, positions or places) for table in (cos, sin))
        query, key = (rotated(op, x, cos, sin, is_interleaved) for x in (query, key))

    def written(past: Value | None, new: Value) -> Value:
        shape = (batch, new.shape[2], room, new.shape[3])
        cache = (
            op.shapes.conformed(stretch(past, 2, 0, room), shape)
            if past
            else filled(0, new.dtype, shape)
        )
        rows = (
            ops.arange(batch, 0, 3),
            ops.arange(shape[1], 1, 3),
            ops.reshape(places, (batch, 1, queries)),
        )
        return ops.Put()(
            cache, op.shapes.fitted(swapped(new), ops.with_axis(shape, 2, queries)), *rows
        )

    keys, values, lag = (
        written(past_key, key),
        written(past_value, value),
        lags(queries, room, starts),
    )
    masks = [ops.arange(room, 3, 4) < lengths, *([stretch(bias, 3, 0, room)] if bias else [])]
    masks += [lag >= 0] if op.get("causal", 1) else []
    masks += [lag < window] if (window := op.get("local_window_size", -1)) >= 0 else []
    y = attended(op, query, swapped(keys), swapped(values), masks, op.get("softcap", 0.0))
    return [merge_heads(y), keys, values]


@translates("com.microsoft.RotaryEmbedding")
def rotary(op: OnnxOp, x: Value, positions: Value, cos: Value, sin: Value) -> Value:
    op.choice("scale", 1.0)
    op.choice("is_packed_batching", 0)
    count, span = op.get("num_heads", 0), op.get("rotary_embedding_dim", 0)
    if x.rank == 4:
        heads = swapped(x)
    else:
        heads = split_heads(x, count if span else x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:  # only the first is given
        positions = ops.cast(ops.reshape(positions, (1, 1)), I64) + ops.arange(heads.shape[1])
    pairs = (span or heads.shape[3]) // 2
    if cos.shape[1] != pairs:  # ONNX Runtime's result then departs from its own definition
        raise UnsupportedError(f"RotaryEmbedding turns {pairs} pairs by tables of {cos.shape[1]}")
    cos, sin = (at_positions(table, positions) for table in (cos, sin))
    y = rotated(op, heads, cos, sin, op.get("interleaved", 0))
    return swapped(y) if x.rank == 4 else merge_heads(y)
