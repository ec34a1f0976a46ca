"""Attention of sequences that lie back to back, to caches of [layers, batch, positions, width]."""

from collections.abc import Sequence
from functools import partial

from tilecast import ops
from tilecast.compat.refusals import Misuse
from tilecast.compat.torch_atb.param import Operand


def attend_to_layer(
    tensors: Sequence[Operand],
    caches: Sequence[Operand],
    places: Sequence[Operand],
    scale: float,
    is_decoding: bool,
    mask: Operand | None = None,
    causal: bool = False,
) -> Operand:
    """Store the new keys and values, and attend to all that each sequence then has.

    `places` are the length of each sequence with its new tokens, the count of those, and the layer.
    Rows of the mask count from a sequence's first new token.
    """
    (query, key, value), (totals, lengths, layer) = tensors, places
    for cache in caches:
        fits = len(cache.shape) == 4 and cache.shape[:3] == caches[0].shape[:3]
        if not fits or not cache.shape[1:2] == totals.shape == lengths.shape:
            problem = "caches must be [layers, batch, positions, width], and lengths [batch]"
            raise Misuse(problem)
    (_, batch, capacity, _), tokens = caches[0].shape, query.shape[0]
    longest = 1 if is_decoding else min(tokens, capacity)

    counting = partial(ops.arange, like=totals)
    ends = ops.cumsum(lengths, 0)
    starts, past = ends - lengths, totals - lengths
    sequence = ops.sum(ends <= counting(tokens)[:, None], axis=1)  # of each token
    row = counting(tokens) - ops.gather(starts, sequence)  # of each token in its sequence
    blocks = ops.reshape(layer, [1]) * batch + counting(batch)
    is_stored = counting(capacity) < totals[:, None]

    def stored(cache: Operand, new: Operand) -> Operand:
        """Write the new tokens, and give the layer as [batch, positions, heads, size]."""
        pages = ops.reshape(cache, [-1, capacity, *new.shape[1:]])
        table = ops.gather(blocks, sequence)[:, None]
        ops.write_cache(pages, new[:, None], ops.gather(past, sequence) + row, table)
        ops.assign(cache, ops.reshape(pages, cache.shape))
        # A hidden key still meets a weight of zero, and what was never written may be NaN.
        return ops.where(is_stored[..., None, None], ops.gather(pages, blocks), 0)

    keep = is_stored[:, None, None]
    if causal:
        keep &= counting(capacity) <= (past[:, None] + counting(longest))[:, None, :, None]
    if mask is not None:
        if len(mask.shape) < 2:
            raise Misuse("the mask needs an axis for queries and one for keys")
        longest = min(longest, mask.shape[-2])
        keep = ops.where(keep, mask[..., :longest, :capacity], -float("inf"))
    padded = ops.gather(query, ops.minimum(starts[:, None] + counting(longest), tokens - 1))
    keys, values = map(stored, caches, (key, value))
    result = ops.attention(padded, keys, values, keep, scale, dtype=query.dtype)
    rows = sequence * longest + ops.gather(counting(longest), row)  # fails on a row past the last
    return ops.gather(ops.reshape(result, [-1, *result.shape[2:]]), rows)
