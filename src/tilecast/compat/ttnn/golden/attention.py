"""Golden functions of attention, and of the ops that split and join its heads."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional as F

from tilecast.compat.ttnn.calls import with_keywords
from tilecast.compat.ttnn.golden.layers import masked_softmax


def _attend(q: Any, k: Any, v: Any, scale: Any, mask: Any, starts: Any, window: Any) -> Any:
    """`starts` has the position of each user's first query, or is None if all keys are seen."""
    lag = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    if starts is None:
        is_seen = lag.abs() <= (window // 2 if window else torch.inf)
    else:
        lag = lag + torch.as_tensor(starts).reshape(-1, 1, 1, 1)
        is_seen = (lag >= 0) & (lag < (window or torch.inf))
    bias = torch.where(is_seen, 0.0 if mask is None else mask.float(), -torch.inf)
    wide = q.float(), k.float(), v.float()
    return F.scaled_dot_product_attention(*wide, bias, scale=scale, enable_gqa=True).to(q.dtype)


def _prefill(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    is_causal: bool = True,
    scale: Any = None,
    sliding_window_size: Any = None,
) -> Any:
    return _attend(q, k, v, scale, attn_mask, 0 if is_causal else None, sliding_window_size)


def _unpaged(cache: Any, page_table: Any) -> Any:
    return cache if page_table is None else cache[page_table.long()].transpose(1, 2).flatten(2, 3)


def _latent_decode(
    q: Any,
    k: Any,
    v: Any = None,
    head_dim_v: Any = None,
    page_table: Any = None,
    *,
    is_causal: bool = True,
    attn_mask: Any = None,
    cur_pos: Sequence[int] = (),
    cur_pos_tensor: Any = None,
    scale: Any = None,
    sliding_window_size: Any = None,
) -> Any:
    starts = (cur_pos if cur_pos_tensor is None else cur_pos_tensor) if is_causal else None
    mask = None if attn_mask is None else attn_mask.transpose(1, 2)[:, : q.shape[2]]
    caches = _unpaged(k, page_table), _unpaged(k[..., :head_dim_v] if v is None else v, page_table)
    rows = q.permute(1, 2, 0, 3)
    return _attend(rows, *caches, scale, mask, starts, sliding_window_size).permute(2, 0, 1, 3)


def _decode(**arguments: Any) -> Any:
    return _latent_decode(**arguments)


_PARAMETERS = dict(inspect.signature(_latent_decode).parameters)
del _PARAMETERS["head_dim_v"]  # so that the page table comes straight after the values
with_keywords(_decode, _PARAMETERS)


def _chunked(
    q: Any,
    k: Any,
    v: Any,
    page_table: Any,
    chunk_start_idx: Any = None,
    chunk_start_idx_tensor: Any = None,
    scale: Any = None,
    sliding_window_size: Any = None,
) -> Any:
    start = chunk_start_idx if chunk_start_idx_tensor is None else chunk_start_idx_tensor
    caches = _unpaged(k, page_table), _unpaged(v, page_table)
    return _attend(q, *caches, scale, None, start, sliding_window_size)


def _joint(
    q: Any,
    k: Any,
    v: Any,
    joint_tensor_q: Any,
    joint_tensor_k: Any,
    joint_tensor_v: Any,
    joint_strategy: str,
    scale: Any = None,
) -> tuple[Any, ...]:
    keys, values = torch.cat([k, joint_tensor_k], 2), torch.cat([v, joint_tensor_v], 2)
    return tuple(_prefill(x, keys, values, None, False, scale) for x in (q, joint_tensor_q))


def _ring_share(q: Any, k: Any, v: Any, ring_size: int, ring_id: int, scale: Any = None) -> Any:
    chunks = _prefill(q, k, v, scale=scale).unflatten(2, (2 * ring_size, -1))
    return chunks[:, :, [ring_id, -1 - ring_id]].flatten(2, 3)


def _delta_rule(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    scale: Any = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    chunk_size: Any = None,
    use_qk_l2norm: bool = False,
    output_head_major: bool = False,
) -> tuple[Any, Any]:
    q, k = (x.float().repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    if use_qk_l2norm:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    state = (
        k.new_zeros(len(k), *k.shape[2:], v.shape[3]) if initial_state is None else initial_state
    )
    rows = []
    for token in range(v.shape[1]):
        key, decay = k[:, token, :, None], g[:, token].float().exp()
        state = state * decay.reshape(*decay.shape[:2], -1, 1)
        state = state + key.mT * beta[:, token, :, None, None] * (
            v[:, token, :, None] - key @ state
        )
        rows.append(q[:, token, :, None] @ state * (scale or k.shape[3] ** -0.5))
    result = torch.cat(rows, 2)
    result = result.flatten(0, 1) if output_head_major else result.transpose(1, 2)
    return result, state if output_final_state else None


def _heads(x: Any, count: int) -> Any:
    return x.reshape(len(x), x.shape[-2], count, -1).transpose(1, 2)


def _split(
    x: Any,
    kv_input_tensor: Any = None,
    *,
    num_heads: int = 16,
    num_kv_heads: int | None = None,
    transpose_key: bool = True,
) -> tuple[Any, Any, Any]:
    counts = [num_heads, *[num_kv_heads or num_heads] * 2]
    rows = x if kv_input_tensor is None else torch.cat([x, kv_input_tensor], -1)
    q, k, v = _heads(rows, sum(counts)).split(counts, 1)
    return q, k.mT if transpose_key else k, v


def _split_separate(
    x: Any, input_kv: Any, num_heads: int, num_kv_heads: Any = None, transpose_k_heads: bool = True
) -> tuple[Any, Any, Any]:
    pairs = _heads(input_kv, 2 * (num_kv_heads or num_heads))
    k, v = pairs[:, ::2], pairs[:, 1::2]
    return _heads(x, num_heads), k.mT if transpose_k_heads else k, v


def _rotary(x: Any, cos_cache: Any, sin_cache: Any, token_index: int | None = None) -> Any:
    rows = (0, x.shape[2]) if token_index is None else (token_index, 1)
    first, second = x.chunk(2, -1)
    return x * cos_cache.narrow(2, *rows) + torch.cat([-second, first], -1) * sin_cache.narrow(
        2, *rows
    )


def _softmax(
    x: Any, head_size: Any = None, attention_mask: Any = None, causal_mask: Any = None
) -> Any:
    return masked_softmax(x, head_size and head_size**-0.5, attention_mask).to(x.dtype)


_TRANSFORMER: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _prefill,
    "scaled_dot_product_attention_decode": _decode,
    "paged_scaled_dot_product_attention_decode": _decode,
    "chunked_scaled_dot_product_attention": _chunked,
    "joint_scaled_dot_product_attention": _joint,
    "ring_distributed_scaled_dot_product_attention": _ring_share,
    "flash_mla_prefill": lambda q, k, head_dim_v, attn_mask=None, is_causal=True, scale=None: (
        _prefill(
            q,
            k,
            head_dim_v if torch.is_tensor(head_dim_v) else k[..., :head_dim_v],
            attn_mask,
            is_causal,
            scale,
        )
    ),
    "chunked_flash_mla_prefill": lambda q, k, head_dim_v, page_table, chunk_start_idx, scale=None: (
        _chunked(q, k, k[..., :head_dim_v], page_table, chunk_start_idx, scale=scale)
    ),
    "flash_multi_latent_attention_decode": _latent_decode,
    "paged_flash_multi_latent_attention_decode": _latent_decode,
    "chunk_gated_delta_rule": _delta_rule,
    "fused_recurrent_gated_delta_rule": _delta_rule,
    "split_query_key_value_and_split_heads": _split,
    "concatenate_heads": lambda x: x.transpose(1, 2).flatten(2),
    "attention_softmax": _softmax,
    "attention_softmax_": _softmax,
}
_EXPERIMENTAL: dict[str, Callable[..., Any]] = {
    "split_query_key_value_and_split_heads": lambda x, grid=None, num_heads=16: _split(
        x, num_heads=num_heads
    ),
    "concatenate_heads": lambda x, grid=None: x.transpose(1, 2).flatten(2)[:, None],
    "create_qkv_heads_from_separate_tensors": _split_separate,
    "rotary_embedding": _rotary,
}
TABLE = {f"transformer.{name}": golden for name, golden in _TRANSFORMER.items()}
TABLE |= {f"experimental.{name}": golden for name, golden in _EXPERIMENTAL.items()}
