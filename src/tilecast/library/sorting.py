"""Sorting, the largest few, and searches. Equal elements always keep their order."""

from collections.abc import Callable

from tilecast.ir import ops
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Value
from tilecast.ir.ops.scalars import scalar_function
from tilecast.ir.sizes import Shape, Size, at_most
from tilecast.library.movement import flatten

_MOST_TO_SCAN = 128  # entries of a table; comparing with so few is as quick as searching them
_END_BITS = 31


def leading(x: Value, count: Size, axis: int, descending: bool) -> list[Value]:
    """The first `count` elements in sorted order, and where they were. NaN is the largest."""

    def precedes(a: Value, b: Value) -> Value:
        low, high = (b, a) if descending else (a, b)
        return (low < high) | (low.equals(low) & high.differs(high))

    places = ops.Sort(scalar_function(precedes, x.dtype), axis, count)(x)
    return [ops.take_along(x, axis, places), places]


def search_sorted(table: Value, x: Value, is_right: bool) -> Value:
    """Where each element would go in the table's last axis: left or right of equal ones."""
    if is_right:
        return _bisect(table, x.shape, lambda entry: ~(entry > x))
    return _bisect(table, x.shape, lambda entry: ~(entry >= x))


def is_among(x: Value, others: Value) -> Value:
    others, count = flatten(others), others.type.elements
    if at_most(count, _MOST_TO_SCAN):
        found = ops.reduce("maximum", ops.reshape(x, (*x.shape, 1)).equals(others), [-1])
        return ops.reshape(found, x.shape)
    table, _ = leading(others, count, 0, descending=False)
    place = _bisect(table, x.shape, lambda entry: entry < x)
    return _entries(table, place).equals(x) & (place < count)


def _bisect(table: Value, shape: Shape, is_before: Callable[[Value], Value]) -> Value:
    """For each element of `shape`, the first place along the last axis that is not before it.

    The probes are torch's own, so even a table with NaNs gives its answer. Both ends of the span
    lie in one word, so that each step stores little, and all steps share their kernels.
    """
    length = table.shape[-1]
    steps = next((it for it in range(_END_BITS) if at_most(length, 2**it - 1)), _END_BITS)
    span = ops.broadcast(ops.CheckIndex(0, 2**_END_BITS)(ops.as_value(length, I64)), shape)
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
