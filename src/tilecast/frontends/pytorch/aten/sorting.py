"""Sorting, the largest few, and searches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilecast.frontends.pytorch.aten.indexing import checked
from tilecast.frontends.pytorch.aten.operands import axis_of, common_type
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Size
from tilecast.library import sorting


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
    return sorting.search_sorted(table, x, right or side == "right")


@translates("bucketize.Tensor", "bucketize.Scalar")
def bucket(out: TensorType, x: Any, boundaries: Value, out_int32: bool, right: bool) -> Value:
    return search(out, boundaries, x, out_int32, right, None, None)


@translates("isin.Tensor_Tensor")
def is_among(out: TensorType, x: Value, others: Value, assume_unique: bool, invert: bool) -> Value:
    dtype = common_type(x, others)
    found = sorting.is_among(ops.cast(x, dtype), ops.cast(others, dtype))
    return ~found if invert else found


def _leading(x: Value, count: Size, dim: int, descending: bool) -> list[Value]:
    return sorting.leading(ops.with_rank(x, max(x.rank, 1)), count, axis_of(x, dim), descending)
