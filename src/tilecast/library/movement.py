"""Ops that rearrange, repeat or pick elements. An `axis` is never negative."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from tilecast.ir import ops
from tilecast.ir.graph import Value
from tilecast.ir.sizes import Size, at_most, magnitude, maximum, minimum

# Where a position that may lie past either end reads from.
_BORDERS: dict[str, Callable[[Size, Size], Size]] = {
    "reflect": lambda at, n: minimum(magnitude(at), 2 * n - 2 - at),
    "replicate": lambda at, n: at,  # a gather clamps
    "circular": lambda at, n: (at + n) % n,
}


def wrapped(place: Size, extent: Size) -> Size:
    """A negative place counts from the end. The sign of a symbolic one may differ between calls."""
    if at_most(0, place):
        return place
    return place + extent if at_most(place, -1) else place + extent * minimum(maximum(-place, 0), 1)


def wrapped_indices(indices: Value, extent: Size) -> Value:
    return ops.select(indices < 0, indices + extent, indices)


def flatten(x: Value) -> Value:
    return ops.reshape(x, (x.type.elements,))


def to_front(x: Value, axes: Sequence[int]) -> Value:
    return ops.transpose(x, [*axes, *(axis for axis in range(x.rank) if axis not in axes)])


def take(x: Value, axis: int, index: Value) -> Value:
    """x with one axis replaced by the axes of `index`, which is clamped."""
    return take_at(x, {axis: index}, axis)


def take_at(x: Value, indices: dict[int, Value], place: int) -> Value:
    """x without the indexed axes, and with the broadcast axes of the indices at `place`."""
    picked = ops.Gather()(to_front(x, [*indices]), *indices.values())
    count = max(index.rank for index in indices.values())
    rest = range(count, picked.rank)
    return ops.transpose(picked, [*rest[:place], *range(count), *rest[place:]])


def take_by_formula(x: Value, axis: int, shape: Sequence[Size], formula: Size) -> Value:
    """As `take`, with an index of that shape which follows from `ops.position`."""
    return take(x, axis, ops.Iota(tuple(shape), formula)())


def flip(x: Value, axes: Iterable[int]) -> Value:
    for axis in axes:
        x = ops.Slice(axis, x.shape[axis] - 1, x.shape[axis], -1)(x)
    return x


def roll(x: Value, axis: int, shift: Size) -> Value:
    extent = x.shape[axis]
    period = maximum(extent, 1)
    return take_by_formula(x, axis, [extent], (ops.position(0) + extent - shift % period) % period)


def split(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    starts = accumulate(lengths, initial=0)
    return [ops.narrow(x, axis, *span) for span in zip(starts, lengths, strict=False)]


def tile(x: Value, counts: Sequence[Size]) -> Value:
    """The whole tensor again and again, so many times along each axis."""
    pairs = list(zip(counts, ops.with_rank(x, len(counts)).shape, strict=True))
    spaced = ops.reshape(x, [size for _, own in pairs for size in (1, own)])
    copies = ops.broadcast(spaced, [size for pair in pairs for size in pair])
    return ops.reshape(copies, [count * own for count, own in pairs])


def repeat(x: Value, axis: int, times: Size) -> Value:
    """Each slice along the axis, so many times in a row."""
    spaced = ops.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    copies = ops.broadcast(spaced, ops.with_axis(spaced.shape, axis + 1, times))
    return ops.reshape(copies, ops.with_axis(x.shape, axis, x.shape[axis] * times))


def extend(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """Pad with the tensor's own elements: "reflect", "replicate" or "circular"."""
    source = _BORDERS[mode](ops.position(0) - before, x.shape[axis])
    return take_by_formula(x, axis, [before + x.shape[axis] + after], source)
