"""Ops that read or write at indices, or in a part of a tensor."""

import math
from collections.abc import Sequence
from typing import Any

from tilecast import ops
from tilecast.compat.formulas import along, axis_of, narrowed
from tilecast.compat.refusals import refuse
from tilecast.compat.ttnn.calls import function, require
from tilecast.compat.ttnn.memory import sharded_over
from tilecast.compat.ttnn.operation import Value, named, op, op_with, sizes
from tilecast.compat.ttnn.tensor import Tensor
from tilecast.compat.ttnn.types import DataType, Layout

__all__ = ["gather", "index_fill", "indexed_fill", "interleaved_to_sharded_partial", "nonzero"]
__all__ += ["scatter", "scatter_add", "sharded_to_interleaved_partial", "tosa_gather"]
__all__ += ["tosa_scatter"]


@op
def gather(x: Value, dim: int, index: Value) -> Value:
    """As `torch.gather`: on the other dimensions the index may be shorter, and never broadcasts."""
    for axis, size in enumerate(sizes(index, len(x.shape))):
        x = x if axis == axis_of(x, dim) else narrowed(x, axis, 0, size)
    return ops.take_along_axis(x, index, dim)


@op
def scatter(x: Value, dim: int, index: Value, src: Value, *, reduce: str | None = None) -> Value:
    """As `torch.scatter`."""
    if reduce not in (None, "add", "multiply"):
        refuse(f"ttnn.scatter with reduce={reduce!r}")
    return _scattered(x, dim, index, src, reduce)


@op
def scatter_add(x: Value, dim: int, index: Value, src: Value) -> Value:
    return _scattered(x, dim, index, src, "add")


def _scattered(x: Value, dim: int, index: Value, src: Value, combine: str | None) -> Value:
    for axis, size in enumerate(sizes(index, len(src.shape))):
        src = narrowed(src, axis, 0, size)
    return ops.put_along_axis(x, index, src, dim, combine)


@op
def tosa_gather(x: Value, index: Value) -> Value:
    """For each of a batch, the rows of [batch, rows, channels] that [batch, count] names."""
    return ops.take_along_axis(x, index[..., None], 1)


@op
def tosa_scatter(x: Value, index: Value, src: Value) -> Value:
    return ops.put_along_axis(x, ops.broadcast_to(index[..., None], sizes(src, 3)), src, 1)


@op
def index_fill(x: Value, dim: int, index: Value, value: float) -> Value:
    return _with_slices(x, dim, index, value)


@op_with(like="a")
def indexed_fill(batch_id: Value, a: Value, b: Value, *, dim: int = 0) -> Value:
    """a, with the slices of b at the places that `batch_id` lists."""
    return _with_slices(a, dim, batch_id, b)


def _with_slices(x: Value, dim: int, index: Value, values: Value) -> Value:
    axis, count = axis_of(x, dim), math.prod(index.shape)
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return ops.put_along_axis(x, ops.broadcast_to(along(index, x, axis), shape), values, axis)


def with_part(whole: Value, x: Value, spans: Sequence[slice]) -> Value:
    """`whole`, with x in the place of `whole[spans]`."""
    numbers = ops.reshape(ops.arange(math.prod(whole.shape), like=whole), whole.shape)
    places = numbers[tuple(spans)]
    fits = math.prod(places.shape) == math.prod(x.shape)
    require(fits, f"{list(x.shape)} does not fill a part of shape {list(places.shape)}")
    flat = (ops.reshape(tensor, [-1]) for tensor in (whole, places, x))
    return ops.reshape(ops.put_along_axis(*flat), whole.shape)


@op_with(dtype=DataType.UINT32, layout=Layout.ROW_MAJOR)
def nonzero(x: Value) -> list[Value]:
    """Their count, as the first of 8 numbers, and their 4 coordinates each, followed by zeros."""
    shape, is_zero = sizes(x, 4), ops.equal(ops.reshape(x, (-1, 1)), 0)
    count, order = ops.sum(~is_zero, keepdims=True), ops.argsort(ops.cast(is_zero, "int32"), 0)
    columns = [order // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(4)]
    is_found = ops.arange(math.prod(shape), like=x)[:, None] < count
    results = ops.pad(count, [(0, 7)]), ops.where(is_found, ops.concat(columns, 1), 0)
    return [ops.reshape(result, (1, 1, 1, -1)) for result in results]


@function
def interleaved_to_sharded_partial(
    x: Tensor,
    grid: Any,
    shard_shape: Sequence[int],
    num_slices: int,
    slice_index: int,
    shard_scheme: Any,
    shard_orientation: Any,
    *,
    dtype: DataType | None = None,
) -> Tensor:
    """One of so many equal runs of all the rows."""
    config = sharded_over(grid, shard_shape, shard_scheme, shard_orientation)
    return _run_of_rows(x, num_slices, slice_index, dtype=dtype, memory_config=config)


_run_of_rows = named(
    "interleaved_to_sharded_partial",
    lambda x, count, index: narrowed(ops.reshape(x, (count, 1, -1, x.shape[-1])), 0, index, 1),
)


@function
def sharded_to_interleaved_partial(
    x: Tensor,
    cache: Tensor,
    num_slices: int,
    slice_index: int,
    *,
    memory_config: object = None,
    dtype: object = None,
) -> Tensor:
    """Writes x to such a run of `cache`, which keeps its own type and memory."""
    return _with_run_of_rows(cache, x, num_slices, slice_index)


def _with_run(cache: Value, x: Value, count: int, index: int) -> Value:
    require(0 <= index < count, f"there is no slice {index} of {count}")
    runs = ops.reshape(cache, (count, -1))
    parts = runs[:index], ops.reshape(x, (1, runs.shape[1])), runs[index + 1 :]
    return ops.reshape(ops.concat(parts), cache.shape)


_with_run_of_rows = named("sharded_to_interleaved_partial", _with_run, in_place=True)
