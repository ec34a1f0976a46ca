"""Sorting, and the largest few. Equal elements keep their order, and NaN is the largest."""

from collections.abc import Sequence
from typing import Any

from tilecast.frontends.pytorch.aten.registry import translates
from tilecast.ir import ops
from tilecast.ir.dtypes import BOOL, FLOATS, I64, extremes
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import Size, at_most

_MOST_ROUNDS = 16  # each is a few kernels to compile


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
    rows = ops.moved(ops.with_rank(x, max(x.rank, 1)), dim, -1)
    is_short = at_most(rows.shape[-1], 4 * _MOST_ROUNDS)
    if isinstance(count, int) and 0 < count <= _MOST_ROUNDS and not is_short:
        places = _by_rounds(rows, count, descending)
    else:
        places = _by_ranks(rows, count, descending)
    return [ops.moved(it, -1, dim) for it in (ops.take_along(rows, rows.rank - 1, places), places)]


def _precedes(a: Value, at: Value, b: Value, bt: Value, descending: bool) -> Value:
    """Whether `a`, from place `at`, is sorted before `b`, from place `bt`."""
    low, high = (b, a) if descending else (a, b)
    if a.dtype not in FLOATS:
        return (low < high) | (low.equals(high) & (at < bt))
    return ops.select(
        high.differs(high),
        low.equals(low) | (at < bt),
        (low < high) | (low.equals(high) & (at < bt)),
    )


def _by_ranks(rows: Value, count: Size, descending: bool) -> Value:
    """An element's rank is how many precede it: quadratic work, in linear memory."""
    *outer, length = rows.shape
    own, others = ops.reshape(rows, (*outer, length, 1)), ops.reshape(rows, (*outer, 1, length))
    places = ops.arange(length)
    before = _precedes(others, places, own, ops.arange(length, 0, 2), descending)
    ranks = ops.reshape(ops.reduce("add", ops.cast(before, I64), [-1]), others.shape)
    found = ops.select(ranks.equals(ops.arange(count, 0, 2)), places, 0)
    return ops.reshape(ops.reduce("maximum", found, [-1]), (*outer, count))


def _by_rounds(rows: Value, count: int, descending: bool) -> Value:
    """Each round takes the first of those that follow the last one taken."""
    length, last = rows.shape[-1], rows.rank - 1
    places = ops.arange(length)
    worst = extremes(rows.dtype)[0 if descending else 1]
    is_nan = rows.differs(rows)
    remains = ops.constant(True, BOOL)
    taken = []
    for _ in range(count):
        eligible = remains if descending else remains & ~is_nan
        best = ops.reduce(
            "maximum" if descending else "minimum", ops.select(eligible, rows, worst), [-1]
        )
        # NaN equals nothing, so it is taken only if it is the best, or if no number remains.
        order = ops.select(
            rows.equals(best), places, ops.select(is_nan, places + length, 2 * length)
        )
        place = ops.reduce("minimum", ops.select(remains, order, 2 * length), [-1])
        taken.append(ops.select(place < length, place, place - length))
        remains = _precedes(
            ops.take_along(rows, last, taken[-1]), taken[-1], rows, places, descending
        )
    return ops.concat(taken, last)
