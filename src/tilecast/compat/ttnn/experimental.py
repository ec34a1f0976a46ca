"""`ttnn.experimental`: the ops of it that models use most."""

import math
from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.refusals import refusing, reported
from tilecast.compat.ttnn import collectives, movement, storage
from tilecast.compat.ttnn.caches import as_positions, same_position, writer, written
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.heads import join_heads, split_heads
from tilecast.compat.ttnn.indexing import with_part
from tilecast.compat.ttnn.memory import (
    DRAM_MEMORY_CONFIG,
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
)
from tilecast.compat.ttnn.operation import Value, named, op, op_with, sizes
from tilecast.compat.ttnn.products import product
from tilecast.compat.ttnn.tensor import Tensor, constant, require_tensor
from tilecast.compat.ttnn.types import TILE_SIZE, DataType, Layout

__all__ = ["all_gather_async", "all_reduce_async", "fast_reduce_nc", "minimal_matmul"]
__all__ += ["nlp_concat_heads", "nlp_concat_heads_decode", "nlp_create_qkv_heads"]
__all__ += ["nlp_create_qkv_heads_decode", "paged_fill_cache", "paged_fused_update_cache"]
__all__ += ["paged_update_cache", "reduce_scatter_minimal_async", "rotary_embedding"]
__all__ += ["broadcast_to", "concatenate_heads", "convert_to_chw", "rotary_embedding_llama"]
__all__ += ["create_qkv_heads_from_separate_tensors", "indexed_fused_update_cache", "rotate_half"]
__all__ += ["slice_write", "split_query_key_value_and_split_heads", "typecast", "view"]
__all__ += ["convert_to_hwc"]
__getattr__ = refusing("ttnn.experimental")

all_gather_async, all_reduce_async = collectives.all_gather, collectives.all_reduce
typecast, view = storage.typecast, movement.view
broadcast_to = named("broadcast_to", lambda x, output_shape: ops.broadcast_to(x, output_shape))


@reported("ttnn.experimental.reduce_scatter_minimal_async")
def reduce_scatter_minimal_async(
    *args: Any, persistent_output_buffers: Sequence[Tensor] | None = None, **options: Any
) -> Tensor:
    """The last of the buffers is for the result."""
    output = persistent_output_buffers[-1] if persistent_output_buffers else None
    return collectives.reduce_scatter(*args, output_tensor=output, **options)


@op_with(dtype=DataType.BFLOAT16, layout=Layout.ROW_MAJOR)
def convert_to_chw(x: Value) -> Value:
    """[1, 1, pixels, channels] becomes [1, 1, channels, pixels]."""
    return ops.swapaxes(x, -1, -2)


@op_with(layout=Layout.ROW_MAJOR, memory_config=L1_HEIGHT_SHARDED_MEMORY_CONFIG)
def convert_to_hwc(x: Value) -> Value:
    """[1, batch, channels, pixels] becomes [1, 1, batch * pixels, channels]."""
    return ops.reshape(ops.swapaxes(x, -1, -2), (1, 1, -1, sizes(x, 4)[2]))


@op
def fast_reduce_nc(x: Value, dims: Sequence[int]) -> Value:
    return ops.sum(x, dims, keepdims=True)


@op
def minimal_matmul(a: Value, b: Value, bias: Value = None, fused_activation: Any = None) -> Value:
    return product(a, b, bias, fused_activation=fused_activation)


@op
def rotary_embedding_llama(
    x: Value, cos_cache: Value, sin_cache: Value, trans_mat: Value, is_decode_mode: bool = False
) -> Value:
    """Each 32 columns are turned by the first tile of `trans_mat`, whatever that holds."""
    *_, length, size = sizes(x, 4)
    tables = cos_cache, sin_cache
    if not is_decode_mode:
        tables = cos_cache[..., :length, :], sin_cache[..., :length, :]
    elif sizes(cos_cache, 4)[1] == x.shape[1]:  # one row for each user, which all its heads share
        tables = cos_cache[:, :, :1], sin_cache[:, :, :1]
    width = math.gcd(size, TILE_SIZE)
    turn = ops.reshape(trans_mat, (-1, trans_mat.shape[-1]))[:width, :width]
    turned = ops.reshape(ops.reshape(x, (-1, width)) @ turn, x.shape)
    cos, sin = (ops.broadcast_to(table, x.shape) for table in tables)
    return x * cos + turned * sin


@op
def rotary_embedding(
    x: Value, cos_cache: Value, sin_cache: Value, token_index: int | None = None
) -> Value:
    """It pairs the two halves of a head, as Hugging Face's models do."""
    length = sizes(x, 4)[2]
    rows = slice(length) if token_index is None else slice(token_index, token_index + 1)
    return ops.rotary(x, cos_cache[..., rows, :], sin_cache[..., rows, :])


@op
def rotate_half(x: Value) -> Value:
    first, second = ops.split(x, 2, -1)
    return ops.concat([-second, first], -1)


@op
def split_query_key_value_and_split_heads(
    x: Value, grid: object = None, *, num_heads: int = 16
) -> Value:
    return split_heads(x, None, num_heads, None, transpose_key=True)


@op
def concatenate_heads(x: Value, grid: object = None) -> Value:
    return join_heads(x)[:, None]


@op
def create_qkv_heads_from_separate_tensors(
    x: Value,
    input_kv: Value,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
) -> Value:
    """In `input_kv`, each head's key lies beside its value."""
    (batch, _, length, _), kv_length = sizes(x, 4), sizes(input_kv, 4)[2]
    q = ops.swapaxes(ops.reshape(x, (batch, length, num_heads, -1)), 1, 2)
    pairs = ops.reshape(input_kv, (batch, kv_length, num_kv_heads or num_heads, -1))
    k, v = ops.split(ops.swapaxes(pairs, 1, 2), 2, -1)
    return q, ops.swapaxes(k, 2, 3) if transpose_k_heads else k, v


@op
def nlp_create_qkv_heads(
    x: Value,
    input_kv: Value = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
) -> Value:
    return split_heads(x, input_kv, num_heads, num_kv_heads, transpose_k_heads)


@op_with(memory_config=L1_HEIGHT_SHARDED_MEMORY_CONFIG)
def nlp_create_qkv_heads_decode(x: Value, num_heads: int, num_kv_heads: int | None = None) -> Value:
    parts = split_heads(x, None, num_heads, num_kv_heads, transpose_key=False)
    return tuple(ops.swapaxes(part, 1, 2) for part in parts)


@op
def nlp_concat_heads(x: Value) -> Value:
    return join_heads(x)[:, None]


def nlp_concat_heads_decode(input_tensor: Tensor, num_heads: int, **options: Any) -> Tensor:
    """The hardware takes only a sharded tensor, and pads its users to 32, which models count on."""
    if require_tensor(input_tensor).memory_config().shard_spec is None:
        return _nlp_concat_heads_decode(input_tensor, num_heads, 0, **options)
    options.setdefault("memory_config", L1_WIDTH_SHARDED_MEMORY_CONFIG)
    return _nlp_concat_heads_decode(input_tensor, num_heads, TILE_SIZE, **options)


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def _nlp_concat_heads_decode(x: Value, num_heads: int, least_users: int) -> Value:
    length, users, heads, size = sizes(x, 4)
    require(0 < num_heads <= heads, f"{list(x.shape)} does not have {num_heads} heads")
    rows = ops.reshape(x[:, :, :num_heads], (length, 1, users, num_heads * size))
    return ops.pad(rows, [(0, max(least_users - users, 0)), (0, 0)])


def _updated(cache: Value, x: Value, update_idxs_tensor: Value, page_table: Value = None) -> Value:
    """x is [1, users, heads, size], and its heads may be padded to a tile."""
    heads, is_padded = sizes(cache, 4)[1], sizes(x, 4)[2] == TILE_SIZE
    rows = ops.transpose(x[:, :, :heads] if is_padded else x, (1, 2, 0, 3))
    return written(cache, rows, update_idxs_tensor, page_table)


def _filled(
    cache: Value, x: Value, page_table: Value, batch_idx: int = 0, batch_idx_tensor: Value = None
) -> Value:
    """x is [1, heads, length, size], for one user's first positions."""
    sizes(page_table, 2)
    if batch_idx_tensor is None:
        pages = page_table[batch_idx][None]
    else:
        pages = ops.gather(page_table, ops.reshape(batch_idx_tensor, [1]))
    return written(cache, x, same_position(pages[:, 0], 0), pages)


_update = writer("paged_update_cache", _updated)
paged_fill_cache = writer("paged_fill_cache", _filled)


@reported("ttnn.experimental.paged_update_cache")
def paged_update_cache(
    cache_tensor: Tensor, input_tensor: Tensor, *, update_idxs: Sequence[int] = (), **options: Any
) -> Tensor:
    if options.get("update_idxs_tensor") is None:
        options["update_idxs_tensor"] = constant(update_idxs, cache_tensor)
    return _update(cache_tensor, input_tensor, **options)


def paged_fused_update_cache(
    cache_tensor1: Tensor,
    input_tensor1: Tensor,
    cache_tensor2: Tensor,
    input_tensor2: Tensor,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    first = paged_update_cache(cache_tensor1, input_tensor1, **options)
    return first, paged_update_cache(cache_tensor2, input_tensor2, **options)


def _at_slots(cache: Value, x: Value, slots: Value) -> Value:
    """x is [1, heads, rows, size]. Slots number the rows of all blocks. Others are skipped."""
    blocks, _, block_size, _ = sizes(cache, 4)
    slots = as_positions(slots)[: sizes(x, 4)[2]]
    is_valid = (slots >= 0) & (slots < blocks * block_size)
    pages = ops.where(is_valid, slots // block_size, 0)[:, None]
    return written(cache, ops.swapaxes(x, 0, 2), ops.where(is_valid, slots % block_size, -1), pages)


_write_at_slots = writer("indexed_fused_update_cache", _at_slots)


def indexed_fused_update_cache(
    cache_tensor1: Tensor,
    input_tensor1: Tensor,
    cache_tensor2: Tensor,
    input_tensor2: Tensor,
    physical_update_idxs_tensor: Tensor,
) -> tuple[Tensor, Tensor]:
    first = _write_at_slots(cache_tensor1, input_tensor1, physical_update_idxs_tensor)
    return first, _write_at_slots(cache_tensor2, input_tensor2, physical_update_idxs_tensor)


@function
def slice_write(
    x: Tensor, output_tensor: Tensor, start: Sequence[int], end: Sequence[int], step: Sequence[int]
) -> Tensor:
    return _write_part(output_tensor, x, [*map(slice, start, end, step)])


_write_part = named("slice_write", with_part, in_place=True)
