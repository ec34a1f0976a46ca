"""Ops that show the elements of one tensor at other indices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilecast.ir.axes import AxisMap, Factor, aligned_axes, layout
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Op, TensorType, Value, require
from tilecast.ir.ops.pointwise import broadcast_shapes
from tilecast.ir.ops.sources import Iota, Slot
from tilecast.ir.sizes import (
    Shape,
    Size,
    at_most,
    exact_quotient,
    flatten,
    maximum,
    minimum,
    product,
    unflatten,
)


@dataclass(frozen=True)
class View(Op):
    def locate(self, index: Shape, source: Shape) -> Shape:
        """Where the result's element at `index` lies in an operand of shape `source`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        surplus = product(self.shape) - x.elements
        differs = at_most(1, surplus) or at_most(surplus, -1)
        require(not differs, f"cannot reshape {x} to {self.shape}")
        return TensorType(x.dtype, self.shape)

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        surplus = product(self.shape) - operands[0].elements
        return surplus, -surplus, *self.shape

    def reference(self, x: Any) -> Array:
        return x.reshape(self.shape)

    def locate(self, index: Shape, source: Shape) -> Shape:
        return reshape_index(index, self.shape, source)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        source, target = operands[0].shape, self.shape
        before: list[tuple[Factor, ...]] = [()] * len(source)
        after: list[tuple[Factor, ...]] = [()] * len(target)
        for left, right in _matching_runs(source, target):
            for i, j, size in _common_factors(source[left], target[right]) or ():
                factor = Factor((left.start + i, right.start + j), size)
                before[left.start + i] += (factor,)
                after[right.start + j] += (factor,)
        return AxisMap((tuple(before),), tuple(after))


@dataclass(frozen=True)
class Transpose(View):
    """Axis i of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        is_permutation = sorted(self.order) == list(range(x.rank))
        require(is_permutation, f"{self.order} is no order of {x.rank} axes")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.order))

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def locate(self, index: Shape, source: Shape) -> Shape:
        return tuple(index[self.order.index(axis)] for axis in range(len(source)))

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        source = layout(operands[0].shape, range(result.rank))
        return AxisMap((source,), layout(result.shape, self.order))


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = broadcast_shapes(x.shape, self.shape) == self.shape
        require(fits, f"cannot broadcast {x} to {self.shape}")
        return TensorType(x.dtype, self.shape)

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        return self.shape

    def reference(self, x: Array) -> Array:
        shape: Any = self.shape
        return np.broadcast_to(x, shape)

    def locate(self, index: Shape, source: Shape) -> Shape:
        return broadcast_index(index, source)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([operands[0].shape], result.shape)


@dataclass(frozen=True)
class Slice(View):
    """`length` elements along one axis, from `start`, `step` apart. The step may be negative."""

    axis: int
    start: Size
    length: Size
    step: int = 1

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(0 <= self.axis < x.rank, f"{x} has no axis {self.axis}")
        outside = any(at_most(margin, -1) for margin in self.conditions(x))
        require(not outside, f"{self} reaches outside {x}")
        return TensorType(x.dtype, with_axis(x.shape, self.axis, self.length))

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        first, last = self.start, self.start + (self.length - 1) * self.step
        low, high = (first, last) if self.step > 0 else (last, first)
        inside = minimum(low, operands[0].shape[self.axis] - 1 - high)
        return self.length, maximum(inside, -self.length)

    def reference(self, x: Array) -> Array:
        span: Any = slice(self.start, None, self.step)
        leading = (slice(None),) * self.axis
        return x[(*leading, span)][(*leading, slice(self.length))]

    def locate(self, index: Shape, source: Shape) -> Shape:
        return with_axis(index, self.axis, self.start + index[self.axis] * self.step)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([operands[0].shape], result.shape, whole=[self.axis])


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    return x if x.shape == tuple(shape) else Reshape(tuple(shape))(x)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else Transpose(order)(x)


def swap_axes(x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def moved(x: Value, source: int, destination: int) -> Value:
    """x with one axis moved, and the others in their order."""
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(x, order)


def broadcast(x: Value, shape: Sequence[Size]) -> Value:
    return x if x.shape == tuple(shape) else Broadcast(tuple(shape))(x)


def unbroadcast(x: Value) -> Value:
    """What x is a broadcast of, or else x."""
    return x.operands[0] if isinstance(x.op, Broadcast) else x


def narrow(x: Value, axis: int, start: Size, length: Size) -> Value:
    whole = start == 0 and length == x.shape[axis]
    return x if whole else Slice(axis % x.rank, start, length)(x)


def repeat_each(x: Value, axis: int, length: Size) -> Value:
    """x with each slice along `axis` repeated in place, until there are `length`."""
    axis %= x.rank
    before, own, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast(reshape(x, (*before, own, 1, *after)), (*before, own, length // own, *after))
    return reshape(spread, (*before, length, *after))


def views_behind(x: Value) -> list[Value]:
    """x, what that is a view of, and so on up to the tensor that is no view."""
    chain = [x]
    while isinstance(chain[-1].op, View):
        chain += chain[-1].operands
    return chain


def viewed(x: Value) -> Value:
    """The tensor whose elements x shows, through any number of views."""
    return views_behind(x)[-1]


def resized(op: Op, shape: Shape) -> Op:
    """The op for a result of another shape. Most take that from their operands."""
    return replace(op, shape=shape) if isinstance(op, Reshape | Broadcast | Iota | Slot) else op


def with_rank(x: Value, rank: int) -> Value:
    """x with leading axes of size 1 added."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def with_axis(sizes: Shape, axis: int, size: Size) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def broadcast_index(index: Shape, source: Shape) -> Shape:
    aligned = index[len(index) - len(source) :]
    return tuple(0 if size == 1 else at for at, size in zip(aligned, source, strict=True))


def reshape_index(index: Shape, shape: Shape, target: Shape) -> Shape:
    """The index in `target` of the same row-major position. Untouched axes keep their index."""
    result: list[Size] = []
    for left, right in _matching_runs(shape, target):
        result += unflatten(flatten(index[left], shape[left]), target[right])
    return tuple(result)


def reshaped_alike(small: Shape, old: Shape, new: Shape) -> tuple[Shape, Shape]:
    """`small` broadcasts to `old`. The least it must grow to, and that as a part of `new`."""
    grown: list[Size] = []
    reshaped: list[Size] = []
    for left, right in _matching_runs(old, new):
        is_spread = all(size == 1 for size in small[left])
        grown += small[left] if is_spread else old[left]
        reshaped += (1 if is_spread else size for size in new[right])
    return tuple(grown), tuple(reshaped)


def _matching_runs(a: Shape, b: Shape) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes into the shortest runs of axes that hold equally many elements."""
    ends_in_b = {product(b[:end]): end for end in range(len(b), 0, -1)}
    i = j = 0
    for end in range(1, len(a)):
        elements = product(a[:end])
        if elements != 0 and ends_in_b.get(elements, 0) > j:
            yield slice(i, end), slice(j, ends_in_b[elements])
            i, j = end, ends_in_b[elements]
    yield slice(i, len(a)), slice(j, len(b))


def _common_factors(a: Shape, b: Shape) -> list[tuple[int, int, Size]] | None:
    """(axis of a, axis of b, size) for the factors that refine both, if there are such."""
    left, right = list(a), list(b)
    factors = []
    while any(size != 1 for size in left) and any(size != 1 for size in right):
        i = next(axis for axis, size in enumerate(left) if size != 1)
        j = next(axis for axis, size in enumerate(right) if size != 1)
        if (rest := exact_quotient(left[i], right[j])) is not None:
            factors.append((i, j, right[j]))
            left[i], right[j] = rest, 1
        elif (rest := exact_quotient(right[j], left[i])) is not None:
            factors.append((i, j, left[i]))
            left[i], right[j] = 1, rest
        else:
            return None
    return factors
