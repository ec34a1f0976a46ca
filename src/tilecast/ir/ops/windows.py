"""Sliding windows and convolution. Images are channels-last: [batch, *space, channels]."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tilecast.ir.axes import AxisMap, layout
from tilecast.ir.dtypes import Array, Number
from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.assembly import concat, pad
from tilecast.ir.ops.pointwise import cast, widen
from tilecast.ir.ops.products import matmul
from tilecast.ir.ops.reductions import reduce
from tilecast.ir.ops.sources import constant
from tilecast.ir.ops.views import (
    Slice,
    View,
    broadcast,
    narrow,
    repeat_each,
    reshape,
    swap_axes,
    transpose,
)
from tilecast.ir.sizes import Shape, Size, at_most, ceildiv, evaluate, maximum, product

Margins = tuple[tuple[Size, Size], ...]  # before and after, on each spatial axis


@dataclass(frozen=True)
class Windows(View):
    """Every window that fits in an image: [batch, *places, *window, channels]."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def overlap(self) -> bool:
        return any(
            reach > stride for reach, stride in zip(self._reaches, self.strides, strict=True)
        )

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = x.rank - 2 == len(self.window) == len(self.strides) == len(self.dilations)
        positive = all(it > 0 for it in (*self.window, *self.strides, *self.dilations))
        require(fits and positive, f"{self} does not suit {x}")
        slacks = list(self.conditions(x))
        require(not any(at_most(it, -1) for it in slacks), f"{x} is smaller than {self}")
        places = (slack // stride + 1 for slack, stride in zip(slacks, self.strides, strict=True))
        return TensorType(x.dtype, (x.shape[0], *places, *self.window, x.shape[-1]))

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        space = operands[0].shape[1:-1]
        return [size - reach for size, reach in zip(space, self._reaches, strict=True)]

    def reference(self, x: Array) -> Array:
        space: Any = tuple(range(1, x.ndim - 1))
        windows = np.lib.stride_tricks.sliding_window_view(x, self._reaches, space)
        steps = (slice(None, None, it) for it in (1, *self.strides, *self.dilations))
        return np.moveaxis(windows, x.ndim - 1, -1)[tuple(steps)]

    def locate(self, index: Shape, source: Shape) -> Shape:
        count = len(self.window)
        terms = zip(index[1:], self.strides, index[1 + count :], self.dilations, strict=False)
        return index[0], *(at * stride + tap * gap for at, stride, tap, gap in terms), index[-1]

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        source, target = (_outer_axes(it, "batch", "channel") for it in (operands[0], result))
        return AxisMap((source,), target)

    @property
    def _reaches(self) -> tuple[int, ...]:
        return tuple(
            (size - 1) * gap + 1 for size, gap in zip(self.window, self.dilations, strict=True)
        )


@dataclass(frozen=True)
class Convolution(Composite):
    """An image with filters [*window, channels of a group, outputs], unflipped, as in PyTorch."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Margins
    groups: int = 1

    has_kernels = True

    def infer(self, *operands: TensorType) -> TensorType:
        x, filters = operands
        fits = x.dtype == filters.dtype and x.rank == filters.rank == len(self.padding) + 2
        fits = fits and self.groups > 0 and all(isinstance(size, int) for size in filters.shape)
        fits = fits and x.shape[-1] == filters.shape[-2] * self.groups
        require(fits and filters.shape[-1] % self.groups == 0, f"filters {filters} do not suit {x}")
        places = self._windows(filters).infer(self._padded(x)).shape[: x.rank - 1]
        return TensorType(x.dtype, (*places, filters.shape[-1]))

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        x, filters = operands
        margins = (margin for pair in self.padding for margin in pair)
        return *margins, *self._windows(filters).conditions(self._padded(x))

    def decompose(self, *operands: Value) -> Value:
        """A product of each window, as one row, with the filters."""
        x, filters = map(widen, operands)
        shape = self.infer(x.type, filters.type).shape
        *window, inputs, outputs = filters.shape
        windows = self._windows(filters.type)(pad_image(x, self.padding))
        if inputs == 1 and self.groups > 1:  # depthwise: too thin for a matrix product
            terms = repeat_each(windows, -1, outputs) * reshape(filters, (*window, outputs))
            sums = reduce("add", terms, range(x.rank - 1, terms.rank - 1))
        elif self.groups == 1:
            rows = reshape(windows, (*shape[:-1], product(window) * inputs))
            sums = matmul(rows, reshape(filters, (rows.shape[-1], outputs)))
        else:
            pixels, taps, groups = product(shape[:-1]), product(window), self.groups
            rows = transpose(reshape(windows, (pixels, taps, groups, inputs)), (2, 0, 1, 3))
            columns = swap_axes(reshape(filters, (taps * inputs, groups, outputs // groups)), 0, 1)
            sums = swap_axes(matmul(reshape(rows, (groups, pixels, taps * inputs)), columns), 0, 1)
        return cast(reshape(sums, shape), operands[0].dtype)

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        x, filters = operands
        inputs, outputs = ("input", "output") if self.groups == 1 else (None, None)
        taps = layout(filters.shape, [*[None] * (x.rank - 2), inputs, outputs])
        return AxisMap(
            (_outer_axes(x, "batch", inputs), taps), _outer_axes(result, "batch", outputs)
        )

    def _windows(self, filters: TensorType) -> Windows:
        window: Any = filters.shape[:-2]
        return Windows(window, self.strides, self.dilations)

    def _padded(self, x: TensorType) -> TensorType:
        space = (size + sum(pair) for size, pair in zip(x.shape[1:-1], self.padding, strict=True))
        return TensorType(x.dtype, (x.shape[0], *space, x.shape[-1]))


def pad_image(x: Value, padding: Margins, fill: Number = 0) -> Value:
    for axis, (before, after) in enumerate(padding, 1):
        x = pad(x, axis, before, after, fill)
    return x


def transposed_convolution(
    x: Value, filters: Value, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Value:
    """Each pixel adds itself times the filters to a window of the result, which is not cropped.

    Each offset within a stride gets outputs of its own in a plain convolution, which are then
    interleaved. That multiplies no zeros, as spreading the image out first would, so an infinity
    stays in its own window. Offsets that have different taps get different convolutions.
    """
    count = len(strides)
    *window, _, outputs = filters.shape
    for axis, (stride, gap) in enumerate(zip(strides, dilations, strict=True)):
        filters = _by_offset(filters, 2 * axis, stride, gap)
    filters = reshape(filters, (*filters.shape[:-1], groups, outputs // groups))

    def joined(*chosen: _Phase) -> Value:
        if (at := len(chosen)) == count:
            return _convolve_phases(x, filters, chosen)
        phases = _phases(evaluate(window[at], {}), strides[at], dilations[at])
        return concat([joined(*chosen, it) for it in phases], count + 2 + at)

    y = joined()
    batch, *space = y.shape[: count + 1]
    interleaved = (axis for at in range(count) for axis in (1 + at, count + 2 + at))
    y = transpose(y, (0, *interleaved, count + 1, y.rank - 1))
    return reshape(
        y, (batch, *(size * it for size, it in zip(space, strides, strict=True)), outputs)
    )


def stretch(x: Value, axis: int, start: Size, length: Size) -> Value:
    """`length` elements from `start`, with zeros past the end."""
    return narrow(pad(x, axis, 0, maximum(start + length - x.shape[axis], 0)), axis, start, length)


def _by_offset(filters: Value, axis: int, stride: int, gap: int) -> Value:
    """Split an axis of taps in two: whole strides, last first, and the offset within one."""
    before, size, after = filters.shape[:axis], filters.shape[axis], filters.shape[axis + 1 :]
    spaced = pad(reshape(filters, (*before, size, 1, *after)), axis + 1, 0, gap - 1)
    steps = ceildiv((size - 1) * gap + 1, stride)
    whole = stretch(reshape(spaced, (*before, size * gap, *after)), axis, 0, steps * stride)
    return Slice(axis, steps - 1, steps, -1)(reshape(whole, (*before, steps, stride, *after)))


class _Phase(NamedTuple):
    """Neighbouring offsets within a stride, and the steps at which all of them have a tap."""

    offsets: Sequence[int]
    steps: Sequence[int]  # evenly spaced, and numbered as by `_by_offset`


def _phases(size: int, stride: int, gap: int) -> list[_Phase]:
    taps = range(0, size * gap, gap)

    def steps_at(offset: int) -> list[int]:
        return [taps[-1] // stride - tap // stride for tap in taps[::-1] if tap % stride == offset]

    return [_Phase([*offsets], steps) for steps, offsets in groupby(range(stride), steps_at)]


def _convolve_phases(x: Value, filters: Value, phases: Sequence[_Phase]) -> Value:
    """Gives [batch, *space, group, *offsets, output], for one phase along each axis."""
    count, widths = len(phases), [len(it.offsets) for it in phases]
    taps, offsets = range(0, 2 * count, 2), range(1, 2 * count, 2)
    *_, inputs, groups, outputs = filters.shape
    space = (x.shape[1 + at] + filters.shape[axis] - 1 for at, axis in enumerate(taps))
    shape = (x.shape[0], *space, groups, *widths, outputs)
    if not all(it.steps for it in phases):
        return broadcast(constant(0, x.dtype), shape)

    gaps, padding = [], []
    for axis, (own, steps) in zip(taps, phases, strict=True):
        gaps.append(steps[1] - steps[0] if steps[1:] else 1)
        padding.append((filters.shape[axis] - 1 - steps[0], steps[-1]))
        filters = narrow(filters, axis + 1, own[0], len(own))
        filters = Slice(axis, steps[0], len(steps), gaps[-1])(filters)
    filters = transpose(filters, (*taps, 2 * count, 2 * count + 1, *offsets, 2 * count + 2))
    filters = reshape(filters, (*filters.shape[:count], inputs, product(shape[count + 1 :])))
    convolution = Convolution((1,) * count, tuple(gaps), tuple(padding), evaluate(groups, {}))
    return reshape(convolution(x, filters), shape)


def _outer_axes(x: TensorType, first: str, last: str | None) -> Any:
    return layout(x.shape, [first, *[None] * (x.rank - 2), last])
