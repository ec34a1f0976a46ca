"""Attention over a batch and over sequences that lie back to back, and its linear kind."""

from tilecast.frontends.builder.operation import always
from tilecast.frontends.builder.vocabulary.definition import (
    checked,
    floats,
    integers,
    operation,
    require_fit,
)
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS
from tilecast.ir.graph import Value, require
from tilecast.ir.sizes import evaluate, minimum

_WIDEST_WINDOW = 2**30


@operation
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    heads_first: bool = False,
) -> Value:
    """softmax(scale * query @ key' + mask) @ value, on [batch, length, heads, size].

    With `heads_first`, tensors are [batch, heads, length, size]. Neighbouring query heads may share
    a key and value head. `scale` defaults to 1 / sqrt(size). The mask broadcasts to [batch, heads,
    queries, keys]: floats are added, and bools keep where they are true. The last query stands at
    the last key, and sees no key that is `window` or more away, nor a later one if `causal`.
    """
    query, key, value = (length_first(it, heads_first) for it in (query, key, value))
    queries, keys = query.shape[1], key.shape[1]
    places = ops.arange(queries, 0, 2) + (keys - queries)
    keep = in_reach(places, ops.arange(keys, 1, 2), causal, window)
    return length_first(attended([query, key, value], mask, keep, scale), heads_first)


def delta_rule(
    query: Value, key: Value, value: Value, decay: Value, rate: Value, state: Value | None = None
) -> tuple[Value, Value]:
    """Linear attention on [batch, length, heads, size], and its last state, which starts at zero.

    A head's state is [key size, value size]. Each token multiplies its rows by `decay`, which
    broadcasts to the key, and moves what its key reads from it towards its value, by `rate`, which
    is [batch, length, heads]. Then its query reads it.
    """
    fits = query.shape == key.shape and key.rank == value.rank == 4
    fits = fits and key.shape[:3] == value.shape[:3] == rate.shape
    require(fits, "query, key, value and rate must agree in batch, length and heads")
    require_fit(decay, key, "the decay")
    query, key, value, decay, rate = floats(query, key, value, decay, rate)
    (batch, length, heads, size), rate = key.shape, ops.reshape(rate, (*rate.shape, 1))
    shape = batch, heads, size, value.shape[3]
    require(state is None or state.shape == shape, f"the state must be {list(shape)}")
    start = ops.broadcast(ops.cast(state or ops.constant(0, key.dtype), key.dtype), shape)
    series = query, key, value * rate, ops.with_rank(decay, 4), key * rate
    query, key, value, decay, erased = (ops.swap_axes(x, 1, 2) for x in series)
    decay = ops.reshape(decay, (*decay.shape, 1))
    both = ops.LinearRecurrence()(start, query, key, value, decay, erased)
    return ops.swap_axes(ops.narrow(both, 2, size, length), 1, 2), ops.narrow(both, 2, 0, size)


operation(delta_rule, results=always(2))


@operation
def packed_attention(
    query: Value,
    key: Value,
    value: Value,
    lengths: Value,
    mask: Value | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
) -> Value:
    """`attention` within each of the sequences that lie back to back in [tokens, heads, size].

    `lengths` has one integer for each sequence. Tokens after the last sequence give zeros. The mask
    counts from the start of each sequence: it is [n, n], [sequences, n, n] or [sequences, heads,
    n, n], with n at least the longest length.
    """
    fits = query.rank == key.rank == value.rank == 3 and query.shape[0] == key.shape[0]
    require(fits, "query, key and value must be [tokens, heads, size]")
    require(lengths.rank == 1 and lengths.shape != (0,), "lengths must be [sequences]")
    tokens = query.shape[0]
    counts = checked(integers(lengths, "lengths"), 0, tokens + 1, "a length, against the tokens")
    lasts = ops.Scan("add", 0)(counts) - 1
    ends = checked(lasts, -1, tokens, "the last token of a sequence, by the lengths") + 1

    token = ops.arange(tokens, 0, 2)
    is_past = ends <= token  # [tokens, sequences]
    start = ops.reduce("maximum", ops.select(is_past, ends, 0), [1])
    stop = ops.reduce("maximum", ops.select(is_past | (token < ends - counts), 0, ends), [1])
    if mask is None:
        start = start if window is None else start.maximum(token - _reach(window) + 1)
        stop = stop.minimum(token + (1 if causal else _reach(window)))
        keys = ops.arange(tokens, 1, 2)
        keep = (start <= keys) & (keys < stop)  # in this form, the kernel never visits other keys
        result = attended([ops.with_rank(it, 4) for it in (query, key, value)], None, keep, scale)
        return ops.reshape(result, result.shape[1:])

    # A mask over all tokens would be quadratic, so each sequence gets a row of a padded batch.
    is_square = 2 <= mask.rank <= 4 and mask.shape[-1] == mask.shape[-2]
    require(is_square, "the mask must be [n, n], [sequences, n, n] or [sequences, heads, n, n]")
    longest = minimum(mask.shape[-1], tokens)
    mask = ops.narrow(ops.narrow(mask, -1, 0, longest), -2, 0, longest)
    mask = ops.reshape(mask, (mask.shape[0], 1, longest, longest)) if mask.rank == 3 else mask
    counts = checked(counts - 1, -1, longest, "the last token of a sequence, against the mask") + 1
    count, end = (ops.reshape(it, (*it.shape, 1)) for it in (counts, ends))
    rows = end - count + ops.arange(longest, 1, 2).minimum(count - 1)
    count = ops.reshape(counts, (*counts.shape, 1, 1, 1))
    queries, keys = ops.arange(longest, 0, 2), ops.arange(longest, 1, 2)
    keep = (queries < count) & (keys < count) & in_reach(queries, keys, causal, window)
    padded = attended([ops.Gather()(it, rows) for it in (query, key, value)], mask, keep, scale)
    sequence = ops.reduce("add", ops.cast(is_past, token.dtype), [1])
    places = (ops.reshape(it, (tokens,)) for it in (sequence, token - start))
    return ops.select(ops.reshape(stop > 0, (tokens, 1, 1)), ops.Gather()(padded, *places), 0)


def length_first(x: Value, heads_first: bool) -> Value:
    """From the caller's order of axes to the IR's, or back."""
    require(x.rank == 4, "queries, keys and values need four axes")
    return ops.swap_axes(x, 1, 2) if heads_first else x


def in_reach(query: Value, key: Value, causal: bool, window: int | None) -> Value:
    """Whether a query sees a key, by their positions."""
    keep = key <= query if causal else ops.constant(True, BOOL)
    if window is None:
        return keep
    return keep & (query - _reach(window) < key) & (key < query + _reach(window))


def attended(tensors: list[Value], mask: Value | None, keep: Value, scale: float | None) -> Value:
    query, key, value = floats(*tensors)
    size = query.shape[3]
    if scale is None:
        require(isinstance(size, int) and size > 0, f"heads of size {size} need a `scale`")
        scale = evaluate(size, {}) ** -0.5
    bias = ops.constant(0, query.dtype)
    if mask is not None:
        require(mask.dtype in {BOOL, *FLOATS}, "a mask holds bools, or floats to add")
        bias, keep = (bias, keep & mask) if mask.dtype == BOOL else (mask, keep)
    return ops.Attention(float(scale))(query, key, value, bias, keep)


def _reach(window: int | None) -> int:
    require(window is None or window > 0, f"the window is {window}, and must be positive")
    return min(window or _WIDEST_WINDOW, _WIDEST_WINDOW)
