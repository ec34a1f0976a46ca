"""Golden functions of the ops that make, convert, move and pick elements."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional as F

from tilecast.compat.ttnn.golden.elementwise import ttnn_dtype_to_torch_dtype
from tilecast.compat.ttnn.types import DataType, bfloat16

# These change where or how a tensor is stored, and at most its type.
_UNCHANGED = """
    clone fill_implicit_tile_padding from_device from_torch as_tensor interleaved_to_sharded
    reallocate reshard tilize tilize_with_val_padding to_device to_layout to_memory_config to_torch
    untilize to_dtype typecast composite_example
"""


def _unchanged(x: Any, first: Any = None, second: Any = None, layout: Any = None) -> Any:
    """Of the settings that follow x, only a type matters."""
    dtypes = [setting for setting in (first, second) if isinstance(setting, DataType)]
    return x.to(ttnn_dtype_to_torch_dtype(dtypes[-1])) if dtypes else x


def _full(shape: Sequence[int], fill_value: float, dtype: Any = None, layout: Any = None) -> Any:
    return torch.full(tuple(shape), fill_value, dtype=ttnn_dtype_to_torch_dtype(dtype or bfloat16))


def _arange(start: int = 0, end: Any = None, step: int = 1, dtype: Any = None) -> Any:
    numbers = torch.arange(0, start, step) if end is None else torch.arange(start, end, step)
    return numbers if dtype else numbers.bfloat16()


def _fill_rm(
    N: int, C: int, H: int, W: int, hOnes: int, wOnes: int, any: Any, val_hi: float, val_lo: float
) -> Any:
    corner = any.new_full((N, C, hOnes, wOnes), val_hi)
    return F.pad(corner, (0, W - wOnes, 0, H - hOnes), value=val_lo)


def _concat(tensors: Sequence[Any], dim: int = 0, groups: int = 1) -> Any:
    by_group = zip(*(x.tensor_split(groups, dim) for x in tensors), strict=True)
    return torch.cat([part for parts in by_group for part in parts], dim)


def _pad(x: Any, padding: Sequence[Sequence[int]], value: float = 0) -> Any:
    return F.pad(x, [margin for pair in reversed(padding) for margin in pair], value=value)


def _spans(start: Sequence[int], end: Sequence[int], step: Any = None) -> tuple[slice, ...]:
    return tuple(map(slice, start, end, step or [1] * len(start)))


def _written(whole: Any, key: Any, x: Any) -> Any:
    whole[key] = x
    return whole


def _nonzero(x: Any) -> list[Any]:
    found = x.nonzero()
    padded = (
        F.pad(torch.tensor([len(found)]), (0, 7)),
        F.pad(found, (0, 0, 0, x.numel() - len(found))),
    )
    return [result.reshape(1, 1, 1, -1) for result in padded]


def _sharded_partial(
    x: Any,
    grid: Any,
    shard_shape: Any,
    num_slices: int,
    slice_index: int,
    shard_scheme: Any = None,
    shard_orientation: Any = None,
) -> Any:
    return x.reshape(1, 1, -1, x.shape[-1]).chunk(num_slices, 2)[slice_index]


def _interleaved_partial(x: Any, cache: Any, num_slices: int, slice_index: int) -> Any:
    cache.view(num_slices, -1)[slice_index] = x.flatten()
    return cache


def _fill_cache(cache: Any, x: Any, batch_idx: int, update_idx: int = 0) -> Any:
    cache[batch_idx, :, update_idx : update_idx + x.shape[2]] = x[0]
    return cache


def _update_cache(cache: Any, x: Any, update_idx: int, batch_offset: int = 0) -> Any:
    cache[:, :, update_idx] = x[0].narrow(1, batch_offset, len(cache)).transpose(0, 1)
    return cache


def _update_at_slots(
    cache_tensor1: Any,
    input_tensor1: Any,
    cache_tensor2: Any,
    input_tensor2: Any,
    physical_update_idxs_tensor: Any,
) -> tuple[Any, ...]:
    caches, (blocks, _, size, _) = (
        (cache_tensor1.clone(), cache_tensor2.clone()),
        cache_tensor1.shape,
    )
    slots = physical_update_idxs_tensor.flatten()[: input_tensor1.shape[2]].tolist()
    for cache, x in zip(caches, (input_tensor1, input_tensor2), strict=True):
        for row, slot in enumerate(slots):
            if slot in range(blocks * size):
                cache[slot // size, :, slot % size] = x[0, :, row]
    return caches


def _rows(index: Any, x: Any) -> Any:
    return index.long()[..., None].expand(-1, -1, x.shape[-1])


TABLE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNCHANGED.split(), _unchanged),
    "composite_example_multiple_return": lambda x, return_output1=True, return_output2=True: [
        x if is_wanted else None for is_wanted in (return_output1, return_output2)
    ],
    "copy": lambda a, b: a.to(b.dtype),
    "assign": lambda a, b=None: a.clone() if b is None else a.to(b.dtype),
    "full": _full,
    "zeros": lambda shape, dtype=None, layout=None: _full(shape, 0, dtype),
    "ones": lambda shape, dtype=None, layout=None: _full(shape, 1, dtype),
    "full_like": lambda x, fill_value, dtype=None, layout=None: torch.full_like(x, fill_value),
    "zeros_like": lambda x, dtype=None, layout=None: torch.zeros_like(x),
    "ones_like": lambda x, dtype=None, layout=None: torch.ones_like(x),
    "arange": _arange,
    "from_buffer": lambda buffer, shape, dtype: torch.tensor(buffer).double().reshape(*shape),
    "fill_rm": _fill_rm,
    "fill_ones_rm": lambda N, C, H, W, hOnes, wOnes, any: _fill_rm(
        N, C, H, W, hOnes, wOnes, any, 1, 0
    ),
    "reshape": lambda x, shape: x.reshape(tuple(shape)),
    "reshape_on_device": lambda x, W, Z, Y, X: x.reshape(W, Z, Y, X),
    "unsqueeze_to_4D": lambda x: x[(None,) * (4 - x.ndim)],
    "unsqueeze": lambda x, dim: x.unsqueeze(dim),
    "squeeze": lambda x, dim=None: x.squeeze() if dim is None else x.squeeze(dim),
    "transpose": lambda x, dim1, dim2: x.transpose(dim1, dim2),
    "permute": lambda x, dims: x.permute(tuple(dims)),
    "concat": _concat,
    "stack": lambda input_tensors, dim=0: torch.stack(list(input_tensors), dim),
    "split": lambda x, split_size, dim=0: list(x.split(split_size, dim)),
    "chunk": lambda x, chunks, dim=0: list(x.chunk(chunks, dim)),
    "slice": lambda x, slice_start, slice_end, slice_step=None: x[
        _spans(slice_start, slice_end, slice_step)
    ],
    "narrow": lambda x, dim, start, length: x.narrow(dim, start, length),
    "untilize_with_unpadding": lambda x, output_tensor_end: x[
        tuple(slice(end + 1) for end in output_tensor_end)
    ],
    "pad": _pad,
    "repeat": lambda x, repeat_dims: x.tile(tuple(repeat_dims)),
    "repeat_interleave": lambda x, repeats, dim=0: x.repeat_interleave(repeats, dim),
    "expand": lambda x, output_shape: x.expand(tuple(output_shape)),
    "roll": lambda x, shifts, dim=(): x.roll(shifts, () if dim is None else dim),
    "tril": lambda x, diagonal=0: x.tril(diagonal),
    "triu": lambda x, diagonal=0: x.triu(diagonal),
    "gather": lambda x, dim, index: x.gather(dim, index.long()),
    "scatter": lambda x, dim, index, src, reduce=None: (
        x.scatter_reduce(dim, index.long(), src, {"add": "sum", "multiply": "prod"}[reduce])
        if reduce
        else x.scatter(dim, index.long(), src)
    ),
    "scatter_add": lambda x, dim, index, src: x.scatter_add(dim, index.long(), src),
    "tosa_gather": lambda x, index: x.gather(1, _rows(index, x)),
    "tosa_scatter": lambda x, index, src: x.scatter(1, _rows(index, x), src),
    "index_fill": lambda x, dim, index, value: x.index_fill(dim, index.long().flatten(), value),
    "indexed_fill": lambda batch_id, a, b, dim=0: a.index_copy(dim, batch_id.long().flatten(), b),
    "nonzero": _nonzero,
    "interleaved_to_sharded_partial": _sharded_partial,
    "sharded_to_interleaved_partial": _interleaved_partial,
    "fill_cache": _fill_cache,
    "update_cache": _update_cache,
    "kv_cache.fill_cache_for_user_": lambda cache, x, batch_index, update_idx=0: _fill_cache(
        cache, x, batch_index, update_idx
    ),
    "kv_cache.update_cache_for_token_": lambda cache, x, update_index, batch_offset=0: (
        _update_cache(cache, x, update_index, batch_offset)
    ),
    "experimental.indexed_fused_update_cache": _update_at_slots,
    "experimental.broadcast_to": lambda x, output_shape: x.broadcast_to(tuple(output_shape)),
    "experimental.slice_write": lambda x, output_tensor, start, end, step: _written(
        output_tensor, _spans(start, end, step), x
    ),
}
