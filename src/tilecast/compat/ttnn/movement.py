"""Ops that move elements."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import axis_of, narrowed, new_axis_of, stacked, tiled
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.distributed import get_device_tensors
from tilecast.compat.ttnn.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from tilecast.compat.ttnn.operation import Value, named, op, op_with
from tilecast.compat.ttnn.tensor import Tensor, require_tensor
from tilecast.compat.ttnn.types import TILE_SIZE, Layout, Shape, in_whole_tiles

__all__ = ["chunk", "concat", "expand", "pad", "permute", "repeat", "repeat_interleave", "reshape"]
__all__ += ["slice", "split", "squeeze", "stack", "transpose", "unsqueeze", "unsqueeze_to_4D"]
__all__ += ["narrow", "reshape_on_device", "roll", "tril", "triu", "view"]


@function
def reshape(
    x: Tensor,
    shape: Sequence[int],
    padded_shape: Sequence[int] | None = None,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """A view wherever the hardware gives one: when the rows, and any tiles, stay as they are."""
    volume, shape = require_tensor(x).logical_volume(), Shape(shape)
    known = math.prod(size for size in shape if size != -1)
    wanted = [volume // (known or 1) if size == -1 else size for size in shape]
    if padded_shape is not None and math.prod(wanted) != volume:
        return _cut_from_tiles(x, shape, padded_shape, memory_config=memory_config)
    is_valid = math.prod(wanted) == volume and shape.count(-1) < 2 and min(shape, default=0) >= -1
    if is_valid and memory_config in (None, x.memory_config()) and _can_view(x, wanted):
        return x._view(wanted)
    return _reshaped(x, shape, memory_config=memory_config)


view = reshape
_reshaped = named("reshape", lambda x, shape: ops.reshape(x, shape))


@function
def reshape_on_device(
    x: Tensor, W: int, Z: int, Y: int, X: int, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    return reshape(x, (W, Z, Y, X), memory_config=memory_config)


def _can_view(x: Tensor, shape: Sequence[int]) -> bool:
    (old_rows, old_width), (rows, width) = ((1, 1, *it)[-2:] for it in (x.shape, shape))
    keeps_tiles = old_rows == rows or old_rows % TILE_SIZE == rows % TILE_SIZE == 0
    is_even = len({shard.shape for shard in x._stored.shards}) == 1
    return is_even and old_width == width and (keeps_tiles or x.layout is Layout.ROW_MAJOR)


@op
def _cut_from_tiles(x: Value, shape: Sequence[int], padded_shape: Sequence[int]) -> Value:
    """The logical shape may leave out rows, or take in some of the padding, which is zeros."""
    pairs = zip(shape, padded_shape, strict=False)
    fits = len(shape) == len(padded_shape) and all(0 <= size <= most for size, most in pairs)
    require(fits, f"the shape {list(shape)} does not lie within {list(padded_shape)}")
    if math.prod(x.shape) != math.prod(padded_shape):
        x = ops.pad(x, [(0, a - b) for a, b in zip(in_whole_tiles(x.shape), x.shape, strict=False)])
    return ops.reshape(x, padded_shape)[tuple(map(builtins.slice, shape))]


@function
def unsqueeze_to_4D(x: Tensor) -> Tensor:
    shape = require_tensor(x).shape
    require(len(shape) <= 4, f"the shape {list(shape)} has over 4 dimensions")
    return _with_ones(x, range(4 - len(shape)), ())


@function
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    return _with_ones(x, [new_axis_of(require_tensor(x), dim)], ())


@function
def squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    shape = require_tensor(x).shape
    dims = range(len(shape)) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    return _with_ones(x, (), [axis for axis in (axis_of(x, it) for it in dims) if shape[axis] == 1])


def _with_ones(x: Tensor, added: Sequence[int], dropped: Sequence[int]) -> Tensor:
    """Where the shards differ in a size, it is left for each to work out."""
    shards = {shard.shape for shard in x._stored.shards}
    agreed = [it[0] if len(set(it)) == 1 else -1 for it in zip(*shards, strict=True)]
    shape = x.shape if len(shards) == 1 else agreed
    wanted = [size for axis, size in enumerate(shape) if axis not in dropped]
    for axis in added:
        wanted.insert(axis, 1)
    return reshape(x, wanted)


@op
def transpose(x: Value, dim1: int, dim2: int) -> Value:
    return ops.swapaxes(x, dim1, dim2)


@op
def permute(x: Value, dims: Sequence[int]) -> Value:
    return ops.transpose(x, dims)


@op_with(memory_config=DRAM_MEMORY_CONFIG)
def concat(tensors: Sequence[Value], dim: int = 0, *, groups: int = 1) -> Value:
    """With groups, each tensor is cut into so many parts, and they take turns."""
    if groups == 1:
        return ops.concat(tensors, dim)
    axis = axis_of(tensors[0], dim)
    before, after = tensors[0].shape[:axis], tensors[0].shape[axis + 1 :]
    parts = [ops.reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])) for x in tensors]
    return ops.reshape(ops.concat(parts, axis + 1), (*before, -1, *after))


@op
def stack(input_tensors: Sequence[Value], dim: int = 0) -> Value:
    return stacked(input_tensors, dim)


def _split(x: Value, split_size: int | Sequence[int], dim: int = 0) -> list[Value]:
    if isinstance(split_size, int):
        require(split_size > 0, f"the parts cannot have the size {split_size}")
        whole, rest = divmod(x.shape[axis_of(x, dim)], split_size)
        split_size = [split_size] * whole + [rest] * (rest > 0)
    return list(ops.split(x, split_size, dim))


split = op(_split)


@op
def chunk(x: Value, chunks: int, dim: int = 0) -> list[Value]:
    require(chunks > 0, f"there cannot be {chunks} chunks")
    return _split(x, -(-x.shape[axis_of(x, dim)] // chunks), dim)


def slice(*args: Any, **kwargs: Any) -> Tensor:
    """The starts and the ends may be tensors too, which the host then reads."""

    def listed(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        # As int32, so that a negative bound which was stored as uint32 is negative again.
        return get_device_tensors(value)[0].to_torch().tolist()

    bounds = {key: listed(kwargs[key]) for key in kwargs.keys() & {"starts", "ends"}}
    return _slice(*args[:1], *map(listed, args[1:]), **kwargs | bounds)


@op
def _slice(
    x: Value,
    slice_start: Sequence[int],
    slice_end: Sequence[int],
    slice_step: Sequence[int] | None = None,
) -> Value:
    bounds = slice_start, slice_end, slice_step or [1] * len(x.shape)
    fits = all(isinstance(it, Sequence) and len(it) == len(x.shape) for it in bounds)
    require(fits, f"the starts, ends and steps must be lists of {len(x.shape)} numbers")
    return x[tuple(map(builtins.slice, *bounds))]


@op
def narrow(x: Value, dim: int, start: int, length: int) -> Value:
    return narrowed(x, dim, start, length)


def pad(*args: Any, **kwargs: Any) -> Tensor:
    """It takes (before, after) for the last dims, or the padded shape and where x starts in it."""
    if "pad_value" in kwargs:  # elsewhere it fills only a tile's padding, and is passed over
        require("value" not in kwargs, "value and pad_value are the same argument")
        kwargs["value"] = kwargs.pop("pad_value")
    has_start = "input_tensor_start" in kwargs or (len(args) > 2 and isinstance(args[2], Sequence))
    return (_padded_to if has_start else _pad)(*args, **kwargs)


@op
def _pad(x: Value, padding: Sequence[Sequence[int]], value: float = 0) -> Value:
    return ops.pad(x, padding, value)


def _pad_to(
    x: Value, output_padded_shape: Sequence[int], input_tensor_start: Sequence[int], value: float
) -> Value:
    axes = zip(x.shape, output_padded_shape, input_tensor_start, strict=True)
    return ops.pad(x, [(start, size - own - start) for own, size, start in axes], value)


_padded_to = named("pad", _pad_to)


@op
def roll(x: Value, shifts: int | Sequence[int], dim: int | Sequence[int] | None = None) -> Value:
    """With no `dim`, as one row of all the elements."""
    rolled = ops.reshape(x, [-1]) if dim is None else x
    lists = (
        [given] if isinstance(given, int) else given
        for given in (shifts, 0 if dim is None else dim)
    )
    for shift, axis in zip(*lists, strict=True):
        rolled = ops.roll(rolled, shift, axis)
    return ops.reshape(rolled, x.shape)


@op
def repeat(x: Value, repeat_dims: Sequence[int]) -> Value:
    return tiled(x, repeat_dims)


@op
def repeat_interleave(x: Value, repeats: int, dim: int) -> Value:
    return ops.repeat(x, repeats, dim)


@op
def expand(x: Value, output_shape: Sequence[int]) -> Value:
    own = (-1,) * (len(output_shape) - len(x.shape)) + x.shape
    pairs = zip(output_shape, own, strict=False)
    return ops.broadcast_to(x, [kept if size == -1 else size for size, kept in pairs])


@op
def tril(x: Value, diagonal: int = 0) -> Value:
    return ops.where(_diagonals(x) <= diagonal, x, 0)


@op
def triu(x: Value, diagonal: int = 0) -> Value:
    return ops.where(_diagonals(x) >= diagonal, x, 0)


def _diagonals(x: Value) -> Value:
    """Each element's column less its row."""
    rows, columns = (ops.arange(x.shape[axis_of(x, dim)], like=x) for dim in (-2, -1))
    return columns - rows[:, None]


indexed = named("Tensor.__getitem__", lambda x, key: x[key])
