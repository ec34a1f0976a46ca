"""Sorting, the largest few, and searches."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilecast.frontends.pytorch.aten.indexing import checked
from tilecast.frontends.pytorch.aten.operands import axis_of, common_type
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.scalars import leading
from tilecast.ir.sizes import Shape, Size, at_most

_MOST_TO_SCAN = 128  # entries of a table; comparing with so few is as quick as searching them
_END_BITS = 31


@translates("topk")
def top(
    out: Sequence[TensorType], x: Value, count: Size, dim: int, largest: bool, _: bool
) -> list[Value]:
    return _leading(x, count, dim, largest)


@translates("sort.default", "sort.stable")
def sort(out: Any, x: Value, dim: int, descending: bool, stable: Any = None) -> list[Value]:
    return _leading(x, x.shape[dim] if x.rank else 1, dim, descending)


@translates("argsort.default", "argsort.stable")
def sorted_places(out: Any, x: Value, dim: int, descending: bool, stable: Any = None) -> Value:
    return sort(out, x, dim, descending)[1]


@translates("median.dim")
def median(out: Sequence[TensorType], x: Value, dim: int, keepdim: bool) -> list[Value]:
    """The lower one of two. A NaN, which sorts last, takes its place."""
    values, places = sort(out, x, dim, descending=False)
    end = values.shape[dim] - 1
    last, middle = (partial(ops.narrow, axis=dim, start=at, length=1) for at in (end, end // 2))
    has_nan = last(values).differs(last(values))
    return [ops.select(has_nan, last(it), middle(it)) for it in (values, places)]


@translates("searchsorted.Tensor", "searchsorted.Scalar")
def search(
    out: TensorType, table: Value, x: Any, out_int32: bool, right: bool, side: Any, sorter: Any
) -> Value:
    dtype = common_type(table, x)
    x = ops.reshape(ops.cast(ops.as_value(x, dtype), dtype), out.shape)
    rows = out.shape[:-1] if table.rank > 1 else ()
    table = ops.reshape(ops.cast(table, dtype), (*rows, table.shape[-1]))
    if sorter:
        table = ops.take_along(
            table, -1, checked(ops.reshape(sorter, table.shape), table.shape[-1])
        )
    if right or side == "right":
        return _bisect(table, x.shape, lambda entry: ~(entry > x))
    return _bisect(table, x.shape, lambda entry: ~(entry >= x))


@translates("bucketize.Tensor", "bucketize.Scalar")
def bucket(out: TensorType, x: Any, boundaries: Value, out_int32: bool, right: bool) -> Value:
    return search(out, boundaries, x, out_int32, right, None, None)


@translates("isin.Tensor_Tensor")
def is_among(out: TensorType, x: Value, others: Value, assume_unique: bool, invert: bool) -> Value:
    dtype, count = common_type(x, others), others.type.elements
    x, others = ops.cast(x, dtype), ops.reshape(ops.cast(others, dtype), (count,))
    if at_most(count, _MOST_TO_SCAN):
        found = ops.reduce("maximum", ops.reshape(x, (*x.shape, 1)).equals(others), [-1])
    else:
        table, _ = leading(others, count, 0, descending=False)
        place = _bisect(table, x.shape, lambda entry: entry < x)
        found = _entries(table, place).equals(x) & (place < count)
    return ~found if invert else found


def _bisect(table: Value, shape: Shape, is_before: Callable[[Value], Value]) -> Value:
    """For each element of `shape`, the first place along the last axis that is not before it.

    The probes are torch's own, so even a table with NaNs gives its answer. Both ends of the span
    lie in one word, so that each step stores little, and all steps share their kernels.
    """
    length = table.shape[-1]
    steps = next((it for it in range(_END_BITS) if at_most(length, 2**it - 1)), _END_BITS)
    span = ops.broadcast(checked(ops.as_value(length, I64), 2**_END_BITS), shape)
    for _ in range(steps):
        low, high = span >> _END_BITS, span & (2**_END_BITS - 1)
        middle = (low + high) >> 1
        is_low = is_before(_entries(table, middle)) & (middle < high)
        span = ops.select(is_low, (middle + 1) << _END_BITS | high, low << _END_BITS | middle)
    return span >> _END_BITS


def _entries(table: Value, places: Value) -> Value:
    """A place past the end gives any value, even in an empty table."""
    table = table if at_most(1, table.shape[-1]) else ops.pad(table, -1, 0, 1)
    return ops.take_along(table, -1, places) if table.rank > 1 else ops.Gather()(table, places)


def _leading(x: Value, count: Size, dim: int, descending: bool) -> list[Value]:
    return leading(ops.with_rank(x, max(x.rank, 1)), count, axis_of(x, dim), descending)
