"""`ttnn.transformer`: attention, on [batch, heads, length, size]."""

from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refusing, reported
from tilecast.compat.ttnn.caches import as_positions, same_position
from tilecast.compat.ttnn.calls import require
from tilecast.compat.ttnn.delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from tilecast.compat.ttnn.heads import join_heads, split_heads
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG
from tilecast.compat.ttnn.movement import narrow
from tilecast.compat.ttnn.operation import Op, Value, named, op, op_with, sizes
from tilecast.compat.ttnn.softmaxes import masked_softmax
from tilecast.compat.ttnn.tensor import Tensor, constant

__all__ = ["attention_softmax", "attention_softmax_", "chunked_scaled_dot_product_attention"]
__all__ += ["concatenate_heads", "paged_scaled_dot_product_attention_decode"]
__all__ += ["scaled_dot_product_attention", "scaled_dot_product_attention_decode"]
__all__ += ["joint_scaled_dot_product_attention", "split_query_key_value_and_split_heads"]
__all__ += ["chunked_flash_mla_prefill", "flash_mla_prefill", "flash_multi_latent_attention_decode"]
__all__ += ["paged_flash_multi_latent_attention_decode"]
__all__ += ["ring_distributed_scaled_dot_product_attention"]
__all__ += ["chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"]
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


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def joint_scaled_dot_product_attention(
    q: Value,
    k: Value,
    v: Value,
    joint_tensor_q: Value,
    joint_tensor_k: Value,
    joint_tensor_v: Value,
    *,
    joint_strategy: str,
    scale: float | None = None,
) -> Value:
    """Two sequences attend as one, and come apart again."""
    require(joint_strategy == "rear", f"there is no joint_strategy {joint_strategy!r}")
    pairs = (q, joint_tensor_q), (k, joint_tensor_k), (v, joint_tensor_v)
    result = ops.attention(*(ops.concat(pair, 2) for pair in pairs), scale=scale, heads_first=True)
    return result[:, :, : q.shape[2]], result[:, :, q.shape[2] :]


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def ring_distributed_scaled_dot_product_attention(
    q: Value, k: Value, v: Value, ring_size: int, ring_id: int, *, scale: float | None = None
) -> Value:
    """One member's share of causal attention: a chunk of the queries, and its mirror image."""
    require(0 <= ring_id < ring_size, f"a ring of {ring_size} has no member {ring_id}")
    whole = ops.attention(q, k, v, scale=scale, causal=True, heads_first=True)
    chunks = ops.split(whole, 2 * ring_size, 2)
    return ops.concat([chunks[ring_id], chunks[-1 - ring_id]], 2)


def _latent_values(k: Tensor, v: Tensor | None, head_dim_v: int | None) -> Tensor:
    """In multi-head latent attention, the values are the first columns of the keys."""
    if v is not None:
        return v
    require(head_dim_v, "it needs the values, or head_dim_v")
    return narrow(k, -1, 0, head_dim_v)


def flash_mla_prefill(
    input_tensor_q: Tensor, input_tensor_k: Tensor, head_dim_v: Any = None, **options: Any
) -> Tensor:
    """The third argument may be the values themselves."""
    given = head_dim_v if isinstance(head_dim_v, Tensor) else options.pop("input_tensor_v", None)
    values = _latent_values(input_tensor_k, given, head_dim_v)
    return scaled_dot_product_attention(input_tensor_q, input_tensor_k, values, **options)


def chunked_flash_mla_prefill(
    input_tensor_q: Tensor, input_tensor_k: Tensor, head_dim_v: int, *args: Any, **options: Any
) -> Tensor:
    operands = input_tensor_q, input_tensor_k, _latent_values(input_tensor_k, None, head_dim_v)
    return chunked_scaled_dot_product_attention(*operands, *args, **options)


def _latent(decode: Op) -> Op:
    def latent_decode(
        input_tensor_q: Tensor,
        input_tensor_k: Tensor,
        input_tensor_v: Tensor | None = None,
        head_dim_v: int | None = None,
        *args: Any,
        **options: Any,
    ) -> Tensor:
        values = _latent_values(input_tensor_k, input_tensor_v, head_dim_v)
        return decode(input_tensor_q, input_tensor_k, values, *args, **options)

    return latent_decode


flash_multi_latent_attention_decode = _latent(scaled_dot_product_attention_decode)
paged_flash_multi_latent_attention_decode = _latent(paged_scaled_dot_product_attention_decode)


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


def _attention_softmax(
    x: Value, head_size: int | None = None, attention_mask: Value = None, causal_mask: bool = False
) -> Value:
    scale = head_size**-0.5 if head_size else None
    return masked_softmax(x, scale, attention_mask, is_causal_mask=causal_mask)


attention_softmax = named("attention_softmax", _attention_softmax)
attention_softmax_ = named("attention_softmax_", _attention_softmax, in_place=True)
