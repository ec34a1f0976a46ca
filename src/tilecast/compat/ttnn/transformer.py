"""`ttnn.transformer`: attention, on [batch, heads, length, size]."""

from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refusing, reported
from tilecast.compat.ttnn.caches import as_positions, same_position
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.heads import join_heads, split_heads
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG
from tilecast.compat.ttnn.operation import Value, named, op, op_with, sizes
from tilecast.compat.ttnn.tensor import Tensor, constant

__all__ = ["attention_softmax", "attention_softmax_", "chunked_scaled_dot_product_attention"]
__all__ += ["concatenate_heads", "paged_scaled_dot_product_attention_decode"]
__all__ += ["scaled_dot_product_attention", "scaled_dot_product_attention_decode"]
__all__ += ["split_query_key_value_and_split_heads"]
__getattr__ = refusing("ttnn.transformer")

_ON_CACHES: dict[str, Any] = {"stored": ["k", "v"], "memory_config": DRAM_MEMORY_CONFIG}


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def scaled_dot_product_attention(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value = None,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: int | None = None,
) -> Value:
    """A window ends at its query if that is causal, and is centred on it if not."""
    is_square = sizes(q, 4)[2] == sizes(k, 4)[2]
    problem = "causal or windowed attention needs as many queries as keys"
    require(is_square or not (is_causal or sliding_window_size), problem, "pass is_causal=False")
    window = sliding_window_size or None
    window = window // 2 + 1 if window and not is_causal else window
    return ops.attention(q, k, v, attn_mask, scale, is_causal, window, heads_first=True)


def _decode(
    q: Value,
    k: Value,
    v: Value,
    page_table: Value = None,
    *,
    is_causal: bool = True,
    attn_mask: Value = None,
    cur_pos_tensor: Value = None,
    scale: float | None = None,
    sliding_window_size: int | None = None,
) -> Value:
    """q and the result are [1, users, heads, size]."""
    _, users, heads, size = sizes(q, 4)
    seen = sizes(k, 4)[2] * (1 if page_table is None else sizes(page_table, 2)[1])
    if attn_mask is not None:
        seen = sizes(attn_mask, 4)[3]
        attn_mask = ops.reshape(attn_mask, (-1, attn_mask.shape[2], 1, seen))[:, :heads]
    if is_causal:
        require(cur_pos_tensor is not None, "causal attention needs cur_pos or cur_pos_tensor")
        positions = as_positions(cur_pos_tensor)
    else:
        require(not sliding_window_size, "a sliding window needs is_causal=True")
        positions = same_position(q[0, :, 0, 0], seen - 1)
    rows, window = ops.reshape(q, (users, heads, 1, size)), sliding_window_size or None
    result = ops.cached_attention(
        rows, k, v, positions, page_table, attn_mask, scale, window, heads_first=True
    )
    return ops.reshape(result, (1, users, heads, -1))


paged_scaled_dot_product_attention_decode = named(
    "paged_scaled_dot_product_attention_decode", _decode, **_ON_CACHES
)
_unpaged_decode = named("scaled_dot_product_attention_decode", _decode, **_ON_CACHES)


@reported("ttnn.transformer.scaled_dot_product_attention_decode")
def scaled_dot_product_attention_decode(
    input_tensor_q: Tensor, *args: Any, cur_pos: Sequence[int] = (), **options: Any
) -> Tensor:
    if len(cur_pos) and options.get("cur_pos_tensor") is None:
        options["cur_pos_tensor"] = constant(cur_pos, input_tensor_q)
    return _unpaged_decode(input_tensor_q, *args, **options)


@op_with(**_ON_CACHES)
def chunked_scaled_dot_product_attention(
    q: Value,
    k: Value,
    v: Value,
    page_table: Value,
    chunk_start_idx: int | None = None,
    *,
    chunk_start_idx_tensor: Value = None,
    scale: float | None = None,
    sliding_window_size: int | None = None,
) -> Value:
    """Causal attention to paged caches, for queries that start at `chunk_start_idx`."""
    start = chunk_start_idx if chunk_start_idx_tensor is None else chunk_start_idx_tensor
    require(start is not None, "it needs chunk_start_idx or chunk_start_idx_tensor")
    sizes(page_table, 2)
    positions, window = same_position(page_table[:, 0], start), sliding_window_size or None
    return ops.cached_attention(
        q, k, v, positions, page_table, None, scale, window, heads_first=True
    )


@op
def split_query_key_value_and_split_heads(
    x: Value,
    kv_input_tensor: Value = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_key: bool = True,
) -> Value:
    return split_heads(x, kv_input_tensor, num_heads, num_kv_heads, transpose_key)


@op
def concatenate_heads(x: Value) -> Value:
    return join_heads(x)


def _attention_softmax(x: Value, head_size: int | None = None, attention_mask: Value = None) -> Any:
    scores = x * head_size**-0.5 if head_size else x
    return ops.softmax(scores if attention_mask is None else scores + attention_mask)


attention_softmax = named("attention_softmax", _attention_softmax)
attention_softmax_ = named("attention_softmax_", _attention_softmax, in_place=True)
