"""Sorting, and the largest few. Equal elements keep their order, and NaN is the largest."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.pytorch.aten.operands import axis_of
from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.ops.scalars import scalar_function
from tilecast.ir.sizes import Size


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


def _leading(x: Value, count: Size, dim: int, descending: bool) -> list[Value]:
    """The first `count` elements in sorted order, and where they came from."""
    x, axis = ops.with_rank(x, max(x.rank, 1)), axis_of(x, dim)
    precedes = scalar_function(_follows if descending else _precedes, x.dtype)
    places = ops.Sort(precedes, axis, count)(x)
    return [ops.take_along(x, axis, places), places]


def _precedes(a: Value, b: Value) -> Value:
    return (a < b) | (a.equals(a) & b.differs(b))


def _follows(a: Value, b: Value) -> Value:
    return _precedes(b, a)
